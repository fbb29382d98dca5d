"""Scaling by the inverse of the diagonal."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from itersolve.compiler.primitives import named
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.preconditioner import Preconditioner, Scaling, SetUpPreconditioner


@dataclass(frozen=True)
class Jacobi(Preconditioner):
    """Divides by the diagonal, which must have no zeros. For a method that needs a definite one, by its size."""

    _forgives_zeros: bool = field(default=False, repr=False, kw_only=True)
    _absolute: bool = field(default=False, repr=False, kw_only=True)

    def _set_up(self, A: LinearOperator, dtype: np.dtype[Any]) -> SetUpPreconditioner:
        inverse = A.inverse_diagonal(dtype, needed_by=None if self._forgives_zeros else "Jacobi")
        # It is complex whenever the matrix is, so that new values always fit.
        inverse = abs(inverse) if self._absolute else inverse.astype(dtype if A.dtype.kind == "c" else inverse.dtype)
        return SetUpPreconditioner(
            lambda r: named("scaled", inverse * r), scaling=Scaling(inverse, self._absolute, self._forgives_zeros)
        )

    def _as_definite(self, A: LinearOperator) -> Preconditioner:
        return replace(self, _absolute=True)
