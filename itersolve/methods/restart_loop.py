"""The one rule that decides convergence, written as a program around any method.

    repeat:  r = b − A x                                  check: the verdict rests on this true residual alone
             solve A d = r/‖r‖ from zero                  start, then step until the estimate passes
             x += ‖r‖ d                                   finish

That also gives residual replacement, restarts, recovery from breakdowns, and independence of the scale of b.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from itersolve.compiler.bindings import Untraced
from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.nodes import Kind
from itersolve.compiler.primitives import (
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
from itersolve.compiler.state import Program, State, Variables
from itersolve.methods.method import Method, MethodState
from itersolve.methods.restarts import HISTORY_SIZE, RUNNING, Answer, Restarts, patience_for
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Nullspace, Projection
from itersolve.preconditioners.preconditioner import Projected, SetUpPreconditioner
from itersolve.result import Status
from itersolve.support.dtypes import BOOL, INT, REAL, DType, HostArray

__all__ = ["HISTORY_SIZE", "RUNNING", "Accuracy", "Answer", "RestartLoop"]


class Accuracy(NamedTuple):
    """What the loop finds out about its answer, beyond the verdict. `D` divides each row by its largest entry."""

    scaled_residual: float  # ‖D r‖
    scaled_b: float  # ‖D b‖
    looseness: float  # the tolerance over ‖b‖
    error: float  # an estimate of the relative error, or NaN


@dataclass(eq=False)
class RestartLoop(Restarts):
    """For a linear system."""

    A: Matrix
    M: SetUpPreconditioner
    row_sizes: Constant | None
    projection: Projection | None
    projects_b: bool
    constants: tuple[tuple[str, object], ...]  # the method's
    patience: HostArray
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
    ) -> Self:
        projection = None if nullspace is None else nullspace.projection(A.space, dtype)
        M = M if projection is None or M.is_identity else Projected(M, projection)
        constants, patience = tuple(method._constants(A, M, projection, dtype).items()), patience_for(A.rows)
        options = dtype, returned or dtype, keeps_history, method._without_options, method
        projects_b = nullspace is not None and nullspace.is_that_of_the_adjoint(A)
        return cls(A.stored(dtype), M, A.row_sizes, projection, projects_b, constants, patience, *options)

    @property
    def runs_users_code(self) -> bool:
        return self.built_in is None

    @property
    def method(self) -> Method:
        return self.built_in or self.users_method

    def program(self) -> Program:
        """Its inputs start as zero, apart from b, solution, rtol, atol, aim, overshoot, maxiter and pause_at."""
        for_the_host = "residual first_norm tolerance inconsistency first_gap gap lowest " + " ".join(Accuracy._fields)
        reals = "rtol atol aim overshoot best_norm best_gap best_scaled mark scale goal estimate sensitivity x_norm"
        kinds = {
            Kind(self.dtype, self.A.rows): "b solution best",
            Kind(REAL): f"{for_the_host} {reals}",
            Kind(INT): "maxiter pause_at iterations steps marked_at idle breakdowns fault status answer handed_over",
            Kind(BOOL): "checked ending",
        }
        return Program(
            dtype=self.dtype,
            sections={"check": self.check, "start": self.start, "step": self.step, "finish": self.finish},
            inputs={name: kind for kind, names in kinds.items() for name in names.split()},
            outputs=("solution", "best", "answer", "status", "iterations", *for_the_host.split()),
            logs={"history": HISTORY_SIZE if self.keeps_history else 1},
        )

    def check(self, state: State) -> None:
        c = Variables(state)
        b, b_norm = self._project(c)
        if self.returned != self.dtype:  # the verdict is about the x that the caller gets
            c.solution = c.solution.astype(self.returned)
        r = self.A.residual(b, c.solution)
        # The product misses an entry of x whose column is empty. Zero times it is NaN unless it is finite.
        r_norm = safe_norm(r) + squared_norm(c.solution * 0.0)
        first, c.checked = ~c.checked, True
        c.tolerance = maximum(c.rtol * b_norm, c.atol)
        c.scaled, c.scaled_b = safe_norm(self.scaled(r)), safe_norm(self.scaled(b))
        c.gap = self._gap(c, r_norm, b_norm)
        c.first_norm, c.first_gap = where(first, r_norm, c.first_norm), where(first, c.gap, c.first_gap)
        misled = self._judge(c, b_norm, first)
        self._choose_answer(c, r_norm, b_norm, first)
        c.scale = self._scale(c, r_norm)
        c.goal = maximum(self._share_allowed(c, misled) / (1 + c.overshoot), self.eps)
        self._method_state(state, "check").r = (
            self.projection.removed_from(r) if self.projection and self.projects_b else r
        )
        state.jump("start", when=c.status == RUNNING)

    def _project(self, c: Variables) -> tuple[Value, Value]:
        """Takes the null space out of x. Returns what of b can be solved for, and that one's norm."""
        if (projection := self.projection) is not None:
            c.solution = projection.removed_from(widen(c.solution))
        if projection is None or not self.projects_b:
            return c.b, safe_norm(c.b)
        b = projection.removed_from(projection.removed_from(widen(c.b)))  # the first pass leaves its own rounding
        c.inconsistency, b_norm = safe_norm(c.b - b), safe_norm(b)
        return b, where(b_norm <= 4 * np.finfo(float).eps * c.inconsistency, 0.0, b_norm)

    def scaled(self, vector: Value) -> Value:
        """In double precision, with each row in units of its own size."""
        return widen(vector) if self.row_sizes is None else widen(vector) / self.sizes_beside(vector)

    def sizes_beside(self, vector: Value) -> Value:
        assert self.row_sizes is not None
        sizes = self.row_sizes.beside(vector)
        return where(sizes > 0, sizes, 1.0)

    def _choose_answer(self, c: Variables, r_norm: Value, b_norm: Value, first: Value) -> None:
        """An x that meets the tolerance is never given up for one that does not."""
        passes, had_passed = r_norm <= c.tolerance, ~first & (c.best_norm <= c.tolerance)
        c.improved = first | (passes & ~had_passed) | ((c.gap <= c.best_gap) & (passes | ~had_passed))
        c.best_norm, c.best_gap = where(c.improved, r_norm, c.best_norm), where(c.improved, c.gap, c.best_gap)
        c.best_scaled = where(c.improved, c.scaled, c.best_scaled)
        # A healthy CG residual can rise 500-fold, so a first cycle that was only cut short keeps its last iterate.
        cut_short = (c.status == Status.MAX_ITERATIONS.value) & (c.steps == c.iterations)
        latest = c.improved | (cut_short & ~had_passed & (c.handed_over == 0) & (not self.method._minimises_residual))
        zero = (b_norm == 0) | ~isfinite(c.best_norm)
        c.answer = where(zero, Answer.ZERO.value, where(latest, Answer.LATEST.value, Answer.BEST.value))
        c.residual = where(zero, b_norm, where(latest, r_norm, c.best_norm))
        scaled = where(latest, c.scaled, c.best_scaled)
        c.scaled_residual = where(zero, 0.0, scaled)
        c.error = where(zero | (c.x_norm == 0), np.nan, c.sensitivity * scaled / c.x_norm)
        c.looseness = c.tolerance / b_norm

    def start(self, state: State) -> None:
        c, s = Variables(state), self._method_state(state, "check", steps=0)
        self._begin_cycle(c)
        s.r = self._right_hand_side(s.r) / c.scale
        s.x = zeros_like(s.r)
        self.method.start(s)
        self._go_on(state, unless=c.ending)

    def step(self, state: State) -> None:
        c, s = Variables(state), self._method_state(state, "finish")
        c.ending = False
        estimate = self.method.step(s)
        if estimate is None or is_vector(estimate):
            raise TypeError(
                f"{type(self.method).__name__}.step() must return its estimate of the residual's norm, a scalar"
            )
        c.estimate = abs(estimate)
        c.estimate = self._estimate(c, s, c.estimate)
        c.lowest = minimum(c.lowest, c.estimate)
        state.log("history", c.iterations, c.estimate * self._norm_at_start(c))
        self._end_step(state)

    def finish(self, state: State) -> None:
        c, s = Variables(state), self._method_state(state, "check")
        self.method.finish(s)
        c.solution = c.solution + c.scale * widen(s.x)
        if (estimated := self.method._error_and_residual(s, c.steps)) is not None:
            # A short cycle has not met the small eigenvalues, so the worst of all cycles counts.
            c.sensitivity = maximum(c.sensitivity, estimated[0] / safe_norm(self.scaled(estimated[1])))
            c.x_norm = safe_norm(c.solution)
        state.jump("check")

    def _method_state(self, state: State, on_failure: str, **assign: int) -> MethodState:
        A, M = self._operators()
        return MethodState(state, on_failure, assign, A=A, M=M, eps=self.eps, **dict(self.constants))

    # What follows is different in a loop that weighs the rows.

    def _gap(self, c: Variables, r_norm: Value, b_norm: Value) -> Value:
        """What must come down to the tolerance."""
        return r_norm

    def _scale(self, c: Variables, r_norm: Value) -> Value:
        """The norm of the next cycle's right-hand side."""
        return r_norm

    def _norm_at_start(self, c: Variables) -> Value:
        return c.scale

    def _right_hand_side(self, r: Value) -> Value:
        return widen(r)

    def _estimate(self, c: Variables, s: MethodState, own: Value) -> Value:
        """Of the share of the gap that is left."""
        return own

    def _operators(self) -> tuple[object, SetUpPreconditioner]:
        return self.A, self.M
