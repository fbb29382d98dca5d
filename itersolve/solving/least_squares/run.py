"""One method on one least-squares problem: the host's side of its loop."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from itersolve.compiler.plan_cache import planned
from itersolve.gpu.arrays import Vector
from itersolve.methods.least_squares_loop import ORDER, LeastSquaresLoop
from itersolve.methods.lsqr import LSQR
from itersolve.methods.restarts import HISTORY_SIZE, RUNNING, Answer, patience_for
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.result import Status
from itersolve.solving.least_squares.problem import Problem
from itersolve.solving.request import NEVER
from itersolve.support.dtypes import BOOL, DType, HostArray
from itersolve.support.handles import Cancellation
from itersolve.support.interrupts import uninterrupted

_LEAST_MISMATCH_IN_EPS, _MOST_MISMATCH = 1000, 1e-3


def most_mismatch(tolerance: float, dtype: DType) -> float:
    """Between an operator and its adjoint. It moves the gradient by about as much, so it may be the tolerance."""
    return min(max(tolerance, _LEAST_MISMATCH_IN_EPS * float(np.finfo(dtype).eps)), _MOST_MISMATCH)


class Outcome(NamedTuple):
    status: Status
    launches: int
    history: HostArray | None
    scalars: dict[str, Any]  # as the loop left them


class CompiledLeastSquares:
    def __init__(
        self,
        problem: Problem,
        method: LSQR,
        M: SetUpPreconditioner,
        damp: float,
        kind: type[LeastSquaresLoop] = LeastSquaresLoop,
        **own_fields: Any,
    ) -> None:
        self.problem, self.method, self._damp = problem, method, damp
        given, target = problem.given, problem.target
        parts = problem.A, problem.adjoint, M, problem.noise, method, damp > 0, patience_for(given.columns)
        loop = kind(*parts, *given.precision, target.keeps_history, **own_fields)
        self.engine = target.engine(*planned(loop), ORDER, problem.queue)

    def solve(self, settings: Mapping[str, float], x: Vector) -> Outcome:
        """Leaves the answer in `x`."""
        given, engine = self.problem.given, self.engine
        with engine.active():
            engine.follow([*given.vectors, x], self.problem.stream)
            outcome = self.run(settings, given.b, given.x0, self.problem.target.keeps_history)
            if (answer := engine.get("answer")) == Answer.ZERO:
                engine.write("solution", None)
            engine.read("best" if answer == Answer.BEST else "solution", x)
        return outcome

    def run(self, settings: Mapping[str, float], b: Vector | None, x0: Vector | None, keeps_history: bool) -> Outcome:
        """None stands for zeros. The history is a ring on the device, so the loop pauses whenever that is full."""
        engine, cancellation, history = self.engine, Cancellation(), []
        with engine.active():
            engine.reset({**settings, "damp": self._damp, "pause_at": HISTORY_SIZE if keeps_history else NEVER})
            engine.start("prepare", inputs={"b": b, "solution": x0})
            launches = engine.complete(cancellation)
            while engine.get("status") == RUNNING:
                history.append(engine.read_log("history", HISTORY_SIZE))
                engine.set("pause_at", HISTORY_SIZE * (len(history) + 1))
                engine.start("step")
                launches += engine.complete(cancellation)
            if keeps_history:
                history.append(engine.read_log("history", engine.get("iterations") - HISTORY_SIZE * len(history)))
        if (mismatch := engine.get("mismatch")) > engine.get("most_mismatch"):
            raise ValueError(
                f"the adjoint is not that of A: for random u and v, uᴴ(A v) and (Aᴴ u)ᴴ v differ by {mismatch:.1e} of "
                "their usual size. It must be the conjugate transpose, at the boundaries too"
                + ". If that is only the operator's rounding, raise the tolerance above it"
                * (mismatch < _MOST_MISMATCH)
            )
        scalars = {name: engine.get(name) for name, slot in engine.plan.scalars.items() if slot.dtype != BOOL}
        return Outcome(Status(scalars["status"]), launches, np.concatenate(history) if history else None, scalars)

    @property
    def method_name(self) -> str:
        return self.method._name

    def abort(self) -> None:
        with self.engine.active():
            self.engine.abort()

    @uninterrupted()
    def close(self) -> None:
        self.abort()
        self.engine.close()
