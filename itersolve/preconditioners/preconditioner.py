"""What a preconditioner is: options now, and traced arithmetic once it has seen the matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.primitives import Value
from itersolve.operators.linear_operator import LinearOperator


class Scaling(NamedTuple):
    """All there is to Jacobi scaling, so that it can be refreshed in place."""

    factors: NDArray[Any]
    absolute: bool
    forgiving: bool


@dataclass(frozen=True)
class SetUpPreconditioner:
    """An approximate inverse, applied as `M @ r` to a traced vector or to NumPy's."""

    apply: Callable[[Value], Value]
    description: str = ""
    refresh: Callable[[LinearOperator], "SetUpPreconditioner"] | None = (
        None  # if there is a cheaper way than setting up again
    )
    scaling: "Scaling | None" = None

    def __matmul__(self, vector: Value) -> Value:
        return self.apply(vector)


IDENTITY = SetUpPreconditioner(lambda vector: vector)


class Preconditioner(ABC):
    @property
    def _name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    def _set_up(self, A: LinearOperator, dtype: np.dtype[Any]) -> SetUpPreconditioner:
        """Does the work that depends on the matrix, for vectors of the given type."""

    def _dtypes(self) -> tuple[np.dtype[Any], ...]:
        """Of its own data, which takes part in promotion."""
        return ()

    def _operators(self) -> list[LinearOperator]:
        """Those of its own, which have a say in the device and the mode."""
        return []

    def _check(self, A: LinearOperator) -> None:  # noqa: B027 - most fit any matrix
        """Refuses a matrix of the wrong size."""

    def _as_definite(self, A: LinearOperator) -> "Preconditioner | str":
        """A Hermitian positive definite form of itself, or the reason why it plainly has none."""
        if not A.has_positive_diagonal:
            return f"{self._name} is not, because the diagonal of {A.name} is not positive"
        return self
