"""Lists a pattern's entries by column."""

from __future__ import annotations

import numpy as np

from itersolve.backends.cpu.queue import CHUNK_ITEMS, HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words, signed
from itersolve.sparse.coordinates import expanded
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.scan import exclusive_scan
from itersolve.sparse.sorting import SortedRows, sorted_rows
from itersolve.support.dtypes import INDEX, INT


def transposed(pattern: Pattern) -> SortedRows:
    queue, (rows, width) = pattern.queue, pattern.shape
    if queue.gpu is None:
        return _by_counting(pattern)
    found = sorted_rows(
        queue, (width, rows), [pattern.columns, expanded(queue, pattern.starts, pattern.entries)], False
    )
    assert found is not None
    return found


def _by_counting(pattern: Pattern) -> SortedRows:
    """Each range of rows has its own part of every column, which it fills in order. So nothing needs sorting."""
    (rows, width), ranges = pattern.shape, HOST.ranges(pattern.entries)
    places, keys = np.zeros(width * ranges + 1, INDEX), np.empty(pattern.entries, INT)
    given = ranges, rows, pattern.starts, pattern.columns, places, keys
    HOST.run(take_places, ranges, *given, 0, work=CHUNK_ITEMS)
    exclusive_scan(HOST, places)
    starts = places[::ranges].copy()
    HOST.run(take_places, ranges, *given, 1, work=CHUNK_ITEMS)
    return SortedRows(starts, keys, int(np.diff(starts).max(initial=0)))


@SetUpKernel
def take_places(
    first: int,
    end: int,
    step: int,
    ranges: int,
    rows: int,
    starts: Indices,
    columns: Indices,
    places: Indices,
    keys: Words,
    is_counted: int,
) -> None:
    for part in range(first, end, step):
        for row in range(rows * part // ranges, rows * (part + 1) // ranges):
            for k in range(signed(starts[row]), signed(starts[row + 1])):
                own = signed(columns[k]) * ranges + part
                if is_counted:
                    keys[places[own]] = row << 32 | k
                places[own] += 1
