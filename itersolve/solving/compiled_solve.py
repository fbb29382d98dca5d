"""One method on one matrix, compiled for one type: the host's side of the cycle."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.batch import Batch
from itersolve.backends.cuda.engine import CudaEngine
from itersolve.backends.cuda.values import Tiles, ValueWriter
from itersolve.backends.explain import explain
from itersolve.compiler.matrix import TILE
from itersolve.compiler.plan import Plan
from itersolve.compiler.planner import make_plan
from itersolve.compiler.state import LaunchOrder
from itersolve.methods.restart_loop import HISTORY_SIZE, RUNNING, Answer, RestartLoop
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Nullspace
from itersolve.preconditioners.preconditioner import IDENTITY, SetUpPreconditioner
from itersolve.result import Status
from itersolve.solving.candidates import Candidate
from itersolve.solving.request import NEVER, Precision, Progress, Request, SolveOutcome
from itersolve.solving.target import Target
from itersolve.sparse.formats.diagonals import DiagonalMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.storage import StoredMatrix
from itersolve.support.handles import Cancellation


class Change(NamedTuple):
    A: LinearOperator
    M: SetUpPreconditioner
    plan: Plan
    order: LaunchOrder


class CompiledSolve:
    def __init__(
        self, A: LinearOperator, nullspace: Nullspace | None, candidate: Candidate, precision: Precision, target: Target
    ):
        self.candidate, self.precision, self._nullspace, self._target = candidate, precision, nullspace, target
        self.dtype = precision.working
        self.A, self.M = A, self.set_up_preconditioner(A)
        loop = RestartLoop(candidate.method, A, self.M, self.dtype, nullspace, precision.returned)
        self.engine = target.engine(make_plan(loop.program(target.keeps_history)), loop.order)
        self._value_writers: dict[Pattern, ValueWriter] = {}
        self._batches: dict[tuple[Any, ...], Batch] = {}

    def set_up_preconditioner(self, A: LinearOperator) -> SetUpPreconditioner:
        return (
            IDENTITY if self.candidate.preconditioner is None else self.candidate.preconditioner._set_up(A, self.dtype)
        )

    def prepare(self, A: LinearOperator, policy: str) -> Change:
        """The slow part of an update, which changes nothing yet."""
        if policy == "keep":
            M = self.M
        else:
            M = self.M.refresh(A) if policy == "refresh" and self.M.refresh else self.set_up_preconditioner(A)
        loop = RestartLoop(self.candidate.method, A, M, self.dtype, self._nullspace, self.precision.returned)
        return Change(A, M, make_plan(loop.program(self._target.keeps_history)), loop.order)

    def update(self, change: Change) -> None:
        """Keeps the engine, with its graphs, if the new plan differs only in the entries of its operands."""
        A, M, plan, order = change
        with self.engine.active():
            adopted = self.engine.adopt(plan)
            self.engine.finish_copies()
        if not adopted:
            old, self.engine, self._value_writers = self.engine, self._target.engine(plan, order), {}
            old.close()
        self.A, self.M, self._batches = A, M, {}

    @property
    def takes_values(self) -> bool:
        """Whether new values change nothing but the matrix and its Jacobi scaling."""
        return (self.M is IDENTITY or self.M.scaling is not None) and not self.candidate.method._looks_at_values

    @property
    def matrix(self) -> StoredMatrix:
        matrix = self.A.stored(self.dtype)
        assert isinstance(matrix, StoredMatrix)
        return matrix

    @property
    def has_table(self) -> bool:
        return isinstance(matrix := self.matrix, DiagonalMatrix) and matrix.is_table

    def value_writer(self, pattern: Pattern) -> ValueWriter:
        assert isinstance(self.engine, CudaEngine)
        if pattern not in self._value_writers:
            while self._value_writers:  # a pattern can grow within its diagonals, and the engine then stays
                self._value_writers.popitem()[1].close()
            matrix = self.matrix
            tiles = Tiles(TILE, matrix.width, matrix.bands.slots) if isinstance(matrix, DiagonalMatrix) else None
            self._value_writers[pattern] = writer = ValueWriter(self.engine.stream, pattern.value_map, tiles)
            self.engine.held.callback(writer.close)
        return self._value_writers[pattern]

    def batch(self, own: dict[Any, int]) -> Batch:
        assert isinstance(self.engine, CudaEngine)
        if tuple(own) not in self._batches:
            answer = f"integers[{self.engine.plan.scalars['answer'].word}]"
            choice = f"solution[i] = best[i] if {answer} == {Answer.BEST.value} else 0"
            self._batches[tuple(own)] = Batch(
                self.engine, own, [f"if {answer} != {Answer.LATEST.value}:", f"    {choice}"]
            )
        return self._batches[tuple(own)]

    def start(self, request: Request, cancellation: Cancellation) -> Callable[[], SolveOutcome]:
        """Queues the solve. The function returned waits for it, and leaves the answer in `request.x`."""
        engine = self.engine
        with engine.active():
            engine.follow([v for v in (request.b, request.x0, request.x) if v is not None], request.stream)
            pause_at = 1 if request.watch is not None else HISTORY_SIZE if request.history else NEVER
            engine.reset(request.limits | {"pause_at": pause_at})
            engine.start("check", request.stopwatch, {"b": request.b, "solution": request.x0})
        return lambda: self._complete(request, cancellation)

    def abort(self) -> None:
        with self.engine.active():
            self.engine.abort()

    def _complete(self, request: Request, cancellation: Cancellation) -> SolveOutcome:
        engine, history, drained = self.engine, [], 0
        with engine.active():
            launches = engine.complete(cancellation)
            while engine.get("status") == RUNNING:  # paused
                if request.watch is not None:
                    request.watch(self._progress(engine.get("iterations"), request.b.shape))
                    engine.set("pause_at", engine.get("iterations") + 1)
                else:
                    history.append(engine.read_log("history", HISTORY_SIZE))
                    drained += HISTORY_SIZE
                    engine.set("pause_at", drained + HISTORY_SIZE)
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
        norms = (engine.get(name) for name in ("residual", "first_norm", "tolerance", "inconsistency"))
        return SolveOutcome(Status(engine.get("status")), iterations, launches, history, *norms)

    def _progress(self, iterations: int, shape: tuple[int, ...]) -> Progress:
        engine, restarted = self.engine, self.engine.get("steps") == 0

        def x() -> NDArray[Any]:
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
            f"matrix: {self.A.stored(self.dtype)}, {self.engine.plan.program.dtype}",
        ]
        return explain(self.engine, heading, iteration="step")
