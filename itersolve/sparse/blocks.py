"""Inverts the dense blocks along a matrix's diagonal, in double precision."""

from __future__ import annotations

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, inf
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.search import position_of
from itersolve.support.dtypes import INT, HostArray, widest


def inverted_blocks(matrix: SparseMatrix, size: int) -> Array:
    """One after another, by rows. The last is filled up with the identity. A singular one is not finite."""
    queue, rows = matrix.queue, matrix.shape[0]
    blocks = queue.zeros(-(-rows // size) * size * size, widest(matrix.dtype))
    queue.run(copy_blocks, blocks.size, *matrix.pattern.indices, rows, size, matrix.values, blocks)
    if isinstance(blocks, np.ndarray):
        return _by_lapack(blocks.reshape(-1, size, size)).reshape(-1)
    return _by_gauss_jordan(queue, blocks, size)


def _by_lapack(blocks: HostArray) -> HostArray:
    is_regular = np.linalg.slogdet(blocks).sign != 0
    with np.errstate(all="ignore"):
        blocks[is_regular] = np.linalg.inv(blocks[is_regular])
    blocks[~is_regular] = np.nan
    return blocks


def _by_gauss_jordan(queue: Queue, blocks: Array, size: int) -> Array:
    """A thread for each entry and a launch for each step, so that large blocks are as welcome as small ones."""
    count = blocks.size // size**2
    spare, pivots = queue.empty(blocks.size, blocks.dtype), queue.empty(count * size, INT)
    for column in range(size):
        queue.run(choose_pivots, count, blocks, size, column, pivots)
        queue.run(eliminate, blocks.size, blocks, size, column, pivots, spare)
        blocks, spare = spare, blocks
    queue.run(undo_exchanges, count * size, blocks, size, pivots)
    return blocks


@SetUpKernel
def copy_blocks(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    width: int,
    rows: int,
    size: int,
    values: Values,
    blocks: Values,
) -> None:
    for item in range(first, end, step):
        row = item // size
        column = row - row % size + item % size
        if row >= rows or column >= rows:
            blocks[item] = 1.0 if row == column else 0.0
            continue
        position = position_of(starts, columns, width, row, column)
        if position >= 0:
            blocks[item] = values[position]


@SetUpKernel
def choose_pivots(first: int, end: int, step: int, blocks: Values, size: int, column: int, pivots: Words) -> None:
    for block in range(first, end, step):
        base, best = block * size * size + column, column
        for row in range(column + 1, size):
            if abs(blocks[base + row * size]) > abs(blocks[base + best * size]):
                best = row
        pivots[block * size + column] = best


@SetUpKernel
def eliminate(
    first: int, end: int, step: int, blocks: Values, size: int, column: int, pivots: Words, following: Values
) -> None:
    """The pivot's row changes places with row `column`, and the inverse's column takes the place of the cleared one."""
    for item in range(first, end, step):
        block, row, own_column = item // (size * size), item // size % size, item % size
        base, pivot_row = block * size * size, pivots[block * size + column]
        pivot = blocks[base + pivot_row * size + column]
        if pivot == 0:
            following[item] = inf
            continue
        scaled = (1.0 if own_column == column else blocks[base + pivot_row * size + own_column]) / pivot
        if row == column:
            following[item] = scaled
        else:
            start = base + (column if row == pivot_row else row) * size
            entry = 0.0 if own_column == column else blocks[start + own_column]
            following[item] = entry - blocks[start + column] * scaled


@SetUpKernel
def undo_exchanges(first: int, end: int, step: int, blocks: Values, size: int, pivots: Words) -> None:
    """An exchange of two rows of a matrix exchanges those columns of its inverse."""
    for row in range(first, end, step):
        for column in range(size - 1, -1, -1):
            own, other = row * size + column, row * size + pivots[row - row % size + column]
            blocks[own], blocks[other] = blocks[other], blocks[own]
