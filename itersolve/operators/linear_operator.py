"""The matrix of a solve, with what is known about it."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.matrix import Matrix
from itersolve.gpu.arrays import DeviceArray
from itersolve.sparse.formats.diagonals import DiagonalMatrix, Layout
from itersolve.sparse.inputs import HostMatrix, is_hermitian
from itersolve.sparse.storage import stored_matrix


class LinearOperator:
    has_entries = has_diagonal = True
    _layout: Layout | None = None  # its own if it is stored by diagonals; until then, that of the matrix it replaces

    def __init__(self, matrix: HostMatrix, hermitian: bool | None = None, name: str = "A") -> None:
        self.matrix, self.name, self.rows = matrix, name, int(matrix.shape[0])
        self.shape: tuple[int, ...] = (self.rows,)  # of x
        self.dtype: np.dtype[Any] = matrix.dtype
        self._told_hermitian = hermitian
        self._stored: dict[np.dtype[Any], Matrix] = {}
        if hermitian is not None:
            self.hermitian = hermitian

    @cached_property
    def hermitian(self) -> bool:
        return is_hermitian(self.matrix)

    @cached_property
    def diagonal(self) -> NDArray[Any]:
        return np.array(self.matrix.diagonal())

    @property
    def has_positive_diagonal(self) -> bool:
        """Or may have, if it is not known."""
        return not self.has_diagonal or bool((self.diagonal.real > 0).all())

    @property
    def is_opaque(self) -> bool:
        return False

    @property
    def device_arrays(self) -> list[DeviceArray]:
        return []

    @property
    def values(self) -> NDArray[Any]:
        return self.matrix.reshape(-1) if isinstance(self.matrix, np.ndarray) else np.asarray(self.matrix.data)

    def with_matrix(self, matrix: HostMatrix) -> "LinearOperator":
        """Its successor, which keeps its format as far as it can."""
        new = LinearOperator(matrix, self._told_hermitian, self.name)
        new._layout = self._layout
        return new

    def without_table(self) -> "LinearOperator":
        """The same matrix, with room for every row to have values of its own."""
        assert self._layout is not None
        new = self.with_matrix(self.matrix)
        new._layout = self._layout._replace(table_rows=None)
        return new

    def forget(self) -> None:
        """Drops what was worked out from values that have since been changed in place."""
        vars(self).pop("diagonal", None)
        if self._told_hermitian is None:
            vars(self).pop("hermitian", None)
        self._stored = {dtype: matrix for dtype, matrix in self._stored.items() if dtype == self.dtype}

    def check_has_entries(self, needed_by: str, advice: str) -> None:
        if not self.has_entries:
            raise ValueError(f"{needed_by} needs the entries of {self.name}, which is an operator: {advice}")

    @property
    def sparse(self) -> Any:
        """As CSR. It may share the matrix's memory."""
        from scipy.sparse import csr_array

        return csr_array(self.matrix)

    def stored(self, dtype: np.dtype[Any]) -> Matrix:
        """The same object each time, so that a method and its preconditioner share one copy on the device."""
        if dtype not in self._stored:
            self._stored[dtype] = self._store(dtype)
        return self._stored[dtype]

    def _store(self, dtype: np.dtype[Any]) -> Matrix:
        matrix = stored_matrix(self.matrix, self.name, dtype, self._layout)
        self._layout = matrix.layout if isinstance(matrix, DiagonalMatrix) else None
        return matrix

    def inverse_diagonal(self, dtype: np.dtype[Any], needed_by: str | None) -> NDArray[Any]:
        """If nothing needs it in full, there is 1 in place of a zero."""
        if not self.has_diagonal:
            raise ValueError(f"{needed_by} needs the diagonal of {self.name}: give the Operator its diagonal=")
        with np.errstate(all="ignore"):
            inverse = in_precision(1 / self.diagonal.astype(np.result_type(self.diagonal, np.float64)), dtype)
        # A NaN can only have come from the device, and is left for the solve to report.
        rows = np.flatnonzero(~np.isfinite(inverse) & np.isfinite(self.diagonal))
        if rows.size and needed_by is not None:
            others = f" and {rows.size - 1:,} more" if rows.size > 1 else ""
            raise ValueError(
                f"{needed_by} divides by the diagonal of {self.name}, which is zero or too small to invert in row "
                f"{rows[0]}{others}. Reorder the rows, or leave out both method and M"
            )
        inverse[rows] = 1
        return inverse


def in_precision(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A copy in the precision of the type, and real if it can be."""
    return (
        array.astype(dtype) if np.iscomplexobj(array) and array.imag.any() else array.real.astype(np.finfo(dtype).dtype)
    )
