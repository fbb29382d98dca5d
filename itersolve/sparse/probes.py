"""Two sums over a matrix's entries that only rare cases need. Each is added up in a fixed number of parts."""

from __future__ import annotations

from math import sqrt

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import ZERO, Indices, Values, Words, bits_of, from_bits, scramble
from itersolve.gpu.arrays import Vector
from itersolve.gpu.memory import Array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.search import locate
from itersolve.support.dtypes import INT, REAL, DType, HostArray, widest

_MOST_PARTS = 8192


def size_of_terms(matrix: SparseMatrix, row_sizes: Array, x: Vector | Array, unit: float) -> float:
    """The 2-norm of all terms `A[i, j] x[j] / row_sizes[i]`, in that unit. Rounding `x` disturbs each of them."""
    queue = matrix.queue
    vector = queue.take(x, widest(np.result_type(matrix.dtype, x.dtype)), borrow=True)
    squares = queue.empty(parts := _parts(matrix), INT)
    queue.run(add_squared_terms, parts, *_layout(matrix), row_sizes.view(INT), vector, bits_of(unit), squares)
    return sqrt(queue.read(squares).view(REAL).sum())


def is_left_null_vector(matrix: SparseMatrix, vector: HostArray) -> bool:
    """Then `vectorᴴ A u` is far smaller than its terms, for a `u` of random signs."""
    return is_negligible(*signed_terms(matrix, vector, matrix.queue.empty(0, INT)), matrix.dtype)


def signed_terms(matrix: SparseMatrix, vector: HostArray, numbers: Array) -> tuple[complex, float, int]:
    """Their sum, that of their sizes, and their count. A column's sign goes by its number, if there are `numbers`."""
    queue, dtype, parts = matrix.queue, widest(np.result_type(matrix.dtype, vector.dtype)), _parts(matrix)
    sums = queue.empty(2 * parts, dtype)
    queue.run(add_signed_terms, parts, *_layout(matrix), queue.take(vector, dtype), numbers.size, numbers, sums)
    totals, sizes = queue.read(sums).reshape(parts, 2).T
    return totals.sum(), abs(sizes).sum(), matrix.pattern.entries


def is_negligible(total: complex, sizes: float, terms: int, dtype: DType) -> bool:
    usual = sizes / sqrt(max(terms, 1))  # for a sum of terms with unrelated signs
    return bool(abs(total) <= sqrt(np.finfo(dtype).eps) * usual)


def _parts(matrix: SparseMatrix) -> int:
    return max(1, min(_MOST_PARTS, matrix.pattern.entries // 64))


def _layout(matrix: SparseMatrix) -> tuple[Array | int, ...]:
    return *matrix.pattern.indices, matrix.shape[0], matrix.pattern.entries, _parts(matrix), matrix.values


@SetUpKernel
def add_squared_terms(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    width: int,
    rows: int,
    entries: int,
    parts: int,
    values: Values,
    row_sizes: Words,
    x: Values,
    unit: int,
    squares: Words,
) -> None:
    for part in range(first, end, step):
        row, total = 0, 0.0
        for k in range(part * entries // parts, (part + 1) * entries // parts):
            row, column = locate(starts, columns, width, rows, k, row)
            if row_sizes[row]:
                term = abs(values[k]) / from_bits(row_sizes[row]) * abs(x[column]) / from_bits(unit)
                total += term * term
        squares[part] = bits_of(total)


@SetUpKernel
def add_signed_terms(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    width: int,
    rows: int,
    entries: int,
    parts: int,
    values: Values,
    vector: Values,
    has_numbers: int,
    numbers: Words,
    sums: Values,
) -> None:
    for part in range(first, end, step):
        row, total, size = 0, ZERO, 0.0
        for k in range(part * entries // parts, (part + 1) * entries // parts):
            row, column = locate(starts, columns, width, rows, k, row)
            term = vector[row].conjugate() * values[k]
            number = numbers[column] if has_numbers else column
            total, size = total + (term if scramble(number + 1) & 1 else -term), size + abs(term)
        sums[2 * part], sums[2 * part + 1] = total, size
