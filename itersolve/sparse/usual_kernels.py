"""The set-up kernels of a default solve, so that a first call can compile them side by side."""

from itersolve.backends.cuda import rebinding
from itersolve.backends.kernel import SetUpKernel
from itersolve.sparse import adjoint, column_norms, diagonal, distinct_rows, matrix, pattern, row_sizes, symmetry, tiles
from itersolve.sparse.formats import spans

_ANY = (
    *(matrix.find_non_finite, diagonal.measure_diagonal, diagonal.invert_diagonal),
    *(row_sizes.raise_to_largest_entries, symmetry.find_asymmetry),
)
_SPARSE = (
    *_ANY,
    *(pattern.check_starts, pattern.check_columns, pattern.list_diagonals),
    *(distinct_rows.hash_rows, distinct_rows.write_distinct_rows, distinct_rows.assign_codes, tiles.fill_tiles),
)
_SPARSE_ON_GPU = (*_SPARSE, spans.look_up)


def usual_kernels(is_dense: bool, on_gpu: bool) -> tuple[SetUpKernel, ...]:
    return _ANY if is_dense else _SPARSE_ON_GPU if on_gpu else _SPARSE


def least_squares_kernels(is_dense: bool) -> tuple[SetUpKernel, ...]:
    checks = pattern.check_starts, pattern.check_columns
    of_format = (adjoint.turn_blocks,) if is_dense else (*checks, adjoint.split_keys, adjoint.gather_conjugates)
    return matrix.find_non_finite, column_norms.measure_rows, *of_format


def update_kernels(is_sparse: bool, on_gpu: bool) -> tuple[SetUpKernel, ...]:
    """Those that an update on the stored pattern may need, and the first set-up may not."""
    return (pattern.find_difference, matrix.embed, tiles.fill_tiles) * is_sparse + (rebinding.exchange,) * on_gpu
