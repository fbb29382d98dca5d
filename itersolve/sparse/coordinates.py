"""Puts entries that come in any order, and perhaps more than once, into compressed rows.

Duplicates are summed in the order in which they were given.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.arrays import Vector
from itersolve.gpu.memory import Array
from itersolve.sparse.limits import check_entries
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.pattern import Pattern, survey
from itersolve.sparse.scan import exclusive_scan
from itersolve.sparse.search import row_of, system_of
from itersolve.sparse.sorting import POSITION_MASK, sorted_rows
from itersolve.support.dtypes import INDEX, DType


@dataclass(eq=False)
class ValueOrder:
    """Where a caller's values go: entry `k` is the sum of `values[order[firsts[k]:firsts[k + 1]]]`."""

    pattern: Pattern
    shape: tuple[int, ...]  # of the values
    order: Array | None = None  # none if they are in the pattern's order
    firsts: Array | None = None  # none if no entry is repeated

    def matrix(self, values: Vector | Array, dtype: DType, systems: int = 1, borrow: bool = False) -> SparseMatrix:
        pattern, queue = self.pattern, self.pattern.queue
        if self.order is None:
            return SparseMatrix(pattern, queue.take(values, dtype, borrow), systems)
        given, stored = queue.take(values, dtype, borrow=True), queue.empty(systems * pattern.entries, dtype)
        firsts = (self.order, 0) if self.firsts is None else (self.firsts, 1)
        queue.run(gather, stored.size, self.order, *firsts, prod(self.shape), pattern.entries, systems, given, stored)
        return SparseMatrix(pattern, stored, systems)


def sort_coordinates(
    queue: Queue, shape: tuple[int, int], coordinates: list[Array], may_be_padded: bool
) -> ValueOrder | None:
    """The arguments, and None, are as for `sorted_rows`."""
    rows, given = shape[0], coordinates[0].size
    if (found := sorted_rows(queue, shape, coordinates, may_be_padded)) is None:
        return None
    starts, keys, _ = found
    places = queue.zeros(keys.size + 1, INDEX)
    queue.run(mark_new_entries, keys.size, starts, rows, keys, places)
    entries = exclusive_scan(queue, places).total
    order, columns = queue.empty(keys.size, INDEX), queue.empty(entries, INDEX)
    firsts = queue.empty(entries + 1, INDEX) if entries < keys.size else None
    queue.run(
        unpack_keys,
        keys.size,
        keys,
        keys.size,
        places,
        order,
        columns,
        order if firsts is None else firsts,
        int(firsts is not None),
    )
    queue.run(renumber, rows + 1, starts, places)
    return ValueOrder(survey(queue, shape, starts, columns).pattern, (given,), order, firsts)


def expanded(queue: Queue, starts: Array, stored: int) -> Array:
    """The row of each entry of checked compressed rows. Padding after the last row gets one past it."""
    row = queue.empty(stored, INDEX)
    queue.run(expand_starts, stored, starts, starts.size, row)
    return row


def compressed(dense: SparseMatrix) -> SparseMatrix:
    """Without its zeros."""
    queue, size = dense.queue, dense.values.size
    check_entries(size, "A")  # the sort keeps each value's position in 32 bits
    coordinates = [queue.empty(size, INDEX) for _ in range(2)]
    queue.run(locate_nonzeros, size, dense.values, *dense.shape, *coordinates)
    order = sort_coordinates(queue, dense.shape, coordinates, may_be_padded=True)
    assert order is not None
    return order.matrix(dense.values, dense.dtype)


def coordinates_of_diagonals(queue: Queue, offsets: Array, length: int, shape: tuple[int, int]) -> list[Array]:
    """Of the DIA format's values. Those that lie outside the matrix become padding."""
    coordinates = [queue.empty(offsets.size * length, INDEX) for _ in range(2)]
    queue.run(locate_diagonals, offsets.size * length, offsets, length, *shape, *coordinates)
    return coordinates


@SetUpKernel
def mark_new_entries(first: int, end: int, step: int, starts: Indices, rows: int, keys: Words, is_new: Indices) -> None:
    row = 0
    for k in range(first, end, step):
        row = row_of(starts, rows, k, row)
        is_new[k] = k == starts[row] or keys[k] >> 32 != keys[k - 1] >> 32


@SetUpKernel
def unpack_keys(
    first: int,
    end: int,
    step: int,
    keys: Words,
    count: int,
    places: Indices,
    order: Indices,
    columns: Indices,
    firsts: Indices,
    has_duplicates: int,
) -> None:
    for k in range(first, end, step):
        order[k] = keys[k] & POSITION_MASK
        if places[k + 1] > places[k]:
            columns[places[k]] = keys[k] >> 32
            if has_duplicates:
                firsts[places[k]] = k
        if has_duplicates and k == 0:
            firsts[places[count]] = count


@SetUpKernel
def renumber(first: int, end: int, step: int, starts: Indices, places: Indices) -> None:
    for row in range(first, end, step):
        starts[row] = places[starts[row]]


@SetUpKernel
def gather(
    first: int,
    end: int,
    step: int,
    order: Indices,
    firsts: Indices,
    has_duplicates: int,
    count: int,
    entries: int,
    systems: int,
    given: Values,
    stored: Values,
) -> None:
    for item in range(first, end, step):
        system = system_of(item, entries, systems)
        k = item - system * entries
        low, high = (signed(firsts[k]), signed(firsts[k + 1])) if has_duplicates else (k, k + 1)
        total = given[system * count + order[low]]
        for m in range(low + 1, high):
            total += given[system * count + order[m]]
        stored[item] = total


@SetUpKernel
def expand_starts(first: int, end: int, step: int, starts: Indices, bounds: int, row: Indices) -> None:
    near = 0
    for k in range(first, end, step):
        row[k] = near = row_of(starts, bounds, k, near)


@SetUpKernel
def locate_nonzeros(
    first: int, end: int, step: int, values: Values, rows: int, width: int, row: Indices, column: Indices
) -> None:
    for k in range(first, end, step):
        row[k], column[k] = k // width if values[k] != 0 else rows, k % width


@SetUpKernel
def locate_diagonals(
    first: int, end: int, step: int, offsets: Words, length: int, rows: int, width: int, row: Indices, column: Indices
) -> None:
    for k in range(first, end, step):
        own_column, offset = k % length, offsets[k // length]
        is_inside = own_column < width and own_column - rows < offset <= own_column
        row[k], column[k] = (own_column - offset, own_column) if is_inside else (rows, 0)
