"""A matrix or an operator of the user's that approximates the inverse."""

from typing import Any

import numpy as np

from itersolve.operators.function import as_linear_operator
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner


class GivenMatrix(Preconditioner):
    _name: str = "matrix"

    def __init__(self, matrix: Any) -> None:
        self._M = as_linear_operator(matrix, "M")
        self._name = "matrix" if self._M.has_entries else "operator"

    def _set_up(self, A: LinearOperator, dtype: np.dtype[Any]) -> SetUpPreconditioner:
        matrix = self._M.stored(dtype)
        return SetUpPreconditioner(lambda r: matrix @ r, str(matrix))

    def _dtypes(self) -> tuple[np.dtype[Any], ...]:
        return (self._M.dtype,)

    def _operators(self) -> list[LinearOperator]:
        return [self._M]

    def _check(self, A: LinearOperator) -> None:
        if self._M.rows != A.rows:
            raise ValueError(f"M has shape {(self._M.rows,) * 2}, but A has shape {(A.rows,) * 2}")

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        if not self._M.has_entries:
            return self
        # A computed inverse is symmetric only to its condition number times eps, so the test is a loose one.
        M = self._M.matrix
        if A.rows and abs(M - M.conj().T).max() > np.sqrt(np.finfo(M.dtype).eps) * abs(M).max():
            return "the matrix M is not Hermitian"
        return self if self._M.has_positive_diagonal else "the diagonal of the matrix M is not positive"
