"""A matrix or an operator of the user's that approximates the inverse."""

import copy
from functools import cached_property

import numpy as np

from itersolve.operators.function import Operator
from itersolve.operators.given import Given, as_given_operator, linear_operator, rows_of
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.preconditioners.preconditioner import Preconditioner, Product
from itersolve.sparse.symmetry import is_roughly_hermitian
from itersolve.support.dtypes import DType


class GivenMatrix(Preconditioner):
    _name: str = "matrix"
    _M: LinearOperator

    def __init__(self, matrix: object) -> None:
        self._given = [as_given_operator(matrix, "M")]
        self._name = "operator" if isinstance(self._given[0], Operator) else "matrix"

    def _operators(self) -> list[Given]:
        return self._given

    def _placed_beside(self, A: LinearOperator) -> Preconditioner:
        if (rows := rows_of(self._given[0])) != A.rows:
            raise ValueError(f"M has shape {(rows, rows)}, but A has shape {(A.rows,) * 2}")
        placed = copy.copy(self)
        placed._M, placed._given = linear_operator(self._given[0], "M", A.space, A.queue), []
        return placed

    def _set_up(self, A: LinearOperator, dtype: DType) -> Product:
        matrix = self._M.stored(dtype)
        return Product(matrix, str(matrix))

    def _dtypes(self) -> tuple[DType, ...]:
        return (self._M.dtype,)

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        return self._why_not_definite or self

    @cached_property
    def _why_not_definite(self) -> str | None:
        if not isinstance(self._M, MatrixOperator):
            return None
        # A computed inverse is symmetric only to its condition number times eps, so the test is a loose one.
        if not is_roughly_hermitian(self._M.matrix, float(np.sqrt(np.finfo(self._M.dtype).eps))):
            return "the matrix M is not Hermitian"
        return None if self._M.has_positive_diagonal else "the diagonal of the matrix M is not positive"
