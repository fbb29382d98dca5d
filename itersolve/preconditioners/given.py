"""A matrix or an operator of the user's that approximates the inverse."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from itersolve.compiler.bindings import Untraced
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value
from itersolve.operators.adjoint import NoAdjoint
from itersolve.operators.function import Operator
from itersolve.operators.given import Given, as_given_operator, linear_operator, rows_of
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.operators.matrix_free import MatrixFreeOperator
from itersolve.operators.probing import Probe, probe
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.sparse.diagonal import sign_of_diagonal
from itersolve.sparse.symmetry import is_roughly_hermitian
from itersolve.support.dtypes import DType

_MOST_ASYMMETRY = 1e-5  # above the rounding of single precision, and below what an incomplete LU has


class GivenMatrix(Preconditioner):
    _name: str = "matrix"
    _M: LinearOperator
    _is_negated = False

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

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        matrix = self._M.stored(dtype)
        return _GivenProduct(matrix, self._is_negated, self._M, str(matrix))

    def _why_not_refreshed_in_a_graph(self, old: SetUpPreconditioner, A: LinearOperator) -> str | None:
        return None  # it does not depend on A

    def _dtypes(self) -> tuple[DType, ...]:
        return (self._M.dtype,)

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        """That of a negative definite matrix is negative too."""
        may_be_negative = not (A.has_diagonal and A.has_positive_diagonal)
        if self._is_hermitian_matrix is False:
            return "the matrix M is not Hermitian"
        if may_be_negative and self._negated is not None:
            return self._negated
        if isinstance(self._M, MatrixOperator) and not self._M.has_positive_diagonal:
            return "the diagonal of the matrix M is not positive"
        return self

    @property
    def _proves_not_hermitian(self) -> bool:
        return self._probe is not None and self._probe.asymmetry > _MOST_ASYMMETRY

    @cached_property
    def _is_hermitian_matrix(self) -> bool | None:
        if not isinstance(self._M, MatrixOperator):
            return None
        # A computed inverse is symmetric only to its condition number times eps, so the test is a loose one.
        return is_roughly_hermitian(self._M.matrix, float(np.sqrt(np.finfo(self._M.dtype).eps)))

    @cached_property
    def _probe(self) -> Probe | None:
        """A matvec takes arrays of the library of `b`. That is not known yet, but on the CPU it is mostly NumPy."""
        if isinstance(self._M, MatrixFreeOperator) and self._M.is_opaque:
            if self._M.operator._library is not None:
                return probe(self._M.operator)
            if self._M.queue.gpu is None:
                with suppress(TypeError, AttributeError):
                    return probe(self._M.operator)
        return None

    @cached_property
    def _negated(self) -> Preconditioner | None:
        if isinstance(self._M, MatrixOperator):
            is_negative = not self._M.has_positive_diagonal and sign_of_diagonal(self._M.matrix) < 0
        else:
            is_negative = self._probe is not None and self._probe.is_negative
        (negated := copy.copy(self))._is_negated = True
        return negated if is_negative else None


@dataclass(eq=False)
class _GivenProduct(SetUpPreconditioner):
    matrix: Matrix
    is_negated: bool
    operator: Untraced[LinearOperator]
    description: Untraced[str] = ""

    def __matmul__(self, vector: Value) -> Value:
        return -(self.matrix @ vector) if self.is_negated else self.matrix @ vector

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        if self.operator.has_entries:
            return replace(self, matrix=adjoints.matrix(self.matrix))
        try:
            return replace(self, matrix=adjoints.operator(self.operator).stored(adjoints.dtype))
        except NoAdjoint:
            if not adjoints.forward.hermitian:
                raise
            return replace(self)  # A differs from its adjoint only by rounding, so what suits one suits the other
