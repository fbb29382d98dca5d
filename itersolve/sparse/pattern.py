"""Where a matrix has entries, and what one pass over its indices tells."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Bytes, Indices, Words, atomic_add, atomic_max, scramble, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.sparse.search import row_of
from itersolve.support.dtypes import BYTE, INDEX

T = TypeVar("T")

MOST_DIAGONALS = 255
FEWEST_BANDED_ROWS = 64  # smaller matrices gain nothing from diagonals, and share the kernels of CSR

# The words of a survey's report. The offsets of the diagonals come last, and then the parts of a checksum.
MALFORMED, UNSORTED, LONGEST, ENTRIES, DIAGONALS, OFFSETS = range(6)
CHECKSUMS = OFFSETS + MOST_DIAGONALS
CHECKSUM_PARTS = 251  # many, so that threads seldom meet at one, and a prime, so that all are used


@dataclass(eq=False)
class Pattern:
    """Compressed rows with increasing columns, or all entries of a dense matrix. Its arrays are the queue's."""

    queue: Queue
    shape: tuple[int, int]
    entries: int
    longest_row: int
    starts: Array
    columns: Array
    diagonal_at: Array  # for each row, one more than the position of its diagonal entry, or 0
    width: int = 0  # of a dense matrix, whose arrays are empty
    offsets: NDArray[np.int64] | None = None  # of the cyclic diagonals that hold all entries, if they are few
    is_symmetric: bool = False  # if it is known to be
    blocksize: int = 1  # of the BSR matrix that it came from
    _derived: dict[Hashable, object] = field(default_factory=dict)

    @classmethod
    def dense(cls, queue: Queue, shape: tuple[int, int]) -> Pattern:
        unread = queue.empty(0, INDEX)
        return cls(queue, shape, shape[0] * shape[1], shape[1], unread, unread, unread, max(shape[1], 1))

    @classmethod
    def made(cls, queue: Queue, shape: tuple[int, int], starts: Array, columns: Array, longest_row: int) -> Pattern:
        """Of the library's own making, so it needs no survey. It does not know its diagonal."""
        return cls(queue, shape, columns.size, longest_row, starts, columns, queue.empty(0, INDEX))

    @property
    def mean_row(self) -> int:
        """Rounded up."""
        return max(1, -(-self.entries // max(self.shape[0], 1)))

    @property
    def row_work(self) -> int:
        """What to plan for when a kernel goes through rows. A few long ones would otherwise hold it up."""
        return max(self.mean_row, min(self.longest_row >> 8, 256))

    @property
    def is_dense(self) -> bool:
        return self.width > 0

    @property
    def indices(self) -> tuple[Array, Array, int]:
        """As `search.locate` takes them."""
        return self.starts, self.columns, self.width

    def derived(self, kind: Hashable, make: Callable[[], T]) -> T:
        """What a format works out from the pattern alone, and keeps for the next values."""
        if kind not in self._derived:
            self._derived[kind] = make()
        return cast(T, self._derived[kind])

    def has_indices(self, starts: Array, columns: Array) -> bool:
        if self.is_dense or (starts.size, columns.size) != (self.starts.size, self.entries):
            return False
        differs = self.queue.report(1)
        for own, other in ((self.starts, starts), (self.columns, columns)):
            self.queue.run(find_difference, other.size, own, other, differs)
        return not self.queue.read(differs)[0]


class Survey(NamedTuple):
    is_malformed: bool
    is_canonical: bool
    pattern: Pattern  # of use only if it is canonical


def survey(queue: Queue, shape: tuple[int, int], starts: Array, columns: Array, may_be_padded: bool = False) -> Survey:
    """Follows no index that it has not checked. Padding is entries after the last row's end."""
    rows, width = shape
    period = rows if rows == width >= FEWEST_BANDED_ROWS else 0
    diagonal_at, is_diagonal = queue.zeros(rows, INDEX), queue.zeros(period, BYTE)
    report = queue.report(CHECKSUMS + CHECKSUM_PARTS)
    queue.run(check_starts, rows + 1, starts, rows, columns.size, int(may_be_padded), report)
    queue.run(check_columns, columns.size, starts, columns, rows, width, period, diagonal_at, is_diagonal, report)
    queue.run(list_diagonals, period, is_diagonal, report)
    found = queue.read(report)
    malformed, unsorted, longest, entries, diagonals = found[:OFFSETS].tolist()
    pattern = Pattern(queue, shape, entries, longest, starts, columns, diagonal_at)
    pattern.is_symmetric = rows == width and not found[CHECKSUMS:].sum()
    if 0 < diagonals <= MOST_DIAGONALS:
        pattern.offsets = found[OFFSETS : OFFSETS + diagonals]
    return Survey(bool(malformed), not unsorted and entries == columns.size, pattern)


@SetUpKernel
def check_starts(
    first: int, end: int, step: int, starts: Indices, rows: int, stored: int, may_be_padded: int, report: Words
) -> None:
    longest = 0
    for row in range(first, end, step):
        start = signed(starts[row])
        if row == rows:
            report[ENTRIES] = start
            length = -1 if start > stored or (start < stored and not may_be_padded) else 0
        else:
            length = signed(starts[row + 1]) - start
        if length < 0 or (row == 0 and start != 0):
            report[MALFORMED] = 1
        longest = max(longest, length)
    if longest > report[LONGEST]:
        atomic_max(report, LONGEST, longest)


@SetUpKernel
def check_columns(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    rows: int,
    width: int,
    period: int,
    diagonal_at: Indices,
    is_diagonal: Bytes,
    report: Words,
) -> None:
    """In the checksum, each entry cancels its mirror image. Others do so with a chance of 1 in 2**40."""
    if report[MALFORMED]:
        return
    row, checksum, is_sorted, may_be_banded = 0, 0, True, period > 0 and report[LONGEST] <= MOST_DIAGONALS
    for k in range(first, min(end, report[ENTRIES]), step):
        row, column = row_of(starts, rows, k, row), signed(columns[k])
        if column >= width:
            report[MALFORMED] = 1
            return
        if k > starts[row] and columns[k - 1] >= column:
            is_sorted = False
        if column == row:
            diagonal_at[row] = k + 1
        else:
            pair = scramble(min(row, column) << 32 | max(row, column)) >> 24
            checksum += pair if column > row else -pair
        offset = column - row if column >= row else column - row + period
        if may_be_banded and not is_diagonal[offset]:  # looking first keeps most threads from writing
            is_diagonal[offset] = 1
    if not is_sorted:
        report[UNSORTED] = 1
    atomic_add(report, CHECKSUMS + first % CHECKSUM_PARTS, checksum)


@SetUpKernel
def list_diagonals(first: int, end: int, step: int, is_diagonal: Bytes, report: Words) -> None:
    for offset in range(first, end, step):
        if is_diagonal[offset]:
            if report[DIAGONALS] > MOST_DIAGONALS:
                return
            place = atomic_add(report, DIAGONALS, 1)
            if place >= MOST_DIAGONALS:
                return
            report[OFFSETS + place] = offset


@SetUpKernel
def find_difference(first: int, end: int, step: int, left: Indices, right: Indices, differs: Words) -> None:
    for k in range(first, end, step):
        if left[k] != right[k]:
            differs[0] = 1
            return
