"""The Chebyshev iteration."""

from dataclasses import dataclass

import numpy as np

from itersolve.compiler.primitives import Value, norm
from itersolve.methods.method import Method, MethodState
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Projection
from itersolve.preconditioners.chebyshev import next_weights
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.preconditioners.spectrum import check_bounds, extreme_eigenvalues
from itersolve.support.dtypes import DType


@dataclass(frozen=True)
class Chebyshev(Method):
    """For matrices whose eigenvalues are real and positive: one kernel per step.

    `bounds` holds the smallest and largest eigenvalue of `M A`. For a Hermitian matrix they can be left out, and are
    then estimated.
    """

    bounds: tuple[float, float] | None = None

    _needs_definite_preconditioner = True

    def __post_init__(self) -> None:
        check_bounds(self.bounds)

    @property
    def _looks_at_values(self) -> bool:
        return self.bounds is None

    def _constants(
        self, A: LinearOperator, M: SetUpPreconditioner, projection: Projection | None, dtype: DType
    ) -> dict[str, object]:
        matrix = None if self.bounds is not None else A.entries("estimating Chebyshev's bounds", "give bounds=")
        if matrix is not None and matrix.first_non_finite is not None:
            return _interval(1.0, 1.0)  # the values came from the device, and the first check reports them
        if self.bounds is None and not A.hermitian:
            raise ValueError(
                "Chebyshev can estimate eigenvalues only for a Hermitian matrix, and A is not. "
                'Pass method=Chebyshev(bounds=(smallest, largest)), or use method="auto"'
            )
        low, high = extreme_eigenvalues(A, M, projection, dtype) if self.bounds is None else self.bounds
        if not low > 0:
            raise ValueError(
                f"Chebyshev needs a positive definite matrix, and M A has an eigenvalue near {low:.3g}. "
                'Use method="auto"'
            )
        return _interval(float(low), float(high))

    def start(self, s: MethodState) -> None:
        s.weight = s._first_weight
        s.d = s.weight * (s.M @ s.r)

    def step(self, s: MethodState) -> Value:
        s.x, s.r = s.x + s.d, s.r - s.A @ s.d
        s.weight, momentum = next_weights(s.weight, s.centre, s.half_width)
        s.d = momentum * s.d + (2 * s.weight) * (s.M @ s.r)
        return norm(s.r)


def _interval(low: float, high: float) -> dict[str, object]:
    centre = (high + low) / 2
    return {"centre": np.array(centre), "half_width": np.array((high - low) / 2), "_first_weight": np.array(1 / centre)}
