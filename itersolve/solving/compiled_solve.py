"""One method on one matrix, compiled for one type: the host's side of the restart loop."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from itersolve.backends.engine import Scalars
from itersolve.backends.explain import explain
from itersolve.backends.group import Group
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Plan
from itersolve.compiler.plan_cache import planned
from itersolve.compiler.state import LaunchOrder
from itersolve.methods.restart_loop import HISTORY_SIZE, RUNNING, Accuracy, Answer, RestartLoop
from itersolve.methods.weighted_loop import WeightedLoop
from itersolve.operators.adjoint import AdjointMatrix
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Nullspace
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.result import Status
from itersolve.solving import prices
from itersolve.solving.adjoint_loops import LoopProjectingOnlyB, WeightedLoopProjectingOnlyB
from itersolve.solving.candidates import Candidate
from itersolve.solving.request import NEVER, Overseer, Precision, Progress, Request, SolveOutcome
from itersolve.solving.target import Target
from itersolve.support.dtypes import HostArray
from itersolve.support.handles import Cancellation


class BoundPlan(NamedTuple):
    A: LinearOperator
    M: SetUpPreconditioner
    plan: Plan
    bindings: Bindings
    order: LaunchOrder


def bound_plan(
    candidate: Candidate,
    A: LinearOperator,
    M: SetUpPreconditioner,
    nullspace: Nullspace | None,
    precision: Precision,
    keeps_history: bool,
) -> BoundPlan:
    kind = WeightedLoop if candidate.is_weighted else RestartLoop
    if nullspace is not None and isinstance(A, AdjointMatrix) and not nullspace.is_that_of_the_adjoint(A.forward):
        kind = WeightedLoopProjectingOnlyB if candidate.is_weighted else LoopProjectingOnlyB
    loop = kind.of(candidate.method, A, M, precision.working, nullspace, precision.returned, keeps_history)
    order = LaunchOrder(("check", "start"), "step", ("finish", "check"), candidate.method._period(A.rows))
    return BoundPlan(A, M, *planned(loop), order)


class CompiledSolve:
    def __init__(
        self,
        A: LinearOperator,
        nullspace: Nullspace | None,
        candidate: Candidate,
        precision: Precision,
        target: Target,
        kept: SetUpPreconditioner | None = None,
    ) -> None:
        """`kept` is a preconditioner that is set up already."""
        self.candidate, self.precision, self._nullspace, self._target = candidate, precision, nullspace, target
        self.dtype = precision.working
        self.A, self.M, plan, bindings, self._order = self.bound(A, kept or candidate.set_up(A, self.dtype))
        self.engine = target.engine(plan, bindings, self._order, A.queue)

    def bound(self, A: LinearOperator, M: SetUpPreconditioner) -> BoundPlan:
        return bound_plan(self.candidate, A, M, self._nullspace, self.precision, self._target.keeps_history)

    def prepare(self, A: LinearOperator, policy: str) -> BoundPlan:
        """The slow part of an update, which changes nothing yet."""
        if policy == "keep":
            return self.bound(A, self.M)
        return self.bound(A, self.candidate.set_up(A, self.dtype, self.M if policy == "refresh" else None))

    def update(self, change: BoundPlan) -> None:
        """Keeps the engine, with its graphs, if it can take the new data."""
        A, M, plan, bindings, order = change
        if plan is not self.engine.plan or not self.engine.rebind(bindings):
            old, self.engine = self.engine, self._target.engine(plan, bindings, order, A.queue)
            old.close()
        self.A, self.M, self._order = A, M, order
        vars(self).pop("step_work", None)

    @property
    def method_name(self) -> str:
        return self.candidate.method._name

    def new_group(self, width: int) -> Group:
        return self._target.group(self.engine.plan, self.engine.bindings, self._order, self.A.queue, width)

    @cached_property
    def step_work(self) -> float:
        own = prices.of_an_iteration(self.engine.plan.sections["step"], self.engine.bindings, bool(self._target.gpu))
        return self.A.agreed(own, max)

    def start(self, request: Request, cancellation: Cancellation) -> Callable[[], SolveOutcome]:
        """Queues the solve. The function returned waits for it, and leaves the answer in `request.x`."""
        engine, look_at = self.engine, NEVER if request.overseer is None else request.overseer.begin(self.step_work)
        with engine.active():
            engine.follow([v for v in (request.b, request.x0, request.x) if v is not None], request.stream)
            self.reset(engine, request.limits, request.aim or 1.0, _next_pause(request, 0, look_at))
            engine.start("check", request.stopwatch, {"b": request.b, "solution": request.x0})
        return lambda: self._complete(request, cancellation, look_at)

    def reset(self, scalars: Scalars, limits: dict[str, float], aim: float, pause_at: int) -> None:
        """For a new solve."""
        scalars.reset(limits | {"aim": aim, "overshoot": self.candidate.overshoot, "pause_at": pause_at})

    def abort(self) -> None:
        with self.engine.active():
            self.engine.abort()

    def _complete(self, request: Request, cancellation: Cancellation, look_at: int) -> SolveOutcome:
        engine, history, drained = self.engine, [], 0
        with engine.active(), self.A.together():  # what follows a run must change on all ranks, or on none
            launches = engine.complete(cancellation)
            while engine.get("status") == RUNNING:  # paused
                iterations = engine.get("iterations")
                if request.watch is not None:
                    request.watch(self._progress(iterations, request.b.shape))
                if request.history and iterations == drained + HISTORY_SIZE:
                    history.append(engine.read_log("history", HISTORY_SIZE))
                    drained += HISTORY_SIZE
                if request.overseer is not None and iterations == look_at:
                    look_at = self.show(engine, request.overseer, iterations)
                engine.set("pause_at", _next_pause(request, iterations, look_at))
                engine.start("step", request.stopwatch)
                launches += engine.complete(cancellation)
            iterations, answer = engine.get("iterations"), engine.get("answer")
            if request.history:
                history.append(engine.read_log("history", iterations - drained))
            if answer == Answer.ZERO:
                engine.write("solution", None)
            untouched = request.x is request.x0 and (iterations, answer, self._nullspace) == (0, Answer.LATEST, None)
            if not untouched:
                engine.read("best" if answer == Answer.BEST else "solution", request.x)
        if request.overseer is not None:
            request.overseer.end(iterations)
        return self.outcome(engine, launches, history)

    def outcome(self, scalars: Scalars, launches: int, history: list[HostArray]) -> SolveOutcome:
        ending = (
            Status(scalars.get("status")),
            scalars.get("handed_over") == 1,
            Accuracy(*map(scalars.get, Accuracy._fields)),
        )
        norms = map(scalars.get, ("residual", "first_norm", "tolerance", "inconsistency"))
        return SolveOutcome(self.candidate, *ending, scalars.get("iterations"), launches, history, *norms)

    def show(self, scalars: Scalars, overseer: Overseer, iterations: int) -> int:
        """Returns the step of the next look. To end, the loop takes one more, after which any method can finish."""
        gap, first_gap = scalars.get("gap"), scalars.get("first_gap")
        tolerance = max(scalars.get("tolerance"), float(np.finfo(self.dtype).eps) * first_gap) or math.inf
        if (
            look_at := overseer.look(iterations, scalars.get("lowest") * gap / tolerance, first_gap / tolerance)
        ) is None:
            scalars.set("maxiter", iterations + 1)
            scalars.set("handed_over", 1)
        return look_at or NEVER

    def _progress(self, iterations: int, shape: tuple[int, ...]) -> Progress:
        engine, restarted = self.engine, self.engine.get("steps") == 0

        def x() -> HostArray:
            solution, correction = np.zeros(shape, self.dtype), np.zeros(shape, self.dtype)
            engine.read("solution", solution)
            if "method.x" in engine.plan.vectors:
                engine.read("method.x", correction)
            if (pending := self.candidate.method._pending_step) is not None and not restarted:
                length, direction = pending
                engine.read(f"method.{direction}", last := np.zeros(shape, self.dtype))
                correction += engine.get(f"method.{length}") * last
            return np.asarray(solution + engine.get("scale") * correction)

        return Progress(iterations, engine.get("estimate") * engine.get("scale"), restarted, x)

    def explain(self) -> str:
        heading = [
            f"method: {self.candidate.method._name}, preconditioner: {self.candidate.preconditioner_name or 'none'}"
            + f" ({self.M.description})" * bool(self.M.description),
            f"matrix: {self.A.stored(self.dtype)}, {self.engine.plan.dtype}",
        ]
        return explain(self.engine, heading, "step", self.A.arrays)


def _next_pause(request: Request, iterations: int, look_at: int) -> int:
    if request.watch is not None:
        return iterations + 1
    return min(look_at, (iterations // HISTORY_SIZE + 1) * HISTORY_SIZE if request.history else NEVER)
