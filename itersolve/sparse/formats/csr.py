"""Compressed sparse rows."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.matrix import Matrix, Part, Rows, RowWriter
from itersolve.sparse.limits import check_entries


class CsrMatrix(Matrix):
    def __init__(self, name: str, matrix: Any) -> None:
        """Holds a canonical SciPy CSR array that nothing else will change."""
        check_entries(matrix.nnz, name)  # a grown pattern or a preconditioner may have more than any input
        self.name, self.shape, self.dtype, self._matrix = name, matrix.shape, matrix.dtype, matrix
        self.values: NDArray[Any] = matrix.data
        self._starts, self._columns = _unsigned(matrix.indptr), _unsigned(matrix.indices)

    def __str__(self) -> str:
        size = f"{self._matrix.nnz:,} entries, {self.nbytes:,} bytes"
        return f"{self.shape[0]:,} × {self.shape[1]:,} in {self._format}, {size}"

    @property
    def _format(self) -> str:
        return "CSR"

    @property
    def nbytes(self) -> int:
        return int(self._starts.nbytes + self._columns.nbytes + self._matrix.data.nbytes)

    @cached_property
    def row_lengths(self) -> tuple[float, int]:
        return self._matrix.nnz / max(self.shape[0], 1), int(np.diff(self._starts).max(initial=0))

    def write_row(self, row: RowWriter) -> None:
        starts, columns = row.array("starts", self._starts), row.array("columns", self._columns)
        values = row.array("values", self.values)
        row.add_entries(f"{starts}[i]", f"{starts}[i + 1]", f"{values}[{{k}}]", f"{columns}[{{k}}]")

    def parts(self, first: Rows, last: Rows) -> Iterator[Part]:
        yield Part.of(self._starts, first, last + 1, first < last)
        lo, hi = self._starts.take(first, mode="clip"), self._starts.take(last, mode="clip")
        for array in (self._columns, self.values):
            yield Part.of(array, lo, hi, first < last)

    def multiply(self, vector: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._matrix @ vector)


def _unsigned(indices: NDArray[Any]) -> NDArray[np.uint32]:
    return indices.view(np.uint32) if indices.dtype == np.int32 else indices.astype(np.uint32)
