"""What the restart loop does whatever its problem: it judges each cycle, gives up when they stop helping, and counts.

A problem supplies the sections. Its check leaves in `gap` what must come down to `tolerance`, and its step leaves in
`estimate` the share of that gap which the method believes to be left.
"""

import enum
import math

import numpy as np

from itersolve.compiler.plan_cache import Traceable
from itersolve.compiler.primitives import Operand, Value, isfinite, minimum, where
from itersolve.compiler.state import HALT, State, Variables
from itersolve.result import Status
from itersolve.support.dtypes import DType, HostArray

RUNNING = 0  # the status until there is a verdict, and the fault of a healthy cycle
HISTORY_SIZE = 1 << 16

# Cycles without progress before giving up. Restarts often cure a breakdown, so that gets more tries, and steps too:
# on a grid, a healthy residual can stay above its start until the iteration has crossed the domain a few times.
IDLE_LIMIT, BREAKDOWN_LIMIT, CROSSINGS = 5, 20, 4
MARGIN = 0.5  # once an estimate has passed and the true residual has not, the next cycle aims this far below


class Answer(enum.IntEnum):
    """Which vector the solve returns."""

    LATEST = 0
    BEST = 1
    ZERO = 2


def patience_for(unknowns: int) -> HostArray:
    return np.array(CROSSINGS * math.isqrt(unknowns))


class Restarts(Traceable):
    patience: HostArray  # steps without progress, after which breakdowns end the solve
    dtype: DType

    @property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    def _judge(self, c: Variables, b_norm: Value, first: Value) -> Value:
        """Sets the status. Returns whether the last cycle's estimate had passed."""
        misled = ~first & (c.estimate <= c.goal)
        self._note_progress(c, first, misled)
        c.status = self._verdict(c, b_norm, first)
        return misled

    def _note_progress(self, c: Variables, first: Value, misled: Value) -> None:
        factor = where(misled, 0.9, 1 - minimum(1e-3, c.steps / c.maxiter))
        progress = first | (c.gap < factor * c.mark)
        c.mark = where(progress, c.gap, c.mark)
        c.marked_at = where(progress, c.iterations, c.marked_at)
        c.idle = where(progress, 0, c.idle + (c.fault == RUNNING))
        c.breakdowns = where(progress, 0, c.breakdowns + (c.fault != RUNNING))

    def _verdict(self, c: Variables, b_norm: Value, first: Value) -> Operand:
        faulty = c.fault != RUNNING
        rules: list[tuple[Value, Operand]] = [  # the first that holds decides
            ((b_norm == 0) | (isfinite(b_norm) & isfinite(c.gap) & (c.gap <= c.tolerance)), Status.CONVERGED.value),
            (isfinite(c.estimate) & (c.estimate > 1 / self.eps), Status.DIVERGED.value),
            (faulty & (c.fault != Status.BREAKDOWN.value), c.fault),
            (~(isfinite(c.gap) & isfinite(b_norm)), Status.NON_FINITE.value),
            (c.gap * self.eps >= c.first_gap, Status.DIVERGED.value),
            (c.iterations >= c.maxiter, Status.MAX_ITERATIONS.value),
            (~first & (c.steps == 0), Status.BREAKDOWN.value),
            ((c.breakdowns >= BREAKDOWN_LIMIT) & (c.iterations - c.marked_at >= self.patience), Status.BREAKDOWN.value),
            (c.idle >= IDLE_LIMIT, Status.STAGNATED.value),
        ]
        status: Operand = RUNNING
        for condition, verdict in reversed(rules):
            status = where(condition, verdict, status)
        return status

    def _share_allowed(self, c: Variables, misled: Value) -> Value:
        """Of the gap, after the next cycle."""
        return where(misled, MARGIN, 1.0) * c.tolerance / c.gap

    def _begin_cycle(self, c: Variables) -> None:
        c.best = where(c.improved, c.solution, c.best)
        c.steps, c.fault, c.estimate, c.lowest, c.ending = 0, RUNNING, 1.0, 1.0, False

    def _end_step(self, state: State) -> None:
        c = Variables(state)
        c.iterations, c.steps = c.iterations + 1, c.steps + 1
        under_way = (c.estimate > c.goal) & (c.estimate <= 1 / self.eps) & (c.iterations < c.maxiter)
        self._go_on(state, unless=c.ending | ~under_way)

    def _go_on(self, state: State, unless: Value) -> None:
        c = Variables(state)
        state.jump("finish", when=unless)
        state.jump(HALT, when=c.iterations >= c.pause_at)  # the host has a look, and resumes at a step
        state.jump("step")
