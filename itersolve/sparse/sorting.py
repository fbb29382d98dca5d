"""Sorts entries by row and column.

They take their places in their rows by atomic counters, in no fixed order. Each row is then sorted by column and
original position, so the result is always the same.
"""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words, atomic_add, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.sparse.limits import MAX_ROWS
from itersolve.sparse.scan import FLAG, exclusive_scan, scan_report
from itersolve.sparse.search import row_of
from itersolve.support.dtypes import INDEX, INT

POSITION_MASK = 2**32 - 1
RANKED_RUN = 64  # keys that are sorted in one pass, by comparing each with all


class SortedRows(NamedTuple):
    starts: Array
    keys: Array  # a column above an original position
    longest: int


def sorted_rows(
    queue: Queue, shape: tuple[int, int], coordinates: list[Array], may_be_padded: bool
) -> SortedRows | None:
    """None if an index is out of range, unless that marks padding.

    It empties the list of rows and columns, so that their memory is free for the sort.
    """
    (row, column), rows, given = coordinates, shape[0], coordinates[0].size
    starts, tickets, report = queue.zeros(rows + 1, INDEX), queue.empty(given, INDEX), scan_report(queue)
    queue.run(take_tickets, given, row, column, *shape, int(may_be_padded), starts, tickets, report)
    count, longest, is_malformed = exclusive_scan(queue, starts, report)
    if is_malformed:
        return None
    keys = queue.empty(count, INT)
    queue.run(scatter_to_rows, given, row, column, *shape, starts, tickets, keys)
    del row, column, tickets, coordinates[:]
    spare, run = queue.empty(count, INT), 1
    while run < longest:
        queue.run(merge_runs, count, starts, rows, run, keys, spare, work=4)
        keys, spare, run = spare, keys, max(2 * run, RANKED_RUN)
    return SortedRows(starts, keys, longest)


@SetUpKernel
def take_tickets(
    first: int,
    end: int,
    step: int,
    row: Indices,
    column: Indices,
    rows: int,
    width: int,
    may_be_padded: int,
    counts: Indices,
    tickets: Indices,
    report: Words,
) -> None:
    for k in range(first, end, step):
        if row[k] < rows and column[k] < width:
            tickets[k] = atomic_add(counts, row[k], 1)
        elif not may_be_padded or row[k] > MAX_ROWS or column[k] > MAX_ROWS:  # the second two were negative
            report[FLAG] = 1


@SetUpKernel
def scatter_to_rows(
    first: int,
    end: int,
    step: int,
    row: Indices,
    column: Indices,
    rows: int,
    width: int,
    starts: Indices,
    tickets: Indices,
    keys: Words,
) -> None:
    for k in range(first, end, step):
        if row[k] < rows and column[k] < width:
            keys[signed(starts[row[k]]) + signed(tickets[k])] = signed(column[k]) << 32 | k


@SetUpKernel
def merge_runs(
    first: int, end: int, step: int, starts: Indices, rows: int, run: int, keys: Words, merged: Words
) -> None:
    """Each key finds its own place, so a long row takes many threads. Runs of 1 become runs of `RANKED_RUN`."""
    row = 0
    for k in range(first, end, step):
        row = row_of(starts, rows, k, row)
        start, stop, key = signed(starts[row]), signed(starts[row + 1]), keys[k]
        if run == 1:
            place = low = start + ((k - start) & -RANKED_RUN)
            for other in range(low, min(low + RANKED_RUN, stop)):
                place += keys[other] < key
        else:
            own = (k - start) & -run
            other = min(start + (own ^ run), stop)
            low, high = other, min(other + run, stop)
            while low < high:
                middle = (low + high) >> 1
                if keys[middle] < key:
                    low = middle + 1
                else:
                    high = middle
            place = k - (own & run) + low - other
        merged[place] = key
