"""The one rule that decides convergence, written as a program around any method.

    repeat:  r = b − A x                                  check: the verdict rests on this true residual alone
             solve A d = r/‖r‖ from zero                  start, then step until the estimate passes
             x += ‖r‖ d                                   finish

That also gives residual replacement, restarts, recovery from breakdowns, and independence of the scale of b.
"""

import enum
import math
from dataclasses import dataclass

import numpy as np

from itersolve.compiler.bindings import Untraced
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.nodes import Kind
from itersolve.compiler.plan_cache import Traceable
from itersolve.compiler.primitives import (
    Operand,
    Value,
    is_vector,
    isfinite,
    maximum,
    minimum,
    safe_norm,
    squared_norm,
    where,
    widen,
    zeros_like,
)
from itersolve.compiler.state import HALT, Program, State, Variables
from itersolve.methods.method import Method, MethodState
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Nullspace, Projection
from itersolve.preconditioners.preconditioner import Projected, SetUpPreconditioner
from itersolve.result import Status
from itersolve.support.dtypes import BOOL, INT, REAL, DType, HostArray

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


@dataclass(eq=False)
class RestartLoop(Traceable):
    A: Matrix
    M: SetUpPreconditioner
    projection: Projection | None
    constants: tuple[tuple[str, object], ...]  # the method's
    patience: HostArray  # steps without progress, after which breakdowns end the solve
    dtype: DType
    returned: DType  # of x
    keeps_history: bool
    built_in: Method | None
    users_method: Untraced[Method]

    @classmethod
    def of(
        cls,
        method: Method,
        A: LinearOperator,
        M: SetUpPreconditioner,
        dtype: DType,
        nullspace: Nullspace | None = None,
        returned: DType | None = None,
        keeps_history: bool = True,
    ) -> "RestartLoop":
        projection = None if nullspace is None else nullspace.projection(A.space, dtype)
        M = M if projection is None or M.is_identity else Projected(M, projection)
        constants, patience = tuple(method._constants(A, M, projection, dtype).items()), CROSSINGS * math.isqrt(A.rows)
        options = dtype, returned or dtype, keeps_history, method._without_options, method
        return cls(A.stored(dtype), M, projection, constants, np.array(patience), *options)

    @property
    def runs_users_code(self) -> bool:
        return self.built_in is None

    @property
    def method(self) -> Method:
        return self.built_in or self.users_method

    @property
    def eps(self) -> float:
        return float(np.finfo(self.dtype).eps)

    def program(self) -> Program:
        """Its inputs start as zero, apart from b, solution, rtol, atol, maxiter and pause_at."""
        kinds = {
            Kind(self.dtype, self.A.rows): "b solution best",
            Kind(REAL): "rtol atol tolerance first_norm best_norm mark scale goal estimate residual inconsistency",
            Kind(INT): "maxiter pause_at iterations steps marked_at idle breakdowns fault status answer",
            Kind(BOOL): "checked ending",
        }
        return Program(
            dtype=self.dtype,
            sections={"check": self.check, "start": self.start, "step": self.step, "finish": self.finish},
            inputs={name: kind for kind, names in kinds.items() for name in names.split()},
            outputs=(
                "solution",
                "best",
                "answer",
                "status",
                "iterations",
                "residual",
                "tolerance",
                "first_norm",
                "inconsistency",
            ),
            logs={"history": HISTORY_SIZE if self.keeps_history else 1},
        )

    def check(self, state: State) -> None:
        c = Variables(state)
        b, b_norm = (c.b, safe_norm(c.b)) if self.projection is None else self._project(c, self.projection)
        if self.returned != self.dtype:  # the verdict is about the x that the caller gets
            c.solution = c.solution.astype(self.returned)
        r = self.A.residual(b, c.solution)
        # The product misses an entry of x whose column is empty. Zero times it is NaN unless it is finite.
        r_norm = safe_norm(r) + squared_norm(c.solution * 0.0)
        first, c.checked = ~c.checked, True
        c.tolerance = maximum(c.rtol * b_norm, c.atol)
        c.first_norm = where(first, r_norm, c.first_norm)
        c.improved = first | (r_norm <= c.best_norm)
        c.best_norm = where(c.improved, r_norm, c.best_norm)
        misled = ~first & (c.estimate <= c.goal)
        self._note_progress(c, r_norm, first, misled)
        c.status = self._verdict(c, r_norm, b_norm, first)

        # A healthy CG residual can rise 500-fold, so a first cycle that was only cut short keeps its last iterate.
        cut_short = (c.status == Status.MAX_ITERATIONS.value) & (c.steps == c.iterations)
        latest = c.improved | (cut_short & (not self.method._minimises_residual))
        zero = (b_norm == 0) | ~isfinite(c.best_norm)
        c.answer = where(zero, Answer.ZERO.value, where(latest, Answer.LATEST.value, Answer.BEST.value))
        c.residual = where(zero, b_norm, where(latest, r_norm, c.best_norm))

        c.scale = r_norm
        c.goal = maximum(where(misled, MARGIN, 1.0) * c.tolerance / r_norm, self.eps)
        self._method_state(state, "check").r = r if self.projection is None else self.projection.removed_from(r)
        state.jump("start", when=c.status == RUNNING)

    def _project(self, c: Variables, projection: Projection) -> tuple[Value, Value]:
        """Takes the null space out of x. Returns b without it, and that one's norm."""
        c.solution = projection.removed_from(widen(c.solution))
        b = projection.removed_from(projection.removed_from(widen(c.b)))  # the first pass leaves its own rounding
        c.inconsistency, b_norm = safe_norm(c.b - b), safe_norm(b)
        return b, where(b_norm <= 4 * np.finfo(float).eps * c.inconsistency, 0.0, b_norm)

    def _note_progress(self, c: Variables, r_norm: Value, first: Value, misled: Value) -> None:
        factor = where(misled, 0.9, 1 - minimum(1e-3, c.steps / c.maxiter))
        progress = first | (r_norm < factor * c.mark)
        c.mark = where(progress, r_norm, c.mark)
        c.marked_at = where(progress, c.iterations, c.marked_at)
        c.idle = where(progress, 0, c.idle + (c.fault == RUNNING))
        c.breakdowns = where(progress, 0, c.breakdowns + (c.fault != RUNNING))

    def _verdict(self, c: Variables, r_norm: Value, b_norm: Value, first: Value) -> Operand:
        faulty = c.fault != RUNNING
        rules: list[tuple[Value, Operand]] = [  # the first that holds decides
            ((b_norm == 0) | (isfinite(b_norm) & isfinite(r_norm) & (r_norm <= c.tolerance)), Status.CONVERGED.value),
            (isfinite(c.estimate) & (c.estimate > 1 / self.eps), Status.DIVERGED.value),
            (faulty & (c.fault != Status.BREAKDOWN.value), c.fault),
            (~(isfinite(r_norm) & isfinite(b_norm)), Status.NON_FINITE.value),
            (r_norm * self.eps >= c.first_norm, Status.DIVERGED.value),
            (c.iterations >= c.maxiter, Status.MAX_ITERATIONS.value),
            (~first & (c.steps == 0), Status.BREAKDOWN.value),
            ((c.breakdowns >= BREAKDOWN_LIMIT) & (c.iterations - c.marked_at >= self.patience), Status.BREAKDOWN.value),
            (c.idle >= IDLE_LIMIT, Status.STAGNATED.value),
        ]
        status: Operand = RUNNING
        for condition, verdict in reversed(rules):
            status = where(condition, verdict, status)
        return status

    def start(self, state: State) -> None:
        c, s = Variables(state), self._method_state(state, "check", steps=0)
        c.best = where(c.improved, c.solution, c.best)
        c.steps, c.fault, c.estimate, c.ending = 0, RUNNING, 1.0, False
        s.r = widen(s.r) / c.scale
        s.x = zeros_like(s.r)
        self.method.start(s)
        self._go_on(state, unless=c.ending)

    def step(self, state: State) -> None:
        c = Variables(state)
        c.ending = False
        estimate = self.method.step(self._method_state(state, "finish"))
        if estimate is None or is_vector(estimate):
            raise TypeError(
                f"{type(self.method).__name__}.step() must return its estimate of the residual's norm, a scalar"
            )
        c.estimate = abs(estimate)
        state.log("history", c.iterations, c.estimate * c.scale)
        c.iterations, c.steps = c.iterations + 1, c.steps + 1
        under_way = (c.estimate > c.goal) & (c.estimate <= 1 / self.eps) & (c.iterations < c.maxiter)
        self._go_on(state, unless=c.ending | ~under_way)

    def _go_on(self, state: State, unless: Value) -> None:
        c = Variables(state)
        state.jump("finish", when=unless)
        state.jump(HALT, when=c.iterations >= c.pause_at)  # the host drains the history, and resumes at a step
        state.jump("step")

    def finish(self, state: State) -> None:
        c, s = Variables(state), self._method_state(state, "check")
        self.method.finish(s)
        c.solution = c.solution + c.scale * widen(s.x)
        state.jump("check")

    def _method_state(self, state: State, on_failure: str, **assign: int) -> MethodState:
        return MethodState(state, on_failure, assign, A=self.A, M=self.M, eps=self.eps, **dict(self.constants))
