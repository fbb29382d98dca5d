"""Diagonals, in full or as a table of distinct rows. They share their source, so a switch compiles nothing."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.matrix import TILE, Matrix, Part, Rows, RowWriter, Tiles
from itersolve.sparse.bands import Bands
from itersolve.sparse.distinct_rows import distinct_rows

MOST_UNROLLED = 16  # diagonals that get a line each; more would take Numba too long
ROWS_A_DISTINCT_ROW = 4  # the least for which a table pays


class Layout(NamedTuple):
    """What a matrix hands on to its next values."""

    bands: Bands
    table_rows: int | None  # that there is room for. None once the diagonals are stored in full, which is for good


class DiagonalMatrix(Matrix):
    """Entry `k` of row `i` is in tile `place // TILE`, at `[k, place % TILE]`. The place is `codes[i]`, or else `i`."""

    def __init__(self, name: str, matrix: Any, layout: Layout) -> None:
        """Holds a SciPy CSR array that lies on the layout's bands. A table gets at least the layout's room."""
        self.name, self.shape, self.dtype, self._matrix = name, matrix.shape, matrix.dtype, matrix
        self.bands, n = layout.bands, matrix.shape[0]
        self.width, found = len(self.bands.offsets), None
        if layout.table_rows is not None:
            found = distinct_rows(self.bands.dense_rows(matrix.data), n, n // ROWS_A_DISTINCT_ROW)
        self.is_table = found is not None
        if found is None:
            self.codes = np.zeros(1, np.uint8)  # never read
            self.values = self._tiled(self.bands.dense_rows(matrix.data), n)
        else:
            table, self.codes = found
            self.values = self._tiled(iter([(slice(0, len(table)), table)]), max(len(table), layout.table_rows or 0))

    def _tiled(self, chunks: Iterator[tuple[slice, NDArray[Any]]], room: int) -> NDArray[Any]:
        tiles = np.zeros((-(-room // TILE), self.width, TILE), self.dtype)
        for rows, chunk in chunks:
            first, (whole, rest) = rows.start // TILE, divmod(len(chunk), TILE)
            tiles[first : first + whole] = chunk[: whole * TILE].reshape(whole, TILE, self.width).transpose(0, 2, 1)
            if rest:
                tiles[first + whole, :, :rest] = chunk[-rest:].T
        return tiles.reshape(-1)

    @property
    def layout(self) -> Layout:
        return Layout(self.bands, len(self.values) // self.width if self.is_table else None)

    @property
    def tiles(self) -> Tiles:
        return Tiles(self.values, self.codes, self.bands.offsets, self.is_table)

    def entries(self) -> NDArray[Any]:
        """The values in CSR's order."""
        return self.bands.entries_of(self.values, self.codes if self.is_table else np.arange(self.shape[0]))

    def __str__(self) -> str:
        diagonals = f"{self.width} diagonal{'s' * (self.width > 1)}"
        if self.is_table:
            count = int(self.codes.max()) + 1
            diagonals = f"a table of {count} distinct row{'s' * (count > 1)} on {diagonals}"
        return f"{self.shape[0]:,} × {self.shape[1]:,} as {diagonals}, {self.nbytes:,} bytes"

    @property
    def _is_unrolled(self) -> bool:
        return self.width <= MOST_UNROLLED

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.codes.nbytes * self.is_table + self.bands.offsets.nbytes

    @property
    def row_lengths(self) -> tuple[float, int]:
        """Tiles suit one thread a row, so a row is shared only where threads would be idle."""
        return 1, 1 if self._is_unrolled else self.width

    def write_row(self, row: RowWriter) -> None:
        values, codes = row.array("values", self.values), row.array("codes", self.codes)
        coded, n = row.size("coded", int(self.is_table)), row.size("rows", self.shape[0])
        width = str(self.width) if self._is_unrolled else row.size("width", self.width)
        place = row.local("place", f"uint32({codes}[i]) if {coded} else uint32(i)")
        shift = TILE.bit_length() - 1
        base = row.local("base", f"int64({place} >> {shift}) * {TILE} * {width} + int64({place} & {TILE - 1})")

        def column(offset: str) -> str:
            # Unsigned, the second is the smaller just when the first is past the end.
            return f"min(uint32(i + {offset}), uint32(i + {offset} - {n}))"

        if self._is_unrolled:
            columns = [column(row.size("offset", offset)) if offset else "i" for offset in self.bands.offsets.tolist()]
            row.add_terms([(f"{values}[{base} + {TILE * k}]", at) for k, at in enumerate(columns)])
        else:
            offsets = row.array("offsets", self.bands.offsets)
            row.add_entries("0", width, f"{values}[{base} + {TILE} * int64({{k}})]", column(f"{offsets}[{{k}}]"))

    def parts(self, first: Rows, last: Rows) -> Iterator[Part]:
        nothing, tile = np.zeros_like(first), TILE * self.width
        if self.is_table:
            yield Part.of(self.values, nothing, nothing + len(self.values), first < last)
        else:
            yield Part.of(self.values, first // TILE * tile, -(-last // TILE) * tile, first < last)
        yield Part.of(self.codes, first, last, (first < last) & self.is_table)
        if not self._is_unrolled:
            yield Part.of(self.bands.offsets, nothing, nothing + self.width, first < last)

    def multiply(self, vector: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._matrix @ vector)
