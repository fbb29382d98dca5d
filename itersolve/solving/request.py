"""What a solve asks of a method, and what comes back: on the way, and at the end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from itersolve.gpu.arrays import Vector
from itersolve.methods.restart_loop import Accuracy
from itersolve.result import Status
from itersolve.solving.candidates import Candidate
from itersolve.support.checks import check_integer, check_real
from itersolve.support.profiles import Stopwatch

NEVER = np.iinfo(np.int64).max


class Progress(NamedTuple):
    iterations: int
    estimate: float  # of the residual's norm
    restarted: bool
    x: Callable[[], NDArray[Any]]  # on the host. GMRES has none but that of its last restart


class Overseer(Protocol):
    """Has the loop pause now and then, and may end it. Steps are counted from each `begin`."""

    def begin(self, step_work: float) -> int:
        """Returns the step of the first look."""

    def look(self, steps: int, distance: float, first_distance: float) -> int | None:
        """Distances are in tolerances. Returns the step of the next look, or None to end with the best x."""

    def end(self, steps: int) -> None: ...


class Precision(NamedTuple):
    working: np.dtype[Any]
    returned: np.dtype[Any]  # narrower, if the library of b cannot hold the working type


@dataclass(frozen=True)
class Request:
    b: Vector
    x0: Vector | None
    x: Vector  # may be x0
    precision: Precision
    limits: dict[str, Any]  # rtol, atol and maxiter
    history: bool
    stream: int | None
    stopwatch: Stopwatch | None = None
    watch: Callable[[Progress], None] | None = None  # sees every iteration but the last; not with history
    overseer: Overseer | None = None
    is_adjoint: bool = False  # the system is Aᴴ x = b
    aim: float | None = None  # asks for the rows to be weighed, until the scaled residual is so many tolerances


@dataclass(frozen=True)
class SolveOutcome:
    """Of one method. A `Result` adds up those of all that were tried."""

    candidate: Candidate
    status: Status
    was_ended: bool  # by the overseer
    accuracy: Accuracy
    iterations: int
    launches: int
    history: list[NDArray[np.float64]]
    residual: float
    first_residual: float
    tolerance: float
    inconsistency: float


def default_limits(precision: Precision, rows: int) -> dict[str, Any]:
    return {"rtol": 1e-8 if precision.working.char in "dD" else 1e-5, "maxiter": max(1000, 10 * rows)}


def checked_limits(rtol: Any, atol: Any, maxiter: Any) -> dict[str, Any]:
    """Those that are given."""
    limits: dict[str, Any] = {
        name: check_real(name, v) for name, v in (("rtol", rtol), ("atol", atol)) if v is not None
    }
    return limits if maxiter is None else limits | {"maxiter": min(check_integer("maxiter", maxiter, 0), NEVER)}
