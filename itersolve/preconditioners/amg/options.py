"""What a user may tell multigrid about the unknowns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from itersolve.backends.queue import Queue
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg.modes import Modes, rigid_body_modes
from itersolve.sparse.matrix import first_non_finite
from itersolve.support.dtypes import REAL, DType, widest, working_dtype


@dataclass(frozen=True, eq=False)
class Unknowns:
    """On the solver's device."""

    blocksize: int
    modes: Modes | None

    def modes_for(self, queue: Queue, rows: int, blocksize: int, dtype: DType) -> Modes | None:
        """None stands for constants. Nodes of several unknowns have a constant for each."""
        if self.modes is not None:
            return Modes(queue.take(self.modes.values, dtype, borrow=True), self.modes.number)
        return None if blocksize == 1 else rigid_body_modes(queue, rows // blocksize, blocksize, dtype)


class Options(NamedTuple):
    blocksize: int = 1
    modes: Vector | None = None  # as columns
    coordinates: Vector | None = None

    def placed_on(self, queue: Queue) -> Unknowns:
        if self.modes is not None:
            if not self.modes.shape[1]:
                raise ValueError("near_nullspace has no vectors: leave it out for constants")
            values = _finite_copy(queue, self.modes, widest(working_dtype(self.modes.dtype)), "near_nullspace")
            return Unknowns(self.blocksize, Modes(values, self.modes.shape[1]))
        if self.coordinates is not None:
            nodes, size = self.coordinates.shape
            points = _finite_copy(queue, self.coordinates, REAL, "coordinates")
            return Unknowns(size, rigid_body_modes(queue, nodes, size, REAL, points))
        return Unknowns(self.blocksize, None)


def _finite_copy(queue: Queue, given: Vector, dtype: DType, name: str) -> Array:
    queue.follow([given])
    copy = queue.take(given, dtype)
    if isinstance(given, DeviceArray) and first_non_finite(queue, copy) is not None:
        raise ValueError(f"{name} has a NaN or an infinity: every entry must be finite")
    return copy
