"""Scaling by the inverse of the diagonal."""

from dataclasses import dataclass, field, replace

from itersolve.compiler.constant import Constant
from itersolve.compiler.primitives import Value, named
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.support.dtypes import DType


@dataclass(eq=False)
class Scaling(SetUpPreconditioner):
    factors: Constant

    def __matmul__(self, vector: Value) -> Value:
        return named("scaled", self.factors.beside(vector) * vector)

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        return Scaling(adjoints.diagonal(self.factors))

    @property
    def diagonal(self) -> Constant:
        return self.factors


@dataclass(frozen=True)
class Jacobi(Preconditioner):
    """Divides by the diagonal, which must have no zeros. For a method that needs a definite one, by its size."""

    _forgives_zeros: bool = field(default=False, repr=False, kw_only=True)
    _absolute: bool = field(default=False, repr=False, kw_only=True)

    _takes_any_values = True

    def _set_up(self, A: LinearOperator, dtype: DType) -> Scaling:
        needed_by = None if self._forgives_zeros else "Jacobi"
        return Scaling(A.inverse_diagonal(dtype, needed_by, absolute=self._absolute, checks=A.is_checked))

    def _as_definite(self, A: LinearOperator) -> Preconditioner:
        return replace(self, _absolute=True)

    def _why_not_refreshed_in_a_graph(self, old: SetUpPreconditioner, A: LinearOperator) -> str | None:
        return None
