"""CSR whose few long rows are cut into pieces, so that many threads share them and the other rows need not wait."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, NoReturn, Self

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words, atomic_add, atomic_max, signed
from itersolve.compiler.bindings import Component, Space, Untraced
from itersolve.compiler.matrix import RowWriter
from itersolve.compiler.primitives import Value, named
from itersolve.compiler.traced import Operand, Traced
from itersolve.sparse.formats.csr import whole_rows
from itersolve.sparse.formats.spans import SpanMatrix, Spans
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.scan import exclusive_scan
from itersolve.sparse.search import row_of
from itersolve.support.dtypes import INDEX, real_part

# Splitting costs a stage. It pays if the longest row has more entries than each of these:
LONG_ROW = 256
LONG_ROW_IN_MEANS = 16
LONG_ROW_SHARE = 1e-5  # of all the entries

# A row is then cut if it has more entries than both of these:
CUT_ROW = 32
CUT_ROW_IN_MEANS = 4
PIECE = 128  # the most entries in one

ROWS_CUT, ENTRIES_CUT, LONGEST_KEPT = range(3)


def has_long_rows(entries: int, longest: int, rows: int) -> bool:
    return longest > max(LONG_ROW, LONG_ROW_IN_MEANS * entries / max(rows, 1), LONG_ROW_SHARE * entries)


class _Cut(NamedTuple):
    """The part of a split that depends on the pattern alone."""

    short: Spans
    pieces: Spans
    join: Spans | _Cut  # row `i` has the range of its pieces
    space: Space  # of the pieces
    rows_cut: int


def _cut(whole: Spans) -> _Cut:
    queue, rows = whole.queue, whole.starts.size - 1
    ends, bounds = queue.empty(rows, INDEX), queue.zeros(rows + 1, INDEX)
    longest_kept, report = max(CUT_ROW, CUT_ROW_IN_MEANS * whole.entries // rows), queue.report(3)
    queue.run(count_pieces, rows, whole.starts, longest_kept, PIECE, ends, bounds, report)
    rows_cut, entries_cut, longest_kept = queue.read(report).tolist()
    count = exclusive_scan(queue, bounds).total
    firsts, lasts = queue.empty(count, INDEX), queue.empty(count, INDEX)
    queue.run(list_pieces, count, whole.starts, bounds, rows, PIECE, firsts, lasts)
    short = Spans(whole.starts, ends, queue, whole.entries - entries_cut, longest_kept)
    pieces = Spans(firsts, lasts, queue, entries_cut, min(PIECE, whole.longest), is_even=True)
    join = Spans(bounds, None, queue, count, -(-whole.longest // PIECE))
    return _Cut(short, pieces, _cut(join) if has_long_rows(count, join.longest, rows) else join, Space(count), rows_cut)


@dataclass(eq=False)
class _Split(Component):
    """`whole @ v` as `short @ v + join @ (pieces @ v)`, on traced values."""

    short: SpanMatrix
    pieces: SpanMatrix
    join: SpanMatrix | _Split

    @classmethod
    def of(cls, whole: SpanMatrix, cut: _Cut) -> Self:
        entries = whole.values, whole.indices
        short = SpanMatrix(whole.name, whole.rows, whole.columns, whole.dtype, cut.short, *entries)
        pieces = SpanMatrix(f"{whole.name}_pieces", cut.space, whole.columns, whole.dtype, cut.pieces, *entries)
        spans = cut.join if isinstance(cut.join, Spans) else cut.join.short
        join = SpanMatrix(f"{whole.name}_join", whole.rows, cut.space, real_part(whole.dtype), spans, None, None)
        return cls(short, pieces, join if isinstance(cut.join, Spans) else cls.of(join, cut.join))

    @property
    def nbytes(self) -> int:
        return self.short.nbytes + self.pieces.nbytes + self.join.nbytes

    def __matmul__(self, vector: Value) -> Value:
        return self.short @ vector + self.join @ named("pieces", self.pieces @ vector)

    def residual(self, b: Operand, x: Value) -> Value:
        """Each piece's sum crosses to the next stage as two numbers, so that it keeps its doubled precision."""
        rounded = named("pieces", -self.pieces.residual(0.0, x))
        excess = named("excess", self.pieces.residual(rounded, x))
        return self.join.residual(self.short.residual(b, x), rounded) + self.join @ excess


@dataclass(eq=False)
class SplitMatrix(StoredMatrix):
    """The entries stay in CSR's order."""

    split: _Split
    rows_cut: Untraced[int]

    @classmethod
    def suits(cls, matrix: SparseMatrix) -> bool:
        return has_long_rows(matrix.pattern.entries, matrix.pattern.longest_row, matrix.shape[0])

    @classmethod
    def of(cls, matrix: SparseMatrix, name: str, rows: Space, columns: Space) -> Self:
        spans = whole_rows(matrix.pattern)
        cut = matrix.pattern.derived(_Cut, lambda: _cut(spans))
        whole = SpanMatrix(name, rows, columns, matrix.dtype, spans, matrix.values, matrix.pattern.columns)
        return cls(name, rows, columns, matrix.dtype, matrix, _Split.of(whole, cut), cut.rows_cut)

    def __str__(self) -> str:
        cut = f"{self.rows_cut:,} long row{'s' * (self.rows_cut > 1)} in {self.split.pieces.shape[0]:,} pieces"
        size = f"{self.source.pattern.entries:,} entries, {self.nbytes:,} bytes"
        return f"{self.shape[0]:,} × {self.shape[1]:,} in CSR with {cut}, {size}"

    @property
    def nbytes(self) -> int:
        return self.split.nbytes

    @property
    def row_lengths(self) -> tuple[float, int]:
        return self.split.short.row_lengths

    def write_row(self, row: RowWriter) -> NoReturn:
        raise TypeError("only its parts have rows")

    def __matmul__(self, vector: Value) -> Value:
        return self.split @ vector if isinstance(vector, Traced) else super().__matmul__(vector)

    def residual(self, b: Operand, x: Value) -> Value:
        return self.split.residual(b, x) if isinstance(x, Traced) else super().residual(b, x)


@SetUpKernel
def count_pieces(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    longest_kept: int,
    piece: int,
    ends: Indices,
    pieces: Indices,
    report: Words,
) -> None:
    longest, rows_cut, entries_cut = 0, 0, 0
    for row in range(first, end, step):
        length = signed(starts[row + 1]) - signed(starts[row])
        if length > longest_kept:
            pieces[row] = (length + piece - 1) // piece
            rows_cut, entries_cut, length = rows_cut + 1, entries_cut + length, 0
        ends[row], longest = starts[row] + length, max(longest, length)
    if rows_cut:
        atomic_add(report, ROWS_CUT, rows_cut)
        atomic_add(report, ENTRIES_CUT, entries_cut)
    if longest > report[LONGEST_KEPT]:
        atomic_max(report, LONGEST_KEPT, longest)


@SetUpKernel
def list_pieces(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    bounds: Indices,
    rows: int,
    piece: int,
    firsts: Indices,
    lasts: Indices,
) -> None:
    row = 0
    for k in range(first, end, step):
        row = row_of(bounds, rows, k, row)
        start = signed(starts[row]) + piece * (k - signed(bounds[row]))
        firsts[k], lasts[k] = start, min(start + piece, signed(starts[row + 1]))
