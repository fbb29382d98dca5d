"""Dense rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.matrix import Matrix, Part, Rows, RowWriter


class DenseMatrix(Matrix):
    def __init__(self, name: str, matrix: NDArray[Any]) -> None:
        """Holds a C-contiguous array that nothing else will change."""
        self.name, self.shape, self.dtype, self._matrix = name, matrix.shape, matrix.dtype, matrix
        self.values = matrix.reshape(-1)

    def __str__(self) -> str:
        return f"{self.shape[0]:,} × {self.shape[1]:,}, dense, {self.nbytes:,} bytes"

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    @property
    def row_lengths(self) -> tuple[float, int]:
        return self.shape[1], self.shape[1]

    def write_row(self, row: RowWriter) -> None:
        values, width = row.array("values", self.values), row.size("width", self.shape[1])
        row.add_entries("0", width, f"{values}[int64(i) * {width} + {{k}}]", "{k}")

    def parts(self, first: Rows, last: Rows) -> Iterator[Part]:
        yield Part.of(self.values, first * self.shape[1], last * self.shape[1], first < last)

    def multiply(self, vector: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._matrix @ vector)
