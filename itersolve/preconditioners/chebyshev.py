"""A fixed number of Chebyshev steps on the diagonally scaled matrix. Multigrid smooths with the same."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from itersolve.compiler.bindings import Untraced
from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value, named
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.preconditioners.spectrum import check_bounds
from itersolve.sparse.spectral_radius import radius_bound
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import DType, HostArray

HIGHEST_DEGREE = 64

Scalar = TypeVar("Scalar", float, Value)


def next_weights(weight: Scalar, centre: Scalar, half_width: Scalar) -> tuple[Scalar, Scalar]:
    """The next weight and momentum of `step = momentum * step + 2 * weight * M r`. The first weight is 1/centre."""
    # Each operation has `weight` in it. NumPy would turn `2 * centre` into a number, which is compiled in.
    following = 1 / (centre + (centre - half_width * (half_width * weight)))
    return following, (half_width * following) * (half_width * weight)


@dataclass(eq=False)
class Polynomial(SetUpPreconditioner):
    """Its weights are arrays, so that other values compile nothing."""

    A: Matrix
    scaling: Constant
    first_weight: HostArray
    steps: tuple[tuple[HostArray, HostArray], ...]  # the momentum and the weight of each later one
    description: Untraced[str] = ""

    @classmethod
    def of(cls, A: Matrix, scaling: Constant, low: float, high: float, degree: int) -> "Polynomial":
        """It damps the error best where the eigenvalues of `scaling * A` lie between `low` and `high`."""
        centre, half_width = (high + low) / 2, (high - low) / 2
        weight, steps = 1 / centre, []
        for _ in range(degree - 1):
            weight, momentum = next_weights(weight, centre, half_width)
            steps.append((np.array(momentum), np.array(2 * weight)))
        return cls(A, scaling, np.array(1 / centre), tuple(steps), f"degree {degree} on [{low:.3g}, {high:.3g}]")

    def improve(self, b: Value, x: Value | None = None) -> Value:
        """A better solution of `A x = b`; None stands for zero."""
        scaling = self.scaling.beside(b)
        step = named("step", self.first_weight * (scaling * (b if x is None else b - self.A @ x)))
        x = step if x is None else named("smoothed", x + step)
        for momentum, weight in self.steps:
            step = named("step", momentum * step + weight * (scaling * (b - self.A @ x)))
            x = named("smoothed", x + step)
        return x

    def __matmul__(self, vector: Value) -> Value:
        return self.improve(vector)

    def adjoint(self, adjoints: Adjoints) -> "Polynomial":
        return replace(self, A=adjoints.matrix(self.A), scaling=adjoints.diagonal(self.scaling))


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

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        scaling = A.inverse_diagonal(dtype, needed_by="the Chebyshev preconditioner")
        if self.bounds is None:
            high = self._spectral_radius(A, scaling, dtype)
            low = high / 30
        else:
            low, high = map(float, self.bounds)
        return Polynomial.of(A.stored(dtype), scaling, low, high, self.degree)

    def _spectral_radius(self, A: LinearOperator, scaling: Constant, dtype: DType) -> float:
        return radius_bound(A.entries("estimating Chebyshev's bounds", "give bounds="), scaling.values)

    def _why_not_refreshed_in_a_graph(self, old: SetUpPreconditioner, A: LinearOperator) -> str | None:
        return "it has no bounds=, and estimates them on the host" if self.bounds is None else None
