"""Diagonals, in full or as a table of distinct rows. They share their source, so a switch compiles nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from itersolve.compiler.bindings import Size, Space, Untraced
from itersolve.compiler.matrix import TILE, Part, Rows, RowWriter, Tiles
from itersolve.gpu.memory import Array
from itersolve.sparse.distinct_rows import distinct_rows
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.sparse.matrix import SparseMatrix, converted
from itersolve.sparse.tiles import full_tiles, left_to_right
from itersolve.support.dtypes import BYTE, INDEX, DType

MOST_UNROLLED = 16  # diagonals that get a line each; more would take Numba too long
ROWS_PER_DISTINCT_ROW = 4  # the least for which a table pays
RESIDENT_BYTES = 1 << 20  # diagonals so small stay in a GPU's shared memory, where a table gains next to nothing


@dataclass(eq=False)
class DiagonalMatrix(StoredMatrix):
    """Entry `k` of row `i` is in tile `place // TILE`, at `[k, place % TILE]`. The place is `codes[i]`, or else `i`."""

    values: Array
    codes: Array
    is_coded: Size
    offsets: Array
    width: Size
    length: Size
    unrolled: tuple[Size | None, ...]  # the offsets, if they are few. None is the main diagonal
    distinct: Untraced[int]  # rows in the table

    @classmethod
    def suits(cls, matrix: SparseMatrix) -> bool:
        """If they take fewer bytes than CSR."""
        pattern, rows, size = matrix.pattern, matrix.shape[0], matrix.dtype.itemsize
        in_csr = 4 * (rows + 1) + (4 + size) * pattern.entries
        return pattern.offsets is not None and len(pattern.offsets) * rows * size < in_csr

    @classmethod
    def of(cls, matrix: SparseMatrix, name: str, rows: Space, columns: Space) -> Self:
        assert matrix.pattern.offsets is not None
        offsets = left_to_right(matrix.pattern.offsets, rows.size)
        unrolled = tuple(Size(offset) or None for offset in offsets) if len(offsets) <= MOST_UNROLLED else ()
        stored = matrix.queue.take(np.array(offsets, INDEX), INDEX, borrow=True)
        values, codes, distinct = _table(matrix, stored) or _in_full(matrix, stored)
        layout = stored, Size(len(offsets)), Size(rows.size), unrolled
        return cls(name, rows, columns, matrix.dtype, matrix, values, codes, Size(distinct > 0), *layout, distinct)

    def with_values(self, matrix: SparseMatrix) -> Self:
        """Once values have not fitted a table, later ones are not tried."""
        if self.is_coded:
            values, codes, distinct = _table(matrix, self.offsets) or _in_full(matrix, self.offsets)
            return replace(
                self, source=matrix, values=values, codes=codes, is_coded=Size(distinct > 0), distinct=distinct
            )
        return replace(self, source=matrix, values=full_tiles(matrix, self.offsets))

    def rounded(self, dtype: DType) -> Self:
        """It gets its own codes, since an update may replace this matrix and keep the copy."""
        queue = self.source.queue
        codes = queue.take(self.codes, BYTE) if self.is_coded else queue.empty(0, BYTE)
        return replace(self, dtype=dtype, values=converted(queue, self.values, dtype), codes=codes)

    @property
    def tiles(self) -> Tiles:
        return Tiles(self.values, self.codes, self.offsets, self.is_coded, self.width)

    def __str__(self) -> str:
        diagonals = f"{self.width} diagonal{'s' * (self.width > 1)}"
        if self.is_coded:
            diagonals = f"a table of {self.distinct} distinct row{'s' * (self.distinct > 1)} on {diagonals}"
        return f"{self.shape[0]:,} × {self.shape[1]:,} as {diagonals}, {self.nbytes:,} bytes"

    @property
    def _values_in_use(self) -> int:
        return -(-(self.distinct or self.length) // TILE) * TILE * self.width

    @property
    def nbytes(self) -> int:
        return self._values_in_use * self.dtype.itemsize + self.codes.nbytes + self.offsets.nbytes

    @property
    def row_lengths(self) -> tuple[float, int]:
        """Tiles suit one thread per row, so a row is shared only where threads would be idle."""
        return 1, 1 if self.unrolled else int(self.width)

    @property
    def structure(self) -> int:
        return self._values_in_use

    def write_row(self, row: RowWriter) -> None:
        values, codes = row.array("values", self.values), row.array("codes", self.codes)
        coded, n = row.size("coded", self.is_coded), row.size("rows", self.length)
        width = str(len(self.unrolled)) if self.unrolled else row.size("width", self.width)
        place = row.local("place", f"uint32({codes}[i]) if {coded} else uint32(i)")
        shift = TILE.bit_length() - 1
        base = row.local("base", f"int64({place} >> {shift}) * {TILE} * {width} + int64({place} & {TILE - 1})")

        def column(offset: str) -> str:
            # Unsigned, the second is the smaller just when the first is past the end.
            return f"min(uint32(i + {offset}), uint32(i + {offset} - {n}))"

        if self.unrolled:
            columns = ["i" if offset is None else column(row.size("offset", offset)) for offset in self.unrolled]
            row.add_terms([(f"{values}[{base} + {TILE * k}]", at) for k, at in enumerate(columns)])
        else:
            offsets = row.array("offsets", self.offsets)
            row.add_entries("0", width, f"{values}[{base} + {TILE} * int64({{k}})]", column(f"{offsets}[{{k}}]"))

    def parts(self, bounds: Rows) -> Iterator[Part]:
        first, last, tile = bounds[:-1], bounds[1:], TILE * self.width
        if self.is_coded:
            yield Part.of(self.values, bounds, 0, self._values_in_use)
            yield Part.of(self.codes, bounds, first, last)
        else:
            yield Part.of(self.values, bounds, first // TILE * tile, -(-last // TILE) * tile)
        if not self.unrolled:
            yield Part.of(self.offsets, bounds, 0, int(self.width))


def _table(matrix: SparseMatrix, offsets: Array) -> tuple[Array, Array, int] | None:
    rows = matrix.shape[0]
    is_small = matrix.queue.gpu is not None and rows * offsets.size * matrix.dtype.itemsize <= RESIDENT_BYTES
    if matrix.systems > 1 or not matrix.queue.can_wait or (is_small and matrix.is_used_once):
        return None
    return distinct_rows(matrix, offsets, rows // ROWS_PER_DISTINCT_ROW)


def _in_full(matrix: SparseMatrix, offsets: Array) -> tuple[Array, Array, int]:
    return full_tiles(matrix, offsets), matrix.queue.empty(0, BYTE), 0
