"""One method on one matrix, compiled for one type: the host's side of the cycle."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.batch import Batch
from itersolve.backends.cuda.engine import CudaEngine
from itersolve.backends.cuda.values import Destination, Tiles, ValueWriter
from itersolve.backends.explain import explain
from itersolve.choice import Choice
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.transfer import compact_view, read_into
from itersolve.handles import Cancellation
from itersolve.methods.cycle import HISTORY_SIZE, RUNNING, Answer, Cycle
from itersolve.operators.diagonals import DiagonalMatrix
from itersolve.operators.nullspace import Nullspace
from itersolve.operators.pattern import Pattern
from itersolve.operators.storage import StoredMatrix
from itersolve.operators.system import System
from itersolve.preconditioners.preconditioner import IDENTITY, Inverse
from itersolve.profiles import Stopwatch
from itersolve.program.matrix import TILE
from itersolve.program.plan import Plan
from itersolve.program.planner import make_plan
from itersolve.program.state import Trip
from itersolve.result import Status
from itersolve.target import Target

NEVER = np.iinfo(np.int64).max


class Progress(NamedTuple):
    iterations: int
    estimate: float  # of the residual's norm
    restarted: bool
    x: Callable[[], NDArray[Any]]  # on the host. GMRES has none but that of its last restart


@dataclass(frozen=True)
class Request:
    b: Vector
    x0: Vector | None
    x: Vector  # may be x0
    limits: dict[str, Any]  # rtol, atol and maxiter
    history: bool
    stream: int | None
    stopwatch: Stopwatch | None = None
    watch: Callable[[Progress], None] | None = None  # sees every iteration but the last; not with history


@dataclass(frozen=True)
class Outcome:
    status: Status
    iterations: int
    launches: int
    history: list[NDArray[np.float64]]
    residual: float
    first_residual: float
    tolerance: float
    inconsistency: float


class Change(NamedTuple):
    A: System
    M: Inverse
    plan: Plan
    trip: Trip


class Attempt:
    def __init__(self, A: System, nullspace: Nullspace | None, choice: Choice, dtype: np.dtype[Any], target: Target):
        self.choice, self.dtype, self._nullspace, self._target = choice, dtype, nullspace, target
        self.A, self.M = A, self._set_up_preconditioner(A)
        cycle = Cycle(choice.method, A, self.M, dtype, nullspace)
        self.engine = target.engine(make_plan(cycle.program(target.keeps_history)), cycle.trip)
        self._value_writers: dict[Pattern, ValueWriter] = {}
        self._batches: dict[tuple[Any, ...], Batch] = {}

    def _set_up_preconditioner(self, A: System) -> Inverse:
        return IDENTITY if self.choice.preconditioner is None else self.choice.preconditioner._set_up(A, self.dtype)

    def prepare(self, A: System, policy: str) -> Change:
        """The slow part of an update, which changes nothing yet."""
        if policy == "keep":
            M = self.M
        else:
            M = self.M.refresh(A) if policy == "refresh" and self.M.refresh else self._set_up_preconditioner(A)
        cycle = Cycle(self.choice.method, A, M, self.dtype, self._nullspace)
        return Change(A, M, make_plan(cycle.program(self._target.keeps_history)), cycle.trip)

    def update(self, change: Change) -> None:
        """Keeps the engine, with its graphs, if the new plan differs only in the entries of its operands."""
        A, M, plan, trip = change
        with self.engine.active():
            adopted = self.engine.adopt(plan)
        if not adopted:
            old, self.engine, self._value_writers = self.engine, self._target.engine(plan, trip), {}
            old.close()
        self.A, self.M, self._batches = A, M, {}

    @property
    def takes_values(self) -> bool:
        """Whether new values change nothing but the matrix and its Jacobi scaling."""
        return (self.M is IDENTITY or self.M.scaling is not None) and not self.choice.method._looks_at_values

    @property
    def matrix(self) -> StoredMatrix:
        matrix = self.A.stored(self.dtype)
        assert isinstance(matrix, StoredMatrix)
        return matrix

    @property
    def has_table(self) -> bool:
        return isinstance(matrix := self.matrix, DiagonalMatrix) and matrix.is_table

    def write_values(self, pattern: Pattern, values: NDArray[Any], policy: str) -> None:
        """In place, unless they outgrow a table: then `A` is a new system."""
        new, matrix = self.A.with_matrix(pattern.with_values(pattern.gather(values, self.A.dtype))), self.matrix
        changes: list[tuple[NDArray[Any], NDArray[Any]]] = [(matrix.values, new.values)]
        if isinstance(matrix, DiagonalMatrix):
            fresh = new.stored(self.dtype)
            assert isinstance(fresh, DiagonalMatrix)
            if fresh.layout != matrix.layout:
                self.update(self.prepare(new, policy))
                return
            changes = [(matrix.values, fresh.values), *[(matrix.codes, fresh.codes)] * matrix.is_table]
        if self.M.scaling is not None and policy != "keep":
            scaling = self._set_up_preconditioner(new).scaling
            assert scaling is not None
            changes.append((self.M.scaling.factors, scaling.factors))
        if isinstance(matrix, DiagonalMatrix):
            self.A.values[:] = new.values
        self.A.forget()
        with self.engine.active():
            for operand, entries in changes:
                operand[:] = entries
                self.engine.reload(operand)

    def write_device_values(self, pattern: Pattern, values: DeviceArray, policy: str, stream: int | None) -> bool:
        """False, with nothing changed, if rows that share their place in a table would now differ."""
        engine, matrix, scaling = self.engine, self.matrix, None if policy == "keep" else self.M.scaling
        assert isinstance(engine, CudaEngine)
        codes = engine.address_of(matrix.codes) if isinstance(matrix, DiagonalMatrix) and matrix.is_table else None
        stored = Destination(engine.address_of(matrix.values), matrix.values, codes)
        factors = None if scaling is None else Destination(engine.address_of(scaling.factors), scaling.factors)
        with engine.active(), ExitStack() as held:
            engine.follow_arrays([values], stream)
            writer = self.value_writer(pattern)
            writer.write(compact_view(engine.stream, values, held), 1, stored, factors, scaling)
            engine.finish_copies()
        return not writer.was_refused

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
            answer = f"whole[{self.engine.plan.scalars['answer'].word}]"
            choice = f"solution[i] = best[i] if {answer} == {Answer.BEST.value} else 0"
            self._batches[tuple(own)] = Batch(
                self.engine, own, [f"if {answer} != {Answer.LATEST.value}:", f"    {choice}"]
            )
        return self._batches[tuple(own)]

    def fetch_values(self) -> None:
        """Brings the host's copies up to date with values that were written on the device."""
        engine, matrix = self.engine, self.matrix
        assert isinstance(engine, CudaEngine)
        with engine.active():
            for operand in (matrix.values, *([self.M.scaling.factors] if self.M.scaling else [])):
                read_into(engine.stream, engine.address_of(operand), operand.dtype, operand)
        if isinstance(matrix, DiagonalMatrix):
            self.A.values[:] = matrix.entries()
        self.A.forget()

    def start(self, request: Request, cancellation: Cancellation) -> Callable[[], Outcome]:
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

    def _complete(self, request: Request, cancellation: Cancellation) -> Outcome:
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
        return Outcome(Status(engine.get("status")), iterations, launches, history, *norms)

    def _progress(self, iterations: int, shape: tuple[int, ...]) -> Progress:
        engine, restarted = self.engine, self.engine.get("steps") == 0

        def x() -> NDArray[Any]:
            solution, correction = np.zeros(shape, self.dtype), np.zeros(shape, self.dtype)
            engine.read("solution", solution)
            if "method.x" in engine.plan.vectors:
                engine.read("method.x", correction)
            if (pending := self.choice.method._pending_step) is not None and not restarted:
                length, direction = pending
                engine.read(f"method.{direction}", last := np.zeros(shape, self.dtype))
                correction += engine.get(f"method.{length}") * last
            return np.asarray(solution + engine.get("scale") * correction)

        return Progress(iterations, engine.get("estimate") * engine.get("scale"), restarted, x)

    def explain(self) -> str:
        heading = [
            f"method: {self.choice.method.name}, preconditioner: {self.choice.preconditioner_name or 'none'}"
            + f" ({self.M.description})" * bool(self.M.description),
            f"matrix: {self.A.stored(self.dtype)}, {self.engine.plan.program.dtype}",
        ]
        return explain(self.engine, heading, iteration="step")
