"""The set-up kernels of a factorisation, so that the first can compile them side by side. All run on the host."""

from itersolve.backends.kernel import SetUpKernel
from itersolve.preconditioners.lu import factors, levels, matching, minimum_degree, scaling, separator, superlu

DENSE_KERNELS: tuple[SetUpKernel, ...] = (scaling.scale_dense, factors.substitute_full)
SPARSE_KERNELS: tuple[SetUpKernel, ...] = (
    *(minimum_degree.eliminate_nodes, minimum_degree.list_neighbours, minimum_degree.place_subtrees),
    *(scaling.scale_sparse, superlu.divide_lower, superlu.reverse_upper, factors.substitute_sparse),
    *(matching.match_by_paths, matching.match_greedily, separator.search_breadth_first, levels.find_levels),
)
