"""What a run of a Loop returns."""

from dataclasses import dataclass

from itersolve.support.tables import counted


@dataclass(frozen=True, kw_only=True)
class Outcome:
    iterations: int
    stopped: bool
    """Whether a kernel set `stop`, as opposed to `maxiter` alone ending the loop."""
    launches: int
    """Kernels or graphs that the host started."""
    mode: str

    def __repr__(self) -> str:
        ending = "stopped by a kernel" if self.stopped else "ended by maxiter"
        launches = counted(self.launches, "launch", "launches")
        return f"<Outcome: {ending} after {counted(self.iterations, 'iteration')}; {self.mode} mode, {launches}>"
