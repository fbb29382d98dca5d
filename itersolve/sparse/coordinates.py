"""Puts entries that come in any order, and perhaps more than once, into compressed rows.

Entries take their places in their rows by atomic counters, in no fixed order. Each row is then sorted by column and
original position, so the result, and the order in which duplicates are summed, is always the same.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, atomic_add, atomic_max, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.arrays import Vector
from itersolve.gpu.memory import Array
from itersolve.sparse.limits import MAX_ROWS, check_entries
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.pattern import Pattern, survey
from itersolve.sparse.scan import exclusive_scan
from itersolve.sparse.search import row_of, system_of
from itersolve.support.dtypes import INDEX, INT, DType

MALFORMED, LONGEST = range(2)
POSITION_MASK = 2**32 - 1  # a key is a column above an original position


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
    """None if an index is out of range, unless that marks padding.

    It empties the list of rows and columns, so that their memory is free for the sort.
    """
    (row, column), rows, given = coordinates, shape[0], coordinates[0].size
    starts, report = queue.zeros(rows + 1, INDEX), queue.report(2)
    queue.run(count_rows, given, row, column, *shape, int(may_be_padded), starts, report)
    malformed, longest = queue.read(report).tolist()
    if malformed:
        return None
    keys = queue.empty(exclusive_scan(queue, starts), INT)
    queue.run(scatter_to_rows, given, row, column, *shape, queue.take(starts, INDEX), keys)
    del row, column, coordinates[:]
    keys = _sorted_within_rows(queue, starts, keys, longest)
    places = queue.zeros(keys.size + 1, INDEX)
    queue.run(mark_new_entries, keys.size, starts, rows, keys, places)
    entries = exclusive_scan(queue, places)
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


def _sorted_within_rows(queue: Queue, starts: Array, keys: Array, longest: int) -> Array:
    merged, run = queue.empty(keys.size, INT), 1
    while run < longest:
        queue.run(merge_runs, keys.size, starts, starts.size - 1, run, keys, merged)
        keys, merged, run = merged, keys, 2 * run
    return keys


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


def coordinates_of_diagonals(queue: Queue, offsets: Array, length: int, rows: int) -> list[Array]:
    """Of the DIA format's values. Those that lie outside the matrix become padding."""
    coordinates = [queue.empty(offsets.size * length, INDEX) for _ in range(2)]
    queue.run(locate_diagonals, offsets.size * length, offsets, length, rows, *coordinates)
    return coordinates


@SetUpKernel
def count_rows(
    first: int,
    end: int,
    step: int,
    row: Indices,
    column: Indices,
    rows: int,
    width: int,
    may_be_padded: int,
    counts: Indices,
    report: Words,
) -> None:
    longest = 0
    for k in range(first, end, step):
        if row[k] < rows and column[k] < width:
            longest = max(longest, signed(atomic_add(counts, row[k], 1)) + 1)
        elif not may_be_padded or row[k] > MAX_ROWS or column[k] > MAX_ROWS:  # the second two were negative
            report[MALFORMED] = 1
    if longest > report[LONGEST]:
        atomic_max(report, LONGEST, longest)


@SetUpKernel
def scatter_to_rows(
    first: int, end: int, step: int, row: Indices, column: Indices, rows: int, width: int, free: Indices, keys: Words
) -> None:
    for k in range(first, end, step):
        if row[k] < rows and column[k] < width:
            keys[atomic_add(free, row[k], 1)] = signed(column[k]) << 32 | k


@SetUpKernel
def merge_runs(
    first: int, end: int, step: int, starts: Indices, rows: int, run: int, keys: Words, merged: Words
) -> None:
    """Each key finds its place among those of the neighbouring sorted run, so a long row takes many threads."""
    row = 0
    for k in range(first, end, step):
        row = row_of(starts, rows, k, row)
        start, stop = signed(starts[row]), signed(starts[row + 1])
        own = (k - start) & -run
        other = min(start + (own ^ run), stop)
        low, high = other, min(other + run, stop)
        while low < high:
            middle = (low + high) >> 1
            if keys[middle] < keys[k]:
                low = middle + 1
            else:
                high = middle
        merged[k - (own & run) + low - other] = keys[k]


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
    first: int, end: int, step: int, offsets: Words, length: int, rows: int, row: Indices, column: Indices
) -> None:
    for k in range(first, end, step):
        own_column, offset = k % length, offsets[k // length]
        is_inside = own_column < rows and own_column - rows < offset <= own_column
        row[k], column[k] = (own_column - offset, own_column) if is_inside else (rows, 0)
