"""Subtracts a multiple of the identity."""

from __future__ import annotations

from dataclasses import replace

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, bits_of, from_bits
from itersolve.sparse.coordinates import sort_coordinates
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.search import position_of, row_of
from itersolve.support.dtypes import INDEX


def shifted(matrix: SparseMatrix, shift: float) -> SparseMatrix:
    if not matrix.pattern.is_dense:
        matrix = _with_whole_diagonal(matrix)
    queue = matrix.queue
    values = queue.take(matrix.values, matrix.dtype)
    queue.run(subtract_from_diagonal, matrix.shape[0], *matrix.pattern.indices, bits_of(shift), values)
    return replace(matrix, values=values)


def _with_whole_diagonal(matrix: SparseMatrix) -> SparseMatrix:
    queue, pattern, rows = matrix.queue, matrix.pattern, matrix.shape[0]
    coordinates = [queue.empty(pattern.entries + rows, INDEX) for _ in range(2)]
    given = pattern.starts, pattern.columns, rows, pattern.entries
    queue.run(list_entries_and_diagonal, pattern.entries + rows, *given, *coordinates)
    order = sort_coordinates(queue, matrix.shape, coordinates, may_be_padded=False)
    assert order is not None
    wider = matrix.on_pattern(order.pattern)
    assert wider is not None
    return wider


@SetUpKernel
def list_entries_and_diagonal(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    rows: int,
    entries: int,
    row: Indices,
    column: Indices,
) -> None:
    near = 0
    for k in range(first, end, step):
        if k < entries:
            near = row_of(starts, rows, k, near)
            row[k], column[k] = near, columns[k]
        else:
            row[k] = column[k] = k - entries


@SetUpKernel
def subtract_from_diagonal(
    first: int, end: int, step: int, starts: Indices, columns: Indices, width: int, shift: int, values: Values
) -> None:
    for row in range(first, end, step):
        values[position_of(starts, columns, width, row, row)] -= from_bits(shift)
