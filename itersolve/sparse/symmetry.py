"""Whether a matrix is Hermitian, to within 100 roundings: an assembled one is rarely exactly so.

Each entry is judged at the scale of the largest in its own row and column, so that large rows don't hide small ones.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, atomic_max, bits_of, from_bits, sqrt
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.row_sizes import RowSizes
from itersolve.sparse.search import locate, position_of, system_of
from itersolve.support.dtypes import INT

ROUNDINGS = 100


def classify(
    matrix: SparseMatrix, tests_symmetry: bool, sizes: RowSizes | None = None
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each system: whether it is Hermitian, or is not tested, and whether its diagonal is positive."""
    queue, systems, pattern = matrix.queue, matrix.systems, matrix.pattern
    scales, flags = sizes or RowSizes.of(matrix)
    if tests_symmetry:
        layout = *pattern.indices, matrix.shape[0], pattern.entries, systems, matrix.values, scales.view(INT)
        has_mirrors, tolerance = pattern.is_symmetric or pattern.is_dense, ROUNDINGS * np.finfo(matrix.dtype).eps
        queue.run(find_asymmetry, matrix.values.size, *layout, int(has_mirrors), bits_of(float(tolerance)), flags)
    is_not_positive, is_asymmetric = queue.read(flags).reshape(2, systems)
    return is_asymmetric == 0, is_not_positive == 0


def is_exactly_hermitian(matrix: SparseMatrix, sizes: RowSizes) -> bool:
    queue, pattern, flags = matrix.queue, matrix.pattern, matrix.queue.report(2)
    layout = *pattern.indices, matrix.shape[0], pattern.entries, 1, matrix.values, sizes.values.view(INT)
    queue.run(find_asymmetry, pattern.entries, *layout, int(pattern.is_symmetric or pattern.is_dense), 0, flags)
    return not queue.read(flags)[1]


def is_roughly_hermitian(matrix: SparseMatrix, tolerance: float) -> bool:
    """To within a share of its largest entry."""
    queue, pattern, rows = matrix.queue, matrix.pattern, matrix.shape[0]
    (sizes, flags), largest = RowSizes.of(matrix), queue.zeros(1, INT)
    for is_known in (0, 1):
        queue.run(level_scales, rows, sizes.view(INT), largest, is_known)
    layout = *pattern.indices, rows, pattern.entries, 1, matrix.values, sizes.view(INT)
    queue.run(find_asymmetry, pattern.entries, *layout, 0, bits_of(tolerance), flags)
    return not queue.read(flags)[1]


@SetUpKernel
def level_scales(first: int, end: int, step: int, scales: Words, largest: Words, is_known: int) -> None:
    """Finds the largest, or gives it to all."""
    for row in range(first, end, step):
        if is_known:
            scales[row] = largest[0]
        elif scales[row] > largest[0]:
            atomic_max(largest, 0, scales[row])


@SetUpKernel
def find_asymmetry(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    width: int,
    rows: int,
    entries: int,
    systems: int,
    values: Values,
    scales: Words,
    has_mirrors: int,
    tolerance: int,
    flags: Words,
) -> None:
    row = 0
    for item in range(first, end, step):
        system = system_of(item, entries, systems)
        if flags[systems + system]:
            continue
        k = item - system * entries
        row, column = locate(starts, columns, width, rows, k, row)
        if has_mirrors and column < row:  # this saves half of the searches, which jump about in memory
            continue
        mirror = k if row == column else position_of(starts, columns, width, column, row)
        if 0 <= mirror < k:  # that entry compares the two
            continue
        gap = abs(values[item] - values[item - k + mirror].conjugate()) if mirror >= 0 else abs(values[item])
        if gap > 0:
            scale = sqrt(from_bits(scales[system * rows + row])) * sqrt(from_bits(scales[system * rows + column]))
            if gap > from_bits(tolerance) * scale:
                flags[systems + system] = 1
