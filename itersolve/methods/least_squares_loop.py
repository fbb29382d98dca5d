"""The restart loop for `min ‖b − A x‖² + damp² ‖x‖²`, and the one rule that decides its convergence.

prepare:  the norms of b and Aᴴ b, and a test of an operator's adjoint
repeat:   r = b − A x and g = Aᴴ r − damp² x          check: the verdict rests on these two alone
          minimise ‖[r; −damp x] − [A; damp I] d‖     start, then step until an estimate passes
          x += d                                      finish
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.nodes import Kind
from itersolve.compiler.primitives import (
    Operand,
    Value,
    dot,
    isfinite,
    maximum,
    minimum,
    named,
    norm,
    safe_norm,
    sqrt,
    where,
    widen,
    zeros_like,
)
from itersolve.compiler.state import LaunchOrder, Program, State, Variables
from itersolve.methods.lsqr import LSQR, LeastSquaresState
from itersolve.methods.restarts import HISTORY_SIZE, RUNNING, Answer, Restarts
from itersolve.preconditioners.column_scaling import ColumnScaling
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.result import Status
from itersolve.support.dtypes import BOOL, INT, REAL, DType, HostArray

ORDER = LaunchOrder(("prepare", "check", "start"), "step", ("finish", "check"))
_NORMS = ("residual", "normal_residual", "objective", "x_norm")  # of r, g, [r; damp x] and x


@dataclass(eq=False)
class LeastSquaresLoop(Restarts):
    A: Matrix
    adjoint: Matrix
    M: SetUpPreconditioner
    noise: tuple[Constant, Constant] | None  # like b and like x, if the two are a user's functions
    method: LSQR
    is_damped: bool
    patience: HostArray
    dtype: DType
    returned: DType  # of x
    keeps_history: bool

    _OWN_REALS: ClassVar[str] = ""

    def program(self) -> Program:
        """Its inputs start as zero, apart from b, solution, damp, the limits, most_mismatch, pause_at and is_trial."""
        for_the_host = "first_norm first_objective tolerance scale estimate normal_b mismatch scaled_x "
        for_the_host += " ".join([*_NORMS, *self._OWN_REALS.split()])
        reals = "damp rtol atol most_mismatch first_gap best_gap mark goal " + " ".join(f"best_{n}" for n in _NORMS)
        kinds = {
            Kind(self.dtype, self.A.rows): "b",
            Kind(self.dtype, self.A.columns): "solution best",
            Kind(REAL): f"{for_the_host} {reals}",
            Kind(INT): "maxiter pause_at iterations steps marked_at idle breakdowns fault status answer",
            Kind(BOOL): "checked is_trial",
        }
        sections = self.prepare, self.check, self.start, self.step, self.finish
        return Program(
            dtype=self.dtype,
            sections={section.__name__: section for section in sections},
            inputs={name: kind for kind, names in kinds.items() for name in names.split()},
            outputs=("solution", "best", "answer", "status", "iterations", *for_the_host.split()),
            logs={"history": HISTORY_SIZE if self.keeps_history else 1},
        )

    def prepare(self, state: State) -> None:
        c = Variables(state)
        c.b_norm = safe_norm(c.b)
        c.unit = _power_of_two_near_inverse(c.b_norm)
        c.normal_b = safe_norm(self._gradient(widen(c.b) * c.unit, 0.0))
        if isinstance(self.M, ColumnScaling):
            c.solution = where(c.is_trial, self.M.trial_vector(c.solution), c.solution)
        if self.noise is not None:
            u, v = (noise.beside(c.b) for noise in self.noise)
            Av, AHu = self.A @ v, self.adjoint @ u
            c.mismatch = abs(dot(u, Av) - dot(AHu, v)) / (safe_norm(Av) + safe_norm(AHu))
        c.status = where(c.mismatch > c.most_mismatch, Status.BREAKDOWN.value, RUNNING)
        state.jump("check", when=c.status == RUNNING)

    def check(self, state: State) -> None:
        """The vectors that it passes on, and their norms, are multiplied by `unit`."""
        c, s = Variables(state), self._method_state(state, "check")
        if self.returned != self.dtype:  # the verdict is about the x that the caller gets
            c.solution = c.solution.astype(self.returned)
        r = self.A.residual(c.b, c.solution)
        scaled_r, x_norm = r * c.unit, safe_norm(c.solution)
        # The product misses an entry of x whose column is empty. Zero times its norm is NaN unless it is finite.
        objective = r_norm = safe_norm(r) + 0.0 * x_norm
        pull: Operand = 0.0
        if self.is_damped:
            s.lower = lower = (-c.damp * c.unit) * self._damped(c)
            pull, objective = -c.damp * lower, _hypot(r_norm, c.damp * safe_norm(self._damped(c)))
        s.r, s.gradient = scaled_r, (g := self._gradient(scaled_r, pull))
        g_norm, c.length = safe_norm(g), objective * c.unit
        first, c.checked = ~c.checked, True
        c.gap = where(isfinite(g_norm + objective), self._gap(c, r_norm, g_norm, objective, x_norm), np.nan)
        c.first_norm = c.first_gap = where(first, c.gap, c.first_gap)
        c.first_objective, c.scale = where(first, objective, c.first_objective), c.gap
        size_of_b = self._size_of_b(c) + 0.0 * c.b_norm
        c.goal = maximum(self._share_allowed(c, self._judge(c, size_of_b, first)), self.eps)
        self._choose_answer(c, (r_norm, g_norm, objective, x_norm), size_of_b, first)
        if isinstance(self.M, ColumnScaling):
            c.scaled_x = norm(self.M.in_scaled_units(c.solution))
        state.jump("start", when=c.status == RUNNING)

    def _gradient(self, r: Value, pull: Operand) -> Value:
        """`Aᴴ r − pull`. A user's function gets only vectors of the solve's type."""
        return -self.adjoint.residual(pull, named("scaled_r", r if self.noise is None else r.astype(self.dtype)))

    def _choose_answer(self, c: Variables, norms: tuple[Value, ...], size_of_b: Value, first: Value) -> None:
        c.improved = first | (c.gap <= c.best_gap)
        c.best_gap = where(c.improved, c.gap, c.best_gap)
        # Every step lowers the objective, though LSQR's gradient can rise. So a first cycle that was only cut short
        # keeps its last iterate.
        has_stopped = (c.status == Status.MAX_ITERATIONS.value) | (c.status == Status.STAGNATED.value)
        latest = c.improved | (has_stopped & (c.steps == c.iterations) & isfinite(c.gap))
        zero = (size_of_b == 0) | ~isfinite(c.best_gap)
        c.answer = where(zero, Answer.ZERO.value, where(latest, Answer.LATEST.value, Answer.BEST.value))
        for name, now, at_zero in zip(_NORMS, norms, (c.b_norm, c.normal_b, c.b_norm, 0.0), strict=True):
            setattr(c, f"best_{name}", best := where(c.improved, now, getattr(c, f"best_{name}")))
            setattr(c, name, where(zero, at_zero, where(latest, now, best)))

    def start(self, state: State) -> None:
        c, s = Variables(state), self._method_state(state, "check", steps=0)
        self._begin_cycle(c)
        s.r, s.gradient = widen(s.r) / c.length, widen(s.gradient) / c.length
        if self.is_damped:
            s.lower = widen(s.lower) / c.length
        s.x = zeros_like(s.gradient)
        self.method.start(s)
        self._go_on(state, unless=c.ending)

    def step(self, state: State) -> None:
        c, s = Variables(state), self._method_state(state, "finish")
        c.ending = False
        objective, gradient = self.method.step(s)
        objective, gradient = objective * (c.length / c.unit), gradient * c.length
        c.estimate = self._estimated_gap(c, s, gradient, objective) / c.gap
        state.log("history", c.iterations, objective)
        self._end_step(state)

    def finish(self, state: State) -> None:
        c, s = Variables(state), self._method_state(state, "check")
        self.method.finish(s)
        c.solution = c.solution + (c.length / c.unit) * widen(s.x)
        state.jump("check")

    def _method_state(self, state: State, on_failure: str, **assign: int) -> LeastSquaresState:
        damp = Variables(state).damp if self.is_damped else None
        constants = {"A": self.A, "adjoint": self.adjoint, "M": self.M, "damp": damp, "eps": self.eps}
        return LeastSquaresState(state, on_failure, assign, **constants)

    # What follows is different under SciPy's rules.

    def _damped(self, c: Variables) -> Value:
        return widen(c.solution)

    def _size_of_b(self, c: Variables) -> Value:
        """Zero if the answer is. A trial has no `b`, and is there to see what the iteration leaves of its guess."""
        return where(c.is_trial, 1.0, c.normal_b)

    def _gap(self, c: Variables, r_norm: Value, g_norm: Value, objective: Value, x_norm: Value) -> Value:
        c.tolerance = maximum(c.rtol * c.b_norm, c.atol)
        return self._nearer_test(c, r_norm, g_norm)

    def _estimated_gap(self, c: Variables, s: LeastSquaresState, g_norm: Value, objective: Value) -> Value:
        """With damping, the objective is only a bound on `‖r‖`."""
        return self._nearer_test(c, objective, g_norm)

    def _nearer_test(self, c: Variables, r_norm: Value, g_norm: Value) -> Value:
        """The gradient counts in the units of `r`, so that `tolerance` serves both tests."""
        exchange = where(c.atol > 0, maximum(c.b_norm, c.atol / c.rtol), c.b_norm)
        return minimum(r_norm, where(g_norm == 0, 0.0, g_norm / c.normal_b * exchange))


def _power_of_two_near_inverse(size: Value) -> Value:
    """Scaling `b` by it rounds nothing, and keeps `Aᴴ b` from overflowing, or from passing for zero."""
    unit = zeros_like(size) + 1.0
    for exponent in (512, 256, 128, 64, 32, 16):
        scaled = size * unit
        is_small = (scaled > 0) & (scaled < 2.0**-exponent)
        unit = unit * where(scaled > 2.0**exponent, 2.0**-exponent, where(is_small, 2.0**exponent, 1.0))
    return unit


def _hypot(a: Value, b: Value) -> Value:
    larger = maximum(a, b)
    return where(larger > 0, larger * sqrt((a / larger) ** 2 + (b / larger) ** 2), a + b)
