"""The Jacobi iteration."""

from dataclasses import dataclass

import numpy as np

from itersolve import preconditioners
from itersolve.compiler.primitives import Value, norm
from itersolve.methods.method import Method, MethodState
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Projection
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.support.checks import check_real
from itersolve.support.dtypes import DType


@dataclass(frozen=True)
class Jacobi(Method):
    """`x += omega D⁻¹ (b − A x)`, for diagonally dominant matrices. A preconditioner takes the place of `D⁻¹`."""

    omega: float = 1.0

    def __post_init__(self) -> None:
        check_real("omega", self.omega, above=0)

    def _own_preconditioner(self, given: Preconditioner | None) -> Preconditioner:
        return preconditioners.Jacobi() if given is None else given

    def _constants(
        self, A: LinearOperator, M: SetUpPreconditioner, projection: Projection | None, dtype: DType
    ) -> dict[str, object]:
        return {"_omega": np.array(float(self.omega))}  # an array is an argument, so another value compiles nothing

    def start(self, s: MethodState) -> None:
        s.omega = s._omega
        s.z = s.omega * (s.M @ s.r)

    def step(self, s: MethodState) -> Value:
        s.x, s.r = s.x + s.z, s.r - s.A @ s.z
        s.z = s.omega * (s.M @ s.r)
        return norm(s.r)
