"""One plan on several right-hand sides at once, so that each pass over a matrix serves them all."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.engine import Scalars
from itersolve.compiler.plan import Plan
from itersolve.compiler.stage_writer import Copy
from itersolve.gpu.arrays import Vector
from itersolve.support.handles import Cancellation


class Group(ABC):
    """Each system has its own vectors, scalars and phase, and takes part in a section only if that is its phase."""

    members: list[Scalars]

    @abstractmethod
    def active(self) -> AbstractContextManager[None]:
        """Use the group within this."""

    @abstractmethod
    def write_rows(self, copy: Copy, rows: Vector | None) -> None:
        """Sets a vector of the first systems, each from its row. None is zeros."""

    @abstractmethod
    def read_rows(self, copy: Copy, first: int, rows: Vector) -> None:
        """Fills the rows with a vector of the systems from that one on."""

    @abstractmethod
    def run(self, section: str, cancellation: Cancellation) -> None:
        """Until all have halted. Each member's phase must be that section's, or 0."""

    @abstractmethod
    def close(self) -> None:
        """Also ends whatever is still running after a failure."""


def members_of(plan: Plan, words: NDArray[np.int64]) -> list[Scalars]:
    """The words are the group's own, of which only the phase is used, and then as many for each system."""
    return [Scalars(plan, own) for own in words.reshape(-1, plan.words)[1:]]
