"""A fixed number of Chebyshev steps on the diagonally scaled matrix. Multigrid smooths with the same."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value, named
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.preconditioners.spectrum import check_bounds, radius_bound
from itersolve.support.checks import check_integer

HIGHEST_DEGREE = 64


def next_weights(weight: Value, centre: Value, half_width: Value) -> tuple[Value, Value]:
    """The next weight and momentum of `step = momentum * step + 2 * weight * M r`. The first weight is 1/centre."""
    # Each operation has `weight` in it. NumPy would turn `2 * centre` into a number, which is compiled in.
    following = 1 / (centre + (centre - half_width * (half_width * weight)))
    return following, (half_width * following) * (half_width * weight)


class Polynomial:
    """Damps the error best where the eigenvalues of `scaling * A` lie between `low` and `high`."""

    def __init__(self, A: Matrix, scaling: NDArray[Any], low: float, high: float, degree: int) -> None:
        centre, half_width = (high + low) / 2, (high - low) / 2
        self._A, self._scaling = A, scaling / centre
        weight, self._steps = 1 / centre, []
        for _ in range(degree - 1):
            weight, momentum = next_weights(weight, centre, half_width)
            self._steps.append((np.array(momentum), np.array(2 * weight * centre)))

    def improve(self, b: Value, x: Value | None = None) -> Value:
        """A better solution of `A x = b`; None stands for zero."""
        step = named("step", self._scaling * (b if x is None else b - self._A @ x))
        x = step if x is None else named("smoothed", x + step)
        for momentum, weight in self._steps:
            step = named("step", momentum * step + weight * (self._scaling * (b - self._A @ x)))
            x = named("smoothed", x + step)
        return x


@dataclass(frozen=True)
class Chebyshev(Preconditioner):
    """A polynomial in `D⁻¹ A` that takes `degree - 1` products and no inner product.

    `bounds` is the range of eigenvalues of `D⁻¹ A` to aim at. Its top must not be below the largest. By default that
    is estimated, and the bottom is a thirtieth of it.
    """

    degree: int = 4
    bounds: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        check_integer("degree", self.degree, 1, HIGHEST_DEGREE)
        check_bounds(self.bounds)

    def _set_up(self, A: LinearOperator, dtype: np.dtype[Any]) -> SetUpPreconditioner:
        scaling = A.inverse_diagonal(dtype, needed_by="the Chebyshev preconditioner")
        if self.bounds is None:
            A.check_has_entries("estimating Chebyshev's bounds", "give bounds=")
            high = radius_bound(A.matrix, scaling)
            low = high / 30
        else:
            low, high = map(float, self.bounds)
        polynomial = Polynomial(A.stored(dtype), scaling, low, high, self.degree)
        return SetUpPreconditioner(polynomial.improve, f"degree {self.degree} on [{low:.3g}, {high:.3g}]")
