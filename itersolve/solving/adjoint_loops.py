"""The restart loop for `Aᴴ`, when the null space that is known is that of `A` alone.

It is then what a solvable `b` lacks, so it is taken out of `b` and the residuals. It is not what `Aᴴ` maps to zero, so
`x` must keep its part there.
"""

from dataclasses import dataclass

from itersolve.compiler.primitives import Value
from itersolve.compiler.state import Variables
from itersolve.methods.restart_loop import RestartLoop
from itersolve.methods.weighted_loop import WeightedLoop
from itersolve.preconditioners.preconditioner import Projected


@dataclass(eq=False)
class LoopProjectingOnlyB(RestartLoop):
    def __post_init__(self) -> None:
        self.M, self.projects_b = self.M.inner if isinstance(self.M, Projected) else self.M, True

    def _project(self, c: Variables) -> tuple[Value, Value]:
        whole = c.solution
        projected = super()._project(c)
        c.solution = whole
        return projected


@dataclass(eq=False)
class WeightedLoopProjectingOnlyB(LoopProjectingOnlyB, WeightedLoop):
    pass
