"""CSR whose few long rows are cut into pieces, so that many threads share them and the other rows need not wait."""

from typing import Any

import numpy as np

from itersolve.compiler.nodes import real_part
from itersolve.compiler.primitives import Value, named
from itersolve.compiler.traced import Traced
from itersolve.sparse.formats.csr import CsrMatrix
from itersolve.sparse.formats.spans import Entries, Spans

# Splitting costs a stage. It pays if the longest row has more entries than each of these:
LONG_ROW = 256
LONG_ROW_IN_MEANS = 16
LONG_ROW_SHARE = 1e-5  # of all the entries
# A row is then cut if it has more entries than both of these:
CUT_ROW = 32
CUT_ROW_IN_MEANS = 4
PIECE = 128  # the most entries in one


def has_long_rows(mean: float, longest: int, rows: int) -> bool:
    return longest > max(LONG_ROW, LONG_ROW_IN_MEANS * mean, LONG_ROW_SHARE * mean * rows)


class _Split:
    """`whole @ v` as `short @ v + join @ (pieces @ v)`, on traced values."""

    def __init__(self, whole: Spans) -> None:
        starts, ends = whole.starts.astype(np.int64), whole.ends.astype(np.int64)
        is_cut = ends - starts > max(CUT_ROW, CUT_ROW_IN_MEANS * whole.row_lengths[0])
        cut = np.flatnonzero(is_cut)
        counts = -(-(ends[cut] - starts[cut]) // PIECE)
        owners, bounds = np.repeat(cut, counts), np.zeros(len(starts) + 1, np.int64)
        bounds[cut + 1] = counts
        np.cumsum(bounds, out=bounds)  # row i has the pieces from bounds[i] up to bounds[i + 1]
        firsts = starts[owners] + PIECE * (np.arange(len(owners)) - bounds[owners])
        lasts = np.minimum(firsts + PIECE, ends[owners])

        name, width, dtype, self.rows_cut = whole.name, whole.shape[1], whole.dtype, len(cut)
        self.short = Spans(name, width, dtype, starts, np.where(is_cut, starts, ends), whole.entries)
        self.pieces = Spans(f"{name}_pieces", width, dtype, firsts, lasts, whole.entries)
        join = Spans(f"{name}_join", len(owners), real_part(dtype), bounds[:-1], bounds[1:], None)
        self.join: Spans | _Split = _Split(join) if has_long_rows(*join.row_lengths, len(starts)) else join

    @property
    def nbytes(self) -> int:
        return self.short.nbytes + self.pieces.nbytes + self.join.nbytes

    def __matmul__(self, vector: Value) -> Value:
        return self.short @ vector + self.join @ named("pieces", self.pieces @ vector)

    def residual(self, b: Value, x: Value) -> Value:
        """Each piece's sum crosses to the next stage as two numbers, so that it keeps its doubled precision."""
        rounded = named("pieces", -self.pieces.residual(0.0, x))
        excess = named("excess", self.pieces.residual(rounded, x))
        return self.join.residual(self.short.residual(b, x), rounded) + self.join @ excess


class SplitMatrix(CsrMatrix):
    """The entries stay in CSR's order, so new values go in as usual. A sweep, which has no stage to spare, takes the
    rows whole."""

    def __init__(self, name: str, matrix: Any) -> None:
        super().__init__(name, matrix)
        entries = Entries(self.values, self._columns)
        self._split = _Split(Spans(name, self.shape[1], self.dtype, self._starts[:-1], self._starts[1:], entries))

    @property
    def _format(self) -> str:
        rows, pieces = self._split.rows_cut, self._split.pieces.shape[0]
        return f"CSR with {rows:,} long row{'s' * (rows > 1)} in {pieces:,} pieces"

    @property
    def nbytes(self) -> int:
        return self._split.nbytes

    def __matmul__(self, vector: Value) -> Value:
        return self._split @ vector if isinstance(vector, Traced) else self.multiply(vector)

    def residual(self, b: Value, x: Value) -> Value:
        return self._split.residual(b, x) if isinstance(x, Traced) else super().residual(b, x)
