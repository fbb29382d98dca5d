"""Runs a user's loop on a GPU."""

import contextlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from itersolve.errors import Error, UnsuitableMode
from itersolve.gpu.arrays import DeviceArray, wait_for_producers
from itersolve.gpu.device import Device
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import DeviceMemory, MappedWords
from itersolve.gpu.stream import Stream
from itersolve.loops import guard
from itersolve.loops.body import Body, Bound
from itersolve.loops.calls import Call, clear_exception, raise_exception
from itersolve.loops.operands import Param
from itersolve.loops.outcome import Outcome, SolveStage
from itersolve.loops.solves import Embedded, arrays_read_by, embedded, failure_in, in_turn, why_not_round
from itersolve.loops.staging import Staging
from itersolve.modes.choice import build_mode, resolve_mode
from itersolve.modes.mode import Mode
from itersolve.modes.profiling import Profiling
from itersolve.support.handles import Cancellation
from itersolve.support.profiles import Stopwatch

_KEPT_BINDINGS = 4  # sets of arrays and grids whose graphs are kept


class GpuRunner:
    def __init__(self, body: Body, device: Device, mode: str, unroll: int | None) -> None:
        self._body, self._device, self._mode_name, self._unroll = body, device, resolve_mode(device, mode), unroll
        self._is_automatic, self._solves = mode == "auto", Embedded()
        self._layout = guard.StateLayout(body)
        with device.context:
            self._stream = Stream(device)
            self._state = DeviceMemory(self._stream, self._layout.initial.nbytes)
            self._mirror = MappedWords(device, len(self._layout.initial))
            self._signals = MappedWords(device, guard.ALL_SIGNALS)
        self._guarded = guard.GuardedLoop(device, body, self._layout, self._state.address, self._signals)
        self._staging = Staging(self._stream)
        self._built: dict[Hashable, tuple[Mode, dict[Call, Launch]]] = {}
        self._running: Mode | None = None

    def start(
        self, bound: Bound, maxiter: int, stream: int | None, stopwatch: Stopwatch | None, cancellation: Cancellation
    ) -> Callable[[], Outcome]:
        self.abort()  # a second Ctrl-C may have cut the last one short
        with self._device.context:
            self._embed_solves(bound, is_profiled=stopwatch is not None)
            mode, debugged = self._mode_for(bound, stopwatch)
            if maxiter == 0:
                solves = (SolveStage(0, None),) * len(self._solves)
                return lambda: Outcome(iterations=0, stopped=False, launches=0, mode=self._mode_name, solves=solves)
            arrays = [value for value in bound.values.values() if isinstance(value, DeviceArray)]
            wait_for_producers(self._stream, [*arrays, *arrays_read_by(self._solves)], stream)
            self._staging.copy_in()
            self._upload_state(bound, maxiter)
            for launch in debugged.values():
                clear_exception(launch, self._stream)
            with in_turn(self._solves, self._stream):
                self._running = mode
                for solve in self._solves.values():
                    solve.clear_tally(self._stream)
                    solve.note_running(True)
            mode.start(guard.RUNNING)
            if stream is not None:
                self._stream.precede(stream)
        return lambda: self._complete(mode, debugged, bound, maxiter, cancellation)

    def abort(self) -> None:
        """The arrays are left as they are after a whole number of iterations, or before a solve that was long."""
        if self._running is not None:
            with contextlib.suppress(Error), self._device.context:
                self._running.abort()
                self._staging.copy_back()
            self._note_end()

    def _note_end(self) -> None:
        for solve in self._solves.values():
            solve.note_running(False)
        self._running = None  # last, so that `abort` can finish this after Ctrl-C

    def close(self) -> None:
        self.abort()
        self._forget_graphs()
        self._solves = {}
        for resource in (self._staging, self._state, self._mirror, self._signals, self._stream):
            resource.close()

    def _forget_graphs(self) -> None:
        while self._built:
            self._built.popitem()[1][0].close()

    def _embed_solves(self, bound: Bound, is_profiled: bool) -> None:
        if (solves := embedded(self._body.calls, bound.values, self._device, self._solves)) != self._solves:
            mode = resolve_mode(self._device, "auto") if self._is_automatic else self._mode_name
            if (reason := why_not_round(solves, mode)) and not self._is_automatic:
                raise UnsuitableMode(f"mode {mode!r} cannot run this Loop: {reason}. Use mode='auto'")
            self._forget_graphs()
            self._solves, self._mode_name = solves, "plain" if reason else mode
        if is_profiled and (reason := why_not_round(solves, "explicit")):
            raise ValueError(f"profile() times the stages inside a graph, but {reason}")

    def _mode_for(self, bound: Bound, stopwatch: Stopwatch | None) -> tuple[Mode, dict[Call, Launch]]:
        """The graphs for these arrays and grids, and the launches that can raise exceptions."""
        staged = self._staging.place(bound.values)
        placed: dict[Any, Any] = {
            leaf: value.view if isinstance(value, DeviceArray) else staged.get(leaf, value)
            for leaf, value in bound.values.items()
        }
        key = tuple(value for value in placed.values() if not isinstance(value, np.generic)), bound.shapes
        if stopwatch is None and key in self._built:
            self._built[key] = built = self._built.pop(key)  # the most recent goes last
            for call in self._body.calls:
                if call.operation == "fill" and isinstance(call.args[1], Param):
                    call.check(placed | self._guarded.words)
            return built

        for value in bound.values.values():
            if isinstance(value, DeviceArray):
                value.check_on(self._device.index)
        schedule, launches = self._guarded.schedule(placed, bound, self._solves)
        debugged = {call: launch for call, launch in launches.items() if call.is_debug}
        if stopwatch is not None:
            return Profiling(schedule, self._stream, stopwatch), debugged
        if len(self._built) == _KEPT_BINDINGS:
            self._built.pop(next(iter(self._built)))[0].close()
        self._built[key] = build_mode(self._mode_name, schedule, self._stream, self._unroll), debugged
        return self._built[key]

    def _upload_state(self, bound: Bound, maxiter: int) -> None:
        words = self._mirror.words
        words[:] = self._layout.initial
        # Noting the stage is a write across the bus, so the graph modes do it only where most faults are.
        words[guard.MAXITER], words[guard.TRACED_ITERATIONS] = maxiter, maxiter if self._mode_name == "plain" else 1
        for leaf, word in self._layout.scalar_word.items():
            if isinstance(value := bound.values[leaf], np.generic):
                words[word : word + 2].view(value.dtype)[0] = value
        self._signals.words[guard.STAGE] = 0
        self._stream.copy(self._state.address, self._mirror.address, words.nbytes)

    def _complete(
        self, mode: Mode, debugged: dict[Call, Launch], bound: Bound, maxiter: int, cancellation: Cancellation
    ) -> Outcome:
        """`bound` keeps the arrays alive until the device is done with them."""
        with self._device.context:
            try:
                mode.complete(cancellation)
            except Error as error:
                raise Error(f"{self._suspect()}: {error}") from error
            self._staging.copy_back()
            for call, launch in debugged.items():
                raise_exception(launch, call.label, self._stream)
            tallies = {call: solve.read_tally(self._stream) for call, solve in self._solves.items()}
        self._note_end()
        iterations, stopped = int(self._signals.words[guard.ITERATIONS_DONE]), bool(self._signals.words[guard.STOPPED])
        if not stopped and iterations < maxiter:
            cancellation.check()
        for call, tally in tallies.items():
            self._solves[call].warn(tally, call.label, failure_in(call, iterations))
        solves = tuple(SolveStage(tally.iterations, tally.status) for tally in tallies.values())
        return Outcome(
            iterations=iterations, stopped=stopped, launches=mode.launches, mode=self._mode_name, solves=solves
        )

    def _suspect(self) -> str:
        if stage := int(self._signals.words[guard.STAGE]):
            return f"{self._body.calls[stage - 1].label} failed"
        labels = ", ".join(call.label for call in self._body.calls if call.operation in ("kernel", "solve"))
        return f"one of {labels} failed after the first iteration, and mode='plain' would tell which"
