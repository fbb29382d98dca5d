"""Rows that are each a range of some entries: those of CSR, and the parts that long rows are split into."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words, signed
from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Component, Untraced
from itersolve.compiler.expressions import literal
from itersolve.compiler.matrix import Matrix, Part, Rows, RowWriter
from itersolve.gpu.memory import Array, on_host
from itersolve.sparse.scan import exclusive_scan
from itersolve.support.dtypes import INDEX, INT, HostArray
from itersolve.support.recent import Recent

_MOST_REMEMBERED = 16


@dataclass(eq=False)
class Spans(Component):
    """Row `i` is the entries from `starts[i]` up to `ends[i]`, or to `starts[i + 1]` if there are no ends.

    It belongs to a pattern, so what has been read of it from a GPU serves later values too.
    """

    starts: Array
    ends: Array | None
    queue: Untraced[Queue]
    entries: Untraced[int]
    longest: Untraced[int]
    is_even: Untraced[bool] = False  # whether its rows are so alike that nothing needs to count their entries

    def __post_init__(self) -> None:
        self._remembered = Recent[Rows](_MOST_REMEMBERED)

    @cached_property
    def before(self) -> Array:
        """The entries before each row, and after the last."""
        if self.ends is None:
            return self.starts
        counts = self.queue.zeros(self.ends.size + 1, INDEX)
        self.queue.run(count_entries, self.ends.size, self.starts, self.ends, counts)
        exclusive_scan(self.queue, counts)
        return counts

    def at(self, array: Array, places: Rows) -> Rows:
        """Entries of one of its arrays. A place outside it stands for the nearest."""
        if isinstance(array, np.ndarray):
            return array.take(places, mode="clip").astype(INT)

        def read() -> Rows:
            found = self.queue.take(places.clip(0, array.size - 1), INT)
            self.queue.run(look_up, found.size, array, found)
            return self.queue.read(found)

        return self._remembered.get((id(array), places.tobytes()), read)

    def rows_of_equal_work(self, parts: int, row_cost: int) -> Rows:
        def search() -> Rows:
            bounds = self.queue.empty(parts + 1, INT)
            self.queue.run(share_work, parts + 1, self.before, self.before.size - 1, parts, row_cost, bounds)
            return self.queue.read(bounds)

        return self._remembered.get((parts, row_cost), search)


@dataclass(eq=False)
class SpanMatrix(Matrix):
    """With no values, entry `k` is a one in column `k`."""

    spans: Spans
    values: Array | None
    indices: Array | None

    @property
    def nbytes(self) -> int:
        bounds = self.spans.starts.nbytes * (1 if self.spans.ends is None else 2)
        return bounds + (0 if self.values is None else self.spans.entries * (4 + self.dtype.itemsize))

    @property
    def row_lengths(self) -> tuple[float, int]:
        return self.spans.entries / max(self.rows.size, 1), self.spans.longest

    @property
    def structure(self) -> Spans:
        return self.spans

    def write_row(self, row: RowWriter) -> None:
        starts = row.array("starts", self.spans.starts)
        end = f"{starts}[i + 1]" if self.spans.ends is None else f"{row.array('ends', self.spans.ends)}[i]"
        if self.values is None or self.indices is None:
            row.add_entries(f"{starts}[i]", end, literal(1, self.dtype), "{k}")
        else:
            columns, values = row.array("columns", self.indices), row.array("values", self.values)
            row.add_entries(f"{starts}[i]", end, f"{values}[{{k}}]", f"{columns}[{{k}}]")

    def parts(self, bounds: Rows) -> Iterator[Part]:
        if len(bounds) == 2:  # one range reads everything, which needs no look at the device
            return
        spans, first, last = self.spans, bounds[:-1], bounds[1:]
        starts = spans.at(spans.starts, bounds)
        if spans.ends is None:
            ends = starts[1:]
            yield Part.of(spans.starts, bounds, first, last + 1)
        else:
            ends = spans.at(spans.ends, last - 1)
            yield from (Part.of(array, bounds, first, last) for array in (spans.starts, spans.ends))
        if self.values is not None and self.indices is not None:
            yield from (Part.of(array, bounds, starts[:-1], ends) for array in (self.indices, self.values))

    def entries_before(self, rows: Rows) -> Rows | None:
        return None if self.spans.is_even else self.spans.at(self.spans.before, rows)

    def rows_of_equal_work(self, parts: int, row_cost: int) -> Rows:
        return self.spans.rows_of_equal_work(parts, row_cost)

    def multiply(self, vector: HostArray) -> HostArray:
        """In plain Python, so only for tests: a whole matrix has a quicker way."""
        if self.values is not None and self.indices is not None:
            vector = on_host(self.values) * vector[on_host(self.indices)]
        starts = on_host(self.spans.starts)
        ends = starts[1:] if self.spans.ends is None else on_host(self.spans.ends)
        return np.array([vector[first:end].sum() for first, end in zip(starts, ends, strict=False)])


@SetUpKernel
def count_entries(first: int, end: int, step: int, starts: Indices, ends: Indices, counts: Indices) -> None:
    for row in range(first, end, step):
        counts[row] = ends[row] - starts[row]


@SetUpKernel
def look_up(first: int, end: int, step: int, array: Indices, places: Words) -> None:
    for k in range(first, end, step):
        places[k] = array[places[k]]


@SetUpKernel
def share_work(
    first: int, end: int, step: int, before: Indices, rows: int, parts: int, row_cost: int, bounds: Words
) -> None:
    for part in range(first, end, step):
        work, low, high = (signed(before[rows]) + row_cost * rows) * part // parts, 0, rows
        while low < high:
            middle = (low + high) >> 1
            if signed(before[middle]) + row_cost * middle < work:
                low = middle + 1
            else:
                high = middle
        bounds[part] = low
