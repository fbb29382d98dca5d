"""Lays a matrix's values out by diagonals.

Diagonals are cyclic: row `i` meets the one at `offset` in column `(i + offset) % n`. So a periodic grid needs few, and
a product needs no test of bounds.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, signed
from itersolve.compiler.matrix import TILE
from itersolve.gpu.memory import Array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.search import row_of, system_of

__all__ = ["TILE"]


def left_to_right(offsets: NDArray[np.int64], rows: int) -> list[int]:
    """In the order that CSR sums in."""
    return sorted(offsets.tolist(), key=lambda offset: from_the_left(offset, rows))


def full_tiles(matrix: SparseMatrix, offsets: Array) -> Array:
    """Holes hold zeros."""
    pattern, rows = matrix.pattern, matrix.shape[0]
    size = -(-rows // TILE) * TILE * offsets.size
    tiles = matrix.stacked(matrix.queue.zeros(matrix.systems * size, matrix.dtype, clears_again=False))
    layout = pattern.starts, pattern.columns, rows, pattern.entries, matrix.systems, offsets, offsets.size, size
    matrix.queue.run(fill_tiles, matrix.values.size, *layout, matrix.values, tiles)
    return tiles


def from_the_left(offset: int, rows: int) -> int:
    """The offset may be negative."""
    place = offset + (rows >> 1)
    return place + rows if place < 0 else place - rows if place >= rows else place


def diagonal_of(offsets: Indices, width: int, rows: int, row: int, column: int) -> int:
    """Its number among the offsets."""
    place, low, high = from_the_left(signed(column) - row, rows), 0, width - 1
    while low < high:
        middle = (low + high) >> 1
        if from_the_left(signed(offsets[middle]), rows) < place:
            low = middle + 1
        else:
            high = middle
    return low


def tile_base(place: int, width: int) -> int:
    """Where the row at that place has its first diagonal."""
    return (place & -TILE) * width + (place & (TILE - 1))


@SetUpKernel
def fill_tiles(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    rows: int,
    entries: int,
    systems: int,
    offsets: Indices,
    width: int,
    size: int,
    values: Values,
    tiles: Values,
) -> None:
    row = 0
    for item in range(first, end, step):
        system = system_of(item, entries, systems)
        k = item - system * entries
        row = row_of(starts, rows, k, row)
        diagonal = diagonal_of(offsets, width, rows, row, columns[k])
        tiles[system * size + tile_base(row, width) + TILE * diagonal] = values[item]
