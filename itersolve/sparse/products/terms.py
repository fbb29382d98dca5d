"""Counts the terms of a product, which bound its entries and its cost."""

from __future__ import annotations

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, signed
from itersolve.gpu.memory import Array
from itersolve.sparse.limits import MAX_ENTRIES
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.scan import RUN, exclusive_scan
from itersolve.support.dtypes import INDEX

MOST_IN_A_ROW = MAX_ENTRIES // RUN**2  # so that the scan's partial sums fit in 32 bits


def terms_before_rows(left: Pattern, right: Pattern, most: int, longest_row: int) -> tuple[Array, int] | None:
    """With their total. None if there are too many."""
    queue, rows = left.queue, left.shape[0]
    before = queue.zeros(rows + 1, INDEX)
    queue.run(count_terms, rows, left.starts, left.columns, longest_row, right.starts, before, work=left.mean_row)
    total, largest, _ = exclusive_scan(queue, before)
    return None if total > min(most, MAX_ENTRIES) or largest >= MOST_IN_A_ROW else (before, total)


def kept_end(starts: Indices, row: int, longest_row: int) -> int:
    """Where the row ends, or where it starts if it is too long."""
    start, end = signed(starts[row]), signed(starts[row + 1])
    return end if end - start <= longest_row else start


@SetUpKernel
def count_terms(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    longest_row: int,
    right_starts: Indices,
    counts: Indices,
) -> None:
    for row in range(first, end, step):
        total = 0
        for k in range(signed(starts[row]), kept_end(starts, row, longest_row)):
            total += signed(right_starts[signed(columns[k]) + 1]) - signed(right_starts[columns[k]])
        counts[row] = min(total, MOST_IN_A_ROW)
