"""A rough forecast of the fill from two breadth-first searches, at a small part of the cost of ordering.

The nodes that cut a graph in two end up as a dense block of the factors.
"""

from __future__ import annotations

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words, signed
from itersolve.preconditioners.lu.scaling import indices_of
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.dtypes import INT, HostArray

UNSEEN, BARRED = -1, -2
_HUB_DEGREE = 10  # times the mean. A hub adds one node to a separator, but would put all its neighbours on one level


def rough_counts(graph: HostMatrix) -> tuple[float, float]:
    """The entries of L and U and the products that make them, for a symmetric pattern. It aims low."""
    size, degrees = graph.shape[0], np.diff(graph.indptr)
    unseen = np.where(degrees > _HUB_DEGREE * degrees.mean(), BARRED, UNSEEN)
    component, _ = _largest_component(graph, unseen, 0)
    nodes, levels = _largest_component(graph, unseen, int(component[-1]))  # from one end, so the levels are narrow
    middle = levels[nodes[nodes.size // 2]]

    # Only the nodes that touch the largest piece of the far side count: a tree has wide levels, but no fill.
    far_side, _ = _largest_component(graph, np.where(levels >= middle, UNSEEN, BARRED), 0)
    is_far = np.zeros(size, bool)
    is_far[far_side] = True
    width = float(np.count_nonzero((graph @ is_far)[levels == middle - 1])) if middle > 0 else 0.0

    is_mesh = float(levels.max()) ** 3 >= nodes.size
    if is_mesh:  # its halves have separators of their own, and so on
        return graph.nnz + 10 * width**2, 2 * width**3
    block = width / 2  # where all nodes are a few steps apart, a level is far from the best cut
    return graph.nnz + block**2, block**3 / 3


def _largest_component(graph: HostMatrix, unseen: HostArray, root: int) -> tuple[HostArray, HostArray]:
    """Its nodes in the order of the search, and the level of each node, which is negative outside it."""
    size = graph.shape[0]
    levels, visited, bounds = unseen.astype(INT), np.empty(size, INT), np.zeros(2, INT)
    HOST.run(search_breadth_first, 1, size, root, *indices_of(graph), levels, visited, bounds)
    nodes, own_levels = visited[bounds[0] : bounds[1]], np.full(size, BARRED)
    own_levels[nodes] = levels[nodes]
    return nodes, own_levels


@SetUpKernel
def search_breadth_first(
    first: int,
    end: int,
    step: int,
    size: int,
    first_root: int,
    starts: Indices,
    columns: Indices,
    levels: Words,
    visited: Words,
    largest: Words,
) -> None:
    count = 0
    for turn in range(-1, size):
        root = first_root if turn < 0 else turn
        if levels[root] != UNSEEN:
            continue
        start = done = count
        levels[root], visited[count] = 0, root
        count += 1
        while done < count:
            node = visited[done]
            done += 1
            for k in range(starts[node], starts[node + 1]):
                other = signed(columns[k])
                if levels[other] == UNSEEN:
                    levels[other], visited[count] = levels[node] + 1, other
                    count += 1
        if count - start > largest[1] - largest[0]:
            largest[0], largest[1] = start, count
