"""What a run of a Loop returns."""

from dataclasses import dataclass
from typing import NamedTuple

from itersolve.result import Status
from itersolve.support.tables import counted


class SolveStage(NamedTuple):
    iterations: int
    """Of all its solves in the run."""
    status: Status | None
    """Of the last one, or None if there was none."""

    @property
    def _has_failed(self) -> bool:
        return self.status not in (None, Status.CONVERGED)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    iterations: int
    """Those that ran to their end."""
    stopped: bool
    """Whether a kernel set `stop`, as opposed to `maxiter` alone or a failed solve ending the loop."""
    launches: int
    """Kernels or graphs that the host started."""
    mode: str
    solves: tuple[SolveStage, ...] = ()
    """One for each `loop.solve`, in order."""

    @property
    def _ending(self) -> str:
        if any(stage._has_failed for stage in self.solves):
            return "ended by a failed solve"
        return "stopped by a kernel" if self.stopped else "ended by maxiter"

    def __repr__(self) -> str:
        iterations, launches = counted(self.iterations, "iteration"), counted(self.launches, "launch", "launches")
        return f"<Outcome: {self._ending} after {iterations}; {self.mode} mode, {launches}>"
