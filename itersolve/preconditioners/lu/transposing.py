"""The adjoints of the steps of a solve with factors, made on their own device.

The adjoint of a lower triangle is upper, so its unknowns are numbered backwards. Rows that were in order of level
then still are.
"""

from __future__ import annotations

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.sparse.formats.selection import Selection
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.sorting import POSITION_MASK
from itersolve.sparse.transposing import transposed
from itersolve.support.dtypes import INDEX


def adjoint_selection(
    queue: Queue, S: Selection, name: str, *, backward_rows: bool, backward_columns: bool
) -> Selection:
    """Of one that takes no entry twice, except with a factor of zero. The flags are about the result."""
    assert S.factors is not None
    height, width = S.shape
    sources, factors = queue.zeros(width, INDEX), queue.zeros(width, S.dtype)
    given = S.sources, S.factors, height, width, int(backward_rows), int(backward_columns)
    queue.run(invert_selection, height, *given, sources, factors)
    return Selection(name, S.columns, S.rows, S.dtype, sources, factors)


def adjoint_triangle(triangle: SparseMatrix) -> SparseMatrix:
    queue, size, entries = triangle.queue, triangle.shape[0], triangle.pattern.entries
    found = transposed(triangle.pattern)
    starts, columns = queue.empty(size + 1, INDEX), queue.empty(entries, INDEX)
    values = queue.empty(entries, triangle.dtype)
    given = size, entries, found.starts, found.keys, triangle.values
    queue.run(turn_triangle, max(size + 1, entries), *given, starts, columns, values)
    return SparseMatrix(Pattern.made(queue, triangle.shape, starts, columns, found.longest), values)


def adjoint_full_triangle(queue: Queue, values: Array, size: int) -> Array:
    queue.run(turn_full_triangle, size * size, size, values, turned := queue.empty(values.size, values.dtype))
    return turned


@SetUpKernel
def invert_selection(
    first: int,
    end: int,
    step: int,
    sources: Indices,
    factors: Values,
    height: int,
    width: int,
    backward_rows: int,
    backward_columns: int,
    new_sources: Indices,
    new_factors: Values,
) -> None:
    for row in range(first, end, step):
        if factors[row] != 0:
            new_row = width - 1 - signed(sources[row]) if backward_rows else signed(sources[row])
            new_sources[new_row] = height - 1 - row if backward_columns else row
            new_factors[new_row] = factors[row].conjugate()


@SetUpKernel
def turn_triangle(
    first: int,
    end: int,
    step: int,
    size: int,
    entries: int,
    column_starts: Indices,
    keys: Words,
    values: Values,
    starts: Indices,
    columns: Indices,
    turned: Values,
) -> None:
    for k in range(first, end, step):
        if k <= size:
            starts[k] = entries - signed(column_starts[size - k])
        if k < entries:
            key = keys[entries - 1 - k]
            columns[k] = size - 1 - (key >> 32)
            turned[k] = values[key & POSITION_MASK].conjugate()


@SetUpKernel
def turn_full_triangle(first: int, end: int, step: int, size: int, values: Values, turned: Values) -> None:
    for item in range(first, end, step):
        row, column = item // size, item % size
        if column < row:
            old_row = size - 1 - column
            source = old_row * (old_row - 1) // 2 + size - 1 - row
            turned[row * (row - 1) // 2 + column] = values[source].conjugate()
