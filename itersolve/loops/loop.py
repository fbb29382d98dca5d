"""Loop: a user's own kernels, run until one of them says stop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NoReturn, Self

import numpy as np

from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.device import Device, get_device, gpu_index, is_simulated, why_no_gpu
from itersolve.gpu.stream import stream_handle
from itersolve.loops import dot
from itersolve.loops.body import Body, Bound, Swap
from itersolve.loops.calls import Call, elementwise_call, kernel_call
from itersolve.loops.operands import Fixed, Param, Word, as_operand
from itersolve.loops.outcome import Outcome
from itersolve.loops.placeholders import ParamTypes, PlaceholderValues
from itersolve.loops.runner import GpuRunner
from itersolve.loops.simulated import SimulatedRunner
from itersolve.loops.solves import embedded, solve_call, why_not_round
from itersolve.modes.choice import GPU_MODES, check_mode, check_unroll, why_not_on
from itersolve.solving.embedded.operands import Operands
from itersolve.support.checks import check_integer
from itersolve.support.handles import CallLock, Cancellation, Handle, Start
from itersolve.support.interrupts import uninterrupted
from itersolve.support.profiles import Profile, Stopwatch

_NO_LIMIT = int(np.iinfo(np.int64).max)
Params = Mapping[Any, object] | None


class Loop:
    """Runs its stages in order, again and again, exactly as a Python `while` loop would.

    The iteration that sets `stop[0]` runs to its end, and nothing runs after it. Wherever an array, a scalar, a grid
    or a block goes, a `Param` may stand.
    """

    def __init__(
        self, mode: str = "auto", unroll: int | str = "auto", *, device: str = "auto", stream: object = None
    ) -> None:
        self._mode, self._unroll = check_mode(mode), check_unroll(unroll)
        if mode == "persistent":
            raise ValueError("mode 'persistent' is not for a Loop, whose kernels stay separate: try 'conditional'")
        self._device_index, self._stream = gpu_index(device, ("auto",)), stream
        stream_handle(stream)
        self._body, self._calls = Body(), CallLock("Loop")
        self._types: ParamTypes = {}
        self._runner: GpuRunner | SimulatedRunner | None = None

    @property
    def stop(self) -> Word:
        """Pass it to a kernel, which gets an int32 array of one entry. It is zero when a run begins."""
        return self._body.stop

    @property
    def iteration(self) -> Word:
        """Pass it to a kernel, which gets an int64 array of one entry: the iterations finished so far."""
        return self._body.iteration

    def add(
        self,
        kernel: object,
        grid: object,
        block: object,
        args: Sequence[object] = (),
        *,
        shared_bytes: int = 0,
        name: str | None = None,
    ) -> None:
        """Adds a stage that runs an unchanged `numba.cuda` kernel. A grid may be a function of the bound values."""
        self._append(kernel_call(self._next_stage, kernel, grid, block, args, shared_bytes, name))

    def fill(self, array: object, value: object, *, name: str | None = None) -> None:
        """Adds a stage that sets every entry of an array."""
        self._append(elementwise_call(self._next_stage, "fill", array, value, name))

    def copy(self, dst: object, src: object, *, name: str | None = None) -> None:
        """Adds a stage that copies between two arrays of one shape."""
        self._append(elementwise_call(self._next_stage, "copy", dst, src, name))

    def solve(
        self,
        solver: object,
        b: object,
        *,
        out: object,
        x0: object = None,
        values: object = None,
        rtol: object = None,
        name: str | None = None,
    ) -> None:
        """Adds `solver.solve(b, x0, out=out)`, after `solver.update(values=values)` if there are any.

        It runs the solver's present method and preconditioner. If it fails, the loop ends there, with a warning.
        `rtol` may be a number, a Param or an array of one entry.
        """
        self._append(solve_call(self._next_stage, solver, Operands(out, b, x0, values, rtol), name))

    def swap(self, a: object, b: object) -> None:
        """Adds `a, b = b, a`. After a run, each array holds what its name would."""
        left, right = as_operand(a, "the first array of swap"), as_operand(b, "the second array of swap")
        if not (isinstance(left, Param | Fixed) and isinstance(right, Param | Fixed)):
            raise TypeError("swap takes two of your own arrays, or Params for them")
        self._append(Swap(left, right))

    def run(self, params: Params = None, *, maxiter: int | None = None, stream: object = None) -> Outcome:
        """Runs until `stop` is set, or for `maxiter` iterations. Host arrays are copied once each way."""
        return self._calls.run(self._start(params, maxiter, stream), self._abort)

    def submit(self, params: Params = None, *, maxiter: int | None = None, stream: object = None) -> Handle[Outcome]:
        """As `run`, without waiting. The handle has `done()`, `result()` and `cancel()`."""
        return self._calls.submit(self._start(params, maxiter, stream), self._abort)

    def profile(self, params: Params = None, *, maxiter: int | None = None, stream: object = None) -> Profile:
        """As `run`, but returns each stage's time, count and share."""
        stopwatch = Stopwatch()
        self._calls.run(self._start(params, maxiter, stream, stopwatch), self._abort)
        return stopwatch.profile()

    def to_dot(self) -> str:
        """One iteration, in Graphviz's language."""
        self._calls.check_open()
        steps = [(s.name, s.operation) if isinstance(s, Call) else ("swap", "swap") for s in self._body.steps]
        steps.append(("stop?", "test"))
        names = [f"n{number}" for number in range(len(steps))]
        lines = [dot.node(name, *step) for name, step in zip(names, steps, strict=True)]
        lines += [*(dot.edge(*pair) for pair in pairwise(names)), dot.edge(names[-1], names[0], "no")]
        return "\n".join(dot.block("digraph", lines))

    def close(self) -> None:
        """Cancels a run that is under way, and frees the loop's memory now rather than when it is dropped."""
        self._calls.close(self._release)

    def _release(self) -> None:
        self._forget_graphs()
        self._body = Body()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Loop cannot be pickled or copied, because it holds graphs and device memory: make another")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def _next_stage(self) -> str:
        return f"stage {len(self._body.calls) + 1}"

    def _append(self, step: Call | Swap) -> None:
        @uninterrupted()
        def change() -> None:
            self._body.append(step)
            self._forget_graphs()

        self._calls.call(change, changes=True)

    def _forget_graphs(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None:
            runner.close()

    def _start(
        self, params: Params, maxiter: object, stream: object, stopwatch: Stopwatch | None = None
    ) -> Start[Outcome]:
        limit = _NO_LIMIT if maxiter is None else min(check_integer("maxiter", maxiter, 0), _NO_LIMIT)
        handle = stream_handle(self._stream if stream is None else stream)

        def start(cancellation: Cancellation) -> Callable[[], Outcome]:
            if not self._body.calls:
                raise ValueError("this Loop has no stages: add one with add(), solve(), fill() or copy()")
            if maxiter is None and not self._body.can_stop:
                raise ValueError("this Loop would never end: pass loop.stop to a kernel, or give maxiter")
            bindings = PlaceholderValues(params, self._types)
            bound = self._body.bind(bindings)
            if self._runner is None and is_simulated():
                self._runner = SimulatedRunner(self._body, self._mode)
            self._runner = self._runner or GpuRunner(self._body, self._gpu(bound), self._mode, self._unroll)
            complete = self._runner.start(bound, limit, handle, stopwatch, cancellation)
            self._body.targets.note_writes(bound.values)
            self._types = bindings.types
            return complete

        return start

    def _abort(self) -> None:
        if self._runner is not None:
            self._runner.abort()

    def _gpu(self, bound: Bound) -> Device:
        if reason := why_no_gpu():
            raise ValueError(f"a Loop needs a GPU, but {reason}. To try it without one, set NUMBA_ENABLE_CUDASIM=1")
        arrays = (value.device_index for value in bound.values.values() if isinstance(value, DeviceArray))
        return get_device(next(index for index in (self._device_index, *arrays, 0) if index is not None))

    def _arrays(self, params: Params) -> list[Vector]:
        self._calls.check_open()
        values = self._body.bind(PlaceholderValues(params, self._types)).values.values()
        return [value for value in values if not isinstance(value, np.generic)]

    def _modes(self, params: Params) -> list[str]:
        if is_simulated():
            return ["plain"]
        gpu = self._gpu(bound := self._body.bind(PlaceholderValues(params, self._types)))
        solves = embedded(self._body.calls, bound.values, gpu, {})
        return [mode for mode in GPU_MODES if not (why_not_on(gpu, mode) or why_not_round(solves, mode))]

    def _in_mode(self, mode: str, unroll: int | str | None) -> Loop:
        """The same stages, driven in another way."""
        self._calls.check_open()
        twin = Loop(mode, (self._unroll or "auto") if unroll is None else unroll, stream=self._stream)
        twin._body, twin._device_index = self._body, self._device_index
        return twin
