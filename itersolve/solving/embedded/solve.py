"""One solve with memory of its own, as the steps that a graph needs, and what the device reports of its runs."""

from __future__ import annotations

import weakref
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from itersolve.backends.cuda.engine import CudaEngine
from itersolve.compiler.plan import PHASE_WORD
from itersolve.compiler.stage_writer import Copy
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.elementwise import elementwise_shape
from itersolve.gpu.kernel_writer import KernelWriter
from itersolve.gpu.memory import GpuArray, MappedWords
from itersolve.gpu.signatures import View
from itersolve.gpu.stream import Stream
from itersolve.methods.restart_loop import HISTORY_SIZE, RUNNING, Accuracy, Answer
from itersolve.modes.nested import NestedSolve
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.result import Result, Status
from itersolve.solving.advice import warn_of_doubt, warn_of_failure, what_was_tried
from itersolve.solving.candidates import Candidate
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.embedded import kernels
from itersolve.solving.embedded.kernels import TALLY_WORDS
from itersolve.solving.embedded.operands import Operands
from itersolve.solving.embedded.refresh import Refresh
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.request import NEVER, Precision
from itersolve.solving.results import result_of
from itersolve.support.dtypes import INDEX, INT, REAL, HostArray


class System(NamedTuple):
    """What is solved, and how."""

    A: LinearOperator
    M: SetUpPreconditioner
    candidate: Candidate
    precision: Precision
    refresh: Refresh | None = None


class Options(NamedTuple):
    """The solver's own."""

    limits: dict[str, float]
    guess: Vector | None
    warns: bool


class Tally(NamedTuple):
    """Of the runs since it was cleared."""

    solves: int
    iterations: int
    status: Status | None  # of the last
    failures: int
    doubts: int  # solves that converged, to an x that is probably inaccurate


class EmbeddedSolve:
    """Whoever runs it waits for the device before dropping it."""

    def __init__(self, chain: FallbackChain, system: System, options: Options, is_persistent: bool) -> None:
        self.system, self._options, self._chain, queue = system, options, chain.for_operator(chain.A), system.A.queue
        target = replace(chain.target, mode="persistent" if is_persistent else "plain", unroll=None)
        self._compiled = CompiledSolve(system.A, chain.nullspace, system.candidate, system.precision, target, system.M)
        engine = self._compiled.engine
        assert isinstance(engine, CudaEngine)
        self._engine, self.gpu, self._dtype = engine, engine.stream.device, system.precision.working
        weakref.finalize(self, engine.close).atexit = False
        self._compiled.reset(self._compiled.engine, options.limits, 1.0, NEVER)
        engine.words[PHASE_WORD] = engine.plan.phase("check")
        self._tally = queue.take(np.concatenate([np.zeros(TALLY_WORDS, INT), *[engine.words] * kernels.COPIES]), INT)
        self._guess_taken = guess.copy() if isinstance(guess := options.guess, np.ndarray) else None
        self._guess = guess if self._guess_taken is None else queue.take(self._guess_taken, self._dtype)
        # The entries that a failure had are gone by the time it is reported.
        self._tried = what_was_tried(
            chain, [system.candidate], system.precision, {}, looks_at_entries=not system.refresh
        )
        queue.wait()

    @property
    def users_arrays(self) -> list[DeviceArray]:
        """Those that it reads by reference, beside its operands."""
        guess = self._options.guess
        return [*self._engine.users_arrays, *([guess] if isinstance(guess, DeviceArray) else [])]

    @property
    def has_present_guess(self) -> bool:
        """False if the solver's own `x0` is on the host, and has been changed."""
        guess = self._options.guess
        return self._guess_taken is None or np.array_equal(self._guess_taken, cast(HostArray, guess))

    @property
    def needs_while_nodes(self) -> bool:
        return self._engine.mode != "persistent"

    def write_beginning(self, writer: KernelWriter, given: Operands[str], rtol_is_array: bool) -> None:
        """The operands are expressions in that kernel."""
        engine, plan, lines = self._engine, self._engine.plan, writer.lines
        if given.values is not None:
            self._write_new_values(writer, given.values)
        b, x = (self._vector(writer, name, 0) for name in ("b", "solution"))
        x0, guess = given.x0, self._guess
        if x0 is None and isinstance(guess, GpuArray):
            x0 = writer.by_value(View.compact(guess.address, guess.shape, guess.dtype))
        elif x0 is None and isinstance(guess, DeviceArray):
            x0 = writer.by_value(guess.view)
        lines.append(f"take_entries({b}, {given.b})")
        lines.append(f"take_entries({x}, {x0})" if x0 else f"clear_entries({x}, {given.b}.size)")
        rtol = given.rtol or writer.by_value(np.float64(self._options.limits["rtol"]))
        rtol += ".flat[0]" * rtol_is_array
        integers, reals = (writer.pointer(engine.address_of("scalars"), dtype) for dtype in (INT, REAL))
        tally = writer.pointer(self._address(0), INT)
        lines.append(f"reset_scalars({integers}, {reals}, {plan.words}, {tally}, {plan.scalars['rtol'].word}, {rtol})")

    def _write_new_values(self, writer: KernelWriter, values: str) -> None:
        refresh = self.system.refresh
        assert refresh is not None

        def pointer(array: object) -> str:
            assert isinstance(array, GpuArray)
            return writer.pointer(array.address, array.dtype)

        stored, order, firsts = pointer(refresh.values), refresh.order.order, refresh.order.firsts
        if order is None:
            writer.lines.append(f"take_entries({stored}, {values})")
        else:
            size = writer.by_value(np.int64(refresh.values.size))
            places = f"{pointer(order)}, {pointer(order if firsts is None else firsts)}, {firsts is not None}"
            writer.lines.append(f"gather_entries({stored}, {size}, {values}, {places})")
        writer.lines += ["if cuda.grid(1) == 0:", f"    {pointer(refresh.has_run)}[0] = 1"]

    def write_ending(self, writer: KernelWriter, out: str) -> None:
        """Lines that follow run in one thread, and see `status`, which is 0 if the solve was cancelled."""
        plan, integers = self._engine.plan, writer.pointer(self._engine.address_of("scalars"), INT)
        status, answer, iterations = (f"{integers}[{plan.scalars[n].word}]" for n in ("status", "answer", "iterations"))
        tally = writer.pointer(self._address(0), INT)

        def real(name: str) -> str:
            slot = plan.scalars[name]
            return f"{writer.pointer(self._engine.address_of('scalars') + 8 * slot.word, slot.dtype)}[0]"

        def current(name: str) -> str:
            first, flip = self._vector(writer, name, 0), plan.vectors[name].flip
            return f"({self._vector(writer, name, 1)} if {integers}[{flip.word}] else {first})" if flip else first

        writer.lines += [
            f"status = {status}",
            f"if status != {RUNNING}:",
            f"    x = {current('best')} if {answer} == {Answer.BEST.value} else {current('solution')}",
            f"    give_entries({out}, x, {answer} == {Answer.ZERO.value})",
            f"if not is_last_thread({writer.pointer(self._address(kernels.TICKET), INDEX)}):",
            "    return",
            f"doubt = is_doubtful(Accuracy({', '.join(map(real, Accuracy._fields))}))",
            f"count_solve({tally}, {integers}, {plan.words}, status, {iterations}, doubt)",
        ]

    def nested(
        self, name: str, beginning: KernelWriter, ending: KernelWriter, refreshes: bool, signals: MappedWords | None
    ) -> NestedSolve:
        """If the beginning returns early, the rest changes nothing. `signals` can cancel the solve."""
        gpu, rows, refresh = self.gpu, self.system.A.rows, self.system.refresh if refreshes else None
        items = max(rows, self._engine.plan.words, refresh.values.size if refresh else 0)
        first = beginning.own_launch(gpu, "begin solve", elementwise_shape(gpu, items))
        last = ending.own_launch(gpu, "end solve", elementwise_shape(gpu, rows))
        loop = self._engine.nested(signals, self._address(kernels.STARTED_AT))
        return NestedSolve(name, (first, *([refresh.tape] if refresh else ()), loop, last))

    def unguarded(self, name: str, given: Operands[View | np.generic]) -> NestedSolve:
        """For a graph that runs it every time."""
        beginning, ending = KernelWriter(kernels.LIBRARY), KernelWriter(kernels.LIBRARY)
        passed: Operands[str] = Operands._make(None if value is None else beginning.by_value(value) for value in given)
        self.write_beginning(beginning, passed, isinstance(given.rtol, View))
        self.write_ending(ending, ending.by_value(given.out))
        return self.nested(name, beginning, ending, given.values is not None, None)

    def note_running(self, is_running: bool) -> None:
        if (refresh := self.system.refresh) is not None:
            refresh.is_in_a_running_loop = is_running

    def clear_tally(self, stream: Stream) -> None:
        stream.zero(self._address(0), 8 * TALLY_WORDS)

    def read_tally(self, stream: Stream) -> Tally:
        """It waits for the stream. `result` and `warn` then go by what was read."""
        self._words, self._latest = np.empty(self._tally.size, INT), np.empty_like(self._engine.words)
        stream.download(self._words, self._address(0))
        stream.download(self._latest, self._engine.address_of("scalars"))
        stream.wait("reading the outcome of a solve")
        solves, iterations, status, failures, doubts = self._words[: kernels.DOUBTS + 1].tolist()
        return Tally(solves, iterations, Status(status) if solves else None, failures, doubts)

    def result(self, x: object) -> Result:
        """Of the latest run. It gives the warning too."""
        engine = self._engine
        engine.words[:] = self._latest
        has_history = self._chain.target.keeps_history and engine.get("iterations") <= HISTORY_SIZE
        return self._result(x, [engine.read_log("history", engine.get("iterations"))] if has_history else [], "")

    def warn(self, tally: Tally, label: str, failed: str) -> None:
        """Of the latest doubt, and of the latest failure, whose warning begins with `failed`."""
        copies = self._words[TALLY_WORDS:].reshape(kernels.COPIES, -1)
        if tally.doubts:
            self._engine.words[:] = copies[kernels.DOUBTFUL]
            how_often = f", in {tally.doubts:,} of {tally.solves:,} solves" * (tally.solves > 1)
            self._result(None, [], f"{label}{how_often}: ")
        if tally.failures:
            self._engine.words[:] = copies[kernels.FAILED]
            self._result(None, [], failed)

    def _result(self, x: object, history: list[HostArray], context: str) -> Result:
        outcome = self._compiled.outcome(self._compiled.engine, 0, history)
        mode = "conditional" if self.needs_while_nodes else "persistent"
        timings = {"setup": 0.0, "compile": 0.0, "solve": 1e-9 * int(self._words[kernels.NANOSECONDS])}
        result = result_of([outcome], x, self._engine.device, mode, timings)
        if self._options.warns and not result.converged:
            warn_of_failure(result, outcome.first_residual, outcome.tolerance, self._tried, context)
        elif self._options.warns:
            warn_of_doubt(outcome.accuracy, self._chain, context)
        return result

    def _vector(self, writer: KernelWriter, name: str, copy: int) -> str:
        buffer = self._engine.plan.vectors[name]
        return writer.pointer(self._engine.address_of(Copy(buffer, copy)), buffer.dtype)

    def _address(self, word: int) -> int:
        assert isinstance(self._tally, GpuArray)
        return self._tally.address + 8 * word
