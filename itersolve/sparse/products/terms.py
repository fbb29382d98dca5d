"""Counts the terms of a product, which bound its entries and its cost."""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import sum_of_lanes
from itersolve.backends.primitives import Indices, signed
from itersolve.gpu.memory import Array
from itersolve.sparse.limits import MAX_ENTRIES
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.scan import exclusive_scan
from itersolve.support.dtypes import INDEX


class Limits(NamedTuple):
    terms: int
    entries: int


def terms_before_rows(left: Pattern, right: Pattern, most: int, longest_row: int) -> tuple[Array, int] | None:
    """With their total. None if there are too many."""
    queue, rows = left.queue, left.shape[0]
    before = queue.zeros(rows + 1, INDEX)
    queue.run(count_terms, rows, left.starts, left.columns, longest_row, right.starts, before, work=left.mean_row)
    total = exclusive_scan(queue, before).total
    return None if total > most or total >= MAX_ENTRIES else (before, total)


def kept_end(starts: Indices, row: int, longest_row: int) -> int:
    """Where the row ends, or where it starts if it is too long."""
    start, end = signed(starts[row]), signed(starts[row + 1])
    return end if end - start <= longest_row else start


@SetUpKernel
def count_terms(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    columns: Indices,
    longest_row: int,
    right_starts: Indices,
    counts: Indices,
) -> None:
    for row in range(first, end, step):
        total = 0
        for k in range(signed(starts[row]) + lane, kept_end(starts, row, longest_row), lanes):
            total += signed(right_starts[signed(columns[k]) + 1]) - signed(right_starts[columns[k]])
        counts[row] = min(sum_of_lanes(total, lanes), MAX_ENTRIES)
