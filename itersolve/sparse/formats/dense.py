"""Dense rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from itersolve.compiler.bindings import Size, Space
from itersolve.compiler.matrix import Part, Rows, RowWriter
from itersolve.gpu.memory import Array
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.sparse.matrix import SparseMatrix


@dataclass(eq=False)
class DenseMatrix(StoredMatrix):
    values: Array
    width: Size

    @classmethod
    def suits(cls, matrix: SparseMatrix) -> bool:
        return matrix.pattern.is_dense

    @classmethod
    def of(cls, matrix: SparseMatrix, name: str, rows: Space, columns: Space) -> Self:
        return cls(name, rows, columns, matrix.dtype, matrix, matrix.values, Size(columns.size))

    def __str__(self) -> str:
        return f"{self.shape[0]:,} × {self.shape[1]:,}, dense, {self.nbytes:,} bytes"

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    @property
    def row_lengths(self) -> tuple[float, int]:
        return self.shape[1], self.shape[1]

    @property
    def dense(self) -> Array:
        return self.values

    def write_row(self, row: RowWriter) -> None:
        values, width = row.array("values", self.values), row.size("width", self.width)
        row.add_entries("0", width, f"{values}[int64(i) * {width} + {{k}}]", "{k}")

    def parts(self, bounds: Rows) -> Iterator[Part]:
        yield Part.of(self.values, bounds, bounds[:-1] * self.shape[1], bounds[1:] * self.shape[1])
