"""`Aᴴ` as a linear operator: a matrix's is stored explicitly, and an `Operator` must bring its own."""

from __future__ import annotations

from functools import cached_property

from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.operators.matrix_free import MatrixFreeOperator
from itersolve.sparse.adjoint import adjoint
from itersolve.sparse.matrix import SparseMatrix


class NoAdjoint(ValueError):
    pass


class AdjointMatrix(MatrixOperator):
    """Its entries are gathered when they are first needed."""

    def __init__(self, forward: MatrixOperator, old: LinearOperator | None) -> None:
        """It keeps the format of the old one, if that is the adjoint of a matrix on the same pattern."""
        given = forward.name, forward.shape, forward.dtype, forward.space, forward.queue, forward.told_hermitian
        LinearOperator.__init__(self, *given)
        self.forward, self.is_checked, self._predecessors = forward, forward.is_checked, {}
        if isinstance(old, AdjointMatrix) and old.forward.matrix.pattern is forward.matrix.pattern:
            self._keep_formats_of(old)

    @cached_property
    def matrix(self) -> SparseMatrix:  # type: ignore[override]
        return adjoint(self.forward.matrix)

    @cached_property
    def hermitian(self) -> bool:  # type: ignore[override]
        return self.forward.hermitian


def adjoint_operator(A: LinearOperator, old: LinearOperator | None = None) -> LinearOperator:
    """`old` is the adjoint of the operator that `A` has replaced."""
    if isinstance(A, AdjointMatrix):
        return A.forward
    if isinstance(A, MatrixOperator):
        return AdjointMatrix(A, old)
    assert isinstance(A, MatrixFreeOperator)
    if A.hermitian:
        return A
    if (operator := A.operator._adjoint) is None:
        raise NoAdjoint(
            f"a transposed solve needs the adjoint of {A.name}, which is an operator without one: give the Operator "
            "its adjoint=, or a LinearOperator its rmatvec, or say hermitian=True if it is"
        )
    return MatrixFreeOperator(operator, A.told_hermitian, A.name, A.space, A.queue)
