"""Large, regular Matrix Market files, through SciPy's compiled parser.

That parser stops at whatever it does not know, and reads 1,5 as 1 and 1.5D+03 as 1.5. So it is given only lines that
have been checked. This module words no error: it declines, and the careful reader starts again.
"""

import io
import re
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

import numpy as np

from itersolve.io.limits import check_shape
from itersolve.io.market import dense_matrix
from itersolve.io.market_grammar import tally_lines
from itersolve.io.market_header import Header, read_header
from itersolve.io.text import read_blocks
from itersolve.io.triplets import assembled
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import coo_array, csr_array

FEWEST_ENTRIES = 5000  # fewer are read sooner than SciPy's parser is loaded and its threads are started
PIECE_BYTES = 2 << 20  # NumPy is slower on smaller pieces, and larger ones leave the cache
_LONGEST_LINE = 1 << 10
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?%%MatrixMarket[^\r\n]*+\r?\n(?:[ \t]*+(?:%[^\r\n]*+)?\r?\n)*+[ \t0-9]++\r?\n")


def read_regular_market(stream: IO[bytes]) -> "csr_array | HostArray | None":
    """What `read_market` would give, to the bit. With None, the stream is back at its start."""
    try:
        header = _read_header(stream)
        parsed = _parse(stream, header) if header and header.entries >= FEWEST_ENTRIES else None
    except (ValueError, OverflowError, MemoryError):  # SciPy reserves all the memory that a header claims
        header = parsed = None
    if header is None or parsed is None:
        stream.seek(0)
        return None
    check_shape(header.shape, header.entries)
    if isinstance(parsed, np.ndarray):
        return dense_matrix(parsed.ravel(), header)
    return assembled((parsed.row, parsed.col, parsed.data), header.shape, header.symmetry)


def _read_header(stream: IO[bytes]) -> Header | None:
    if (found := _HEADER.match(stream.read(PIECE_BYTES))) is None:
        return None
    stream.seek(found.end())
    blocks = read_blocks(io.BytesIO(found[0]))
    return read_header(next(blocks), blocks)[0]


def _parse(stream: IO[bytes], header: Header) -> "coo_array | HostArray | None":
    from scipy.io import mmread

    checked = _CheckedLines(stream, header)
    parsed = mmread(checked, spmatrix=False)
    values = parsed.data if header.sparse else parsed
    parts = values.view(np.float64)
    if not checked.complete or not np.isfinite(parts).all():
        return None
    if header.field.endswith("integer") and (values != np.rint(values)).any():
        return None
    if header.sparse:
        return None if header.symmetry == "skew-symmetric" and values[parsed.row == parsed.col].any() else parsed
    # SciPy adds an array's values to zeros, which loses the sign of -0.
    return parsed if np.count_nonzero(np.signbit(parts)) == checked.negative_values else None


class _CheckedLines:
    """A stream of the file's entries under a plain header. It ends early at the first piece that is not regular."""

    def __init__(self, stream: IO[bytes], header: Header) -> None:
        self.complete = False
        self.negative_values = 0
        self._pieces = self._checked_pieces(stream, header)

    def read(self, size: int = -1) -> bytes:
        """SciPy asks for 1 KiB at a time, and takes whatever it gets."""
        return next(self._pieces, b"")

    def _checked_pieces(self, stream: IO[bytes], header: Header) -> Iterator[bytes]:
        field = header.field if header.field in ("complex", "pattern") else "real"
        layout, sizes = (
            ("coordinate", (*header.shape, header.entries)) if header.sparse else ("array", (header.entries, 1))
        )
        yield f"%%MatrixMarket matrix {layout} {field} general\n{' '.join(map(str, sizes))}\n".encode()
        entries = 0
        while piece := stream.read(PIECE_BYTES):
            rest_of_line = stream.readline(_LONGEST_LINE)
            piece += rest_of_line if rest_of_line.endswith(b"\n") else rest_of_line + b"\n"
            tally = tally_lines(piece, header.index_fields, header.fields - header.index_fields)
            if tally is None or len(rest_of_line) == _LONGEST_LINE:
                return
            if tally.entries == 0 and len(piece) >= PIECE_BYTES:  # there is a limit on blank lines
                return
            entries += tally.entries
            if entries > header.entries:
                return
            self.negative_values += tally.negative_values
            yield piece
        self.complete = entries == header.entries
