"""Puts the early-exit guard round a user's kernels, and ends each iteration on the device.

No guard reads `stop`: blocks of the kernel that sets it would skip their work if they started late. Guards read the
phase, which one thread changes after the iteration's last kernel. That thread also counts the iteration and moves the
names of swapped arrays, so every iteration of a graph has the same arguments.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from itersolve.gpu import elementwise
from itersolve.gpu.device import Device
from itersolve.gpu.graphs import Step
from itersolve.gpu.kernels import Library
from itersolve.gpu.launch import ONE, Launch
from itersolve.gpu.memory import MappedWords
from itersolve.gpu.signatures import ArrayType, View, load, stored_type
from itersolve.loops.body import Body, Bound, Swap
from itersolve.loops.calls import Call, Placed, Wrapper
from itersolve.loops.operands import Leaf, Param
from itersolve.loops.solves import Embedded, SolveCall, arrays_read_by
from itersolve.modes import schedule
from itersolve.modes.nested import NestedSolve
from itersolve.modes.schedule import CANCEL, FLAG, HALTED, SIGNALS, Schedule
from itersolve.solving.embedded import kernels as solve_kernels
from itersolve.solving.embedded.solve import EmbeddedSolve
from itersolve.support.dtypes import INT

RUNNING = 1
# Words on the device. After them come one for each swapped array, then two for each scalar Param.
PHASE, ITERATION, STOP, MAXITER, TRACED_ITERATIONS, LAST_LOOK = range(FIXED_WORDS := 6)
# Mapped words. STAGE still tells which stage was running after a fault has made the device unreadable.
ITERATIONS_DONE, STOPPED, STAGE = range(SIGNALS, ALL_SIGNALS := SIGNALS + 3)

_NANOSECONDS_BETWEEN_LOOKS = 2_000_000  # at the cancel word: each look crosses the bus


def _build(target: Any) -> dict[str, Any]:
    cuda, nanoseconds = target.cuda, target.nanoseconds

    @target.jit
    def note_stage(state: Any, signals: Any, stage: int) -> None:
        if state[ITERATION] < state[TRACED_ITERATIONS]:
            x, y, z = cuda.grid(3)
            if x == 0 and y == 0 and z == 0:
                signals[STAGE] = stage

    @target.jit
    def end_iteration(state: Any, signals: Any, failed: bool) -> None:
        done, now = state[ITERATION] + 1, nanoseconds()
        state[ITERATION] = done
        if done == state[TRACED_ITERATIONS]:
            signals[STAGE] = 0
        over = failed or state[STOP] != 0 or done >= state[MAXITER]
        if now - state[LAST_LOOK] > _NANOSECONDS_BETWEEN_LOOKS:
            state[LAST_LOOK] = now
            over = over or signals[CANCEL] != 0
        if over:
            signals[ITERATIONS_DONE], signals[STOPPED] = done, state[STOP]
            state[PHASE] = signals[FLAG] = HALTED

    @target.jit
    def end_midway(state: Any, signals: Any) -> None:
        signals[ITERATIONS_DONE], signals[STOPPED] = state[ITERATION], 0
        state[PHASE] = signals[FLAG] = HALTED

    return (
        elementwise.elementwise(target)
        | solve_kernels.build(target)
        | {
            "end_midway": end_midway,
            "call_regardless": target.call_regardless,
            "note_stage": note_stage,
            "end_iteration": end_iteration,
        }
    )


LIBRARY = Library(
    _build, (Path(__file__), Path(schedule.__file__), *elementwise.LIBRARY.files, *solve_kernels.LIBRARY.files)
)


class StateLayout:
    """Where a loop's words are, on the device and in the host's copy."""

    def __init__(self, body: Body) -> None:
        self.groups = body.swap_groups()
        swapped = [leaf for group in self.groups for leaf in group]
        self.holder_word = {leaf: FIXED_WORDS + k for k, leaf in enumerate(swapped)}  # which array has that name now
        first = (FIXED_WORDS + len(swapped) + 1) // 2 * 2
        params = [leaf for leaf in body.operands if isinstance(leaf, Param)]
        self.scalar_word: dict[Leaf, int] = {leaf: first + 2 * k for k, leaf in enumerate(params)}
        self.initial = np.zeros(first + 2 * len(params), np.int64)
        self.initial[PHASE] = RUNNING
        for group in self.groups:
            self.initial[[self.holder_word[leaf] for leaf in group]] = range(len(group))


class GuardedLoop:
    """Makes the schedule for one set of arrays and grids."""

    def __init__(self, device: Device, body: Body, layout: StateLayout, state: int, signals: MappedWords) -> None:
        self._device, self._body, self._layout, self._state, self._signals = device, body, layout, state, signals
        places = {body.stop: STOP, body.iteration: ITERATION}
        self.words: dict[Leaf, View] = {w: View.compact(state + 8 * at, (1,), w.dtype) for w, at in places.items()}

    def schedule(self, operands: Placed, bound: Bound, solves: Embedded) -> tuple[Schedule, dict[Call, Launch]]:
        body, placed = self._body, {**operands, **self.words}
        body.check(placed, arrays_read_by(solves))

        # A last stage that ends in one thread can end the iteration itself, which saves a kernel.
        last = body.calls[-1]
        ends_itself = (last.is_one_thread or last in solves) and not any(call.is_debug for call in body.calls)
        names: dict[Leaf, Leaf] = {leaf: leaf for leaf in self._layout.holder_word}  # as they were at the start
        shapes = dict(zip(body.calls, bound.shapes, strict=True))
        wrappers: dict[Call, Wrapper] = {}
        beginnings: dict[Call, Wrapper] = {}  # of the solves, whose endings are among the wrappers
        for step in body.steps:
            if isinstance(step, Swap):
                names[step.left], names[step.right] = names[step.right], names[step.left]
            elif isinstance(step, SolveCall):
                beginnings[step], wrappers[step] = self._round_solve(step, solves[step], placed, names)
            else:
                wrappers[step] = wrapper = self._traced(step)
                emit = self._operand_writer(wrapper, placed, names)
                wrapper.write_call(step, emit, go_on_after_error=ends_itself and step is last)

        if ends_itself:
            self._write_ending(wrappers[last], names, [])
        nested: dict[Call, NestedSolve] = {
            call: solve.nested(
                call.name, beginnings[call], wrappers.pop(call), call.operands.values is not None, self._signals
            )
            for call, solve in solves.items()
        }
        launches = {
            call: wrapper.launch(self._device, call, placed, shapes[call]) for call, wrapper in wrappers.items()
        }
        iteration: list[Step] = [launches.get(call) or nested[call] for call in body.calls]
        if not ends_itself:
            errors = [launch.kernel.error_address for call, launch in launches.items() if call.is_debug]
            self._write_ending(ending := self._guarded(RUNNING), names, errors)
            iteration.append(ending.own_launch(self._device, "end of iteration", (ONE, ONE)))

        phases = {RUNNING: tuple(iteration)}
        if self._layout.groups:
            phases[HALTED] = tuple(self._settle(group, placed) for group in self._layout.groups)
        return Schedule(phases, (), RUNNING, (), self._state, self._signals), launches

    def _guarded(self, phase: int) -> Wrapper:
        wrapper = Wrapper(LIBRARY)
        state, signals = (wrapper.pointer(address, INT) for address in (self._state, self._signals.address))
        wrapper.lines += [f"state, signals = {state}, {signals}", f"if state[{PHASE}] != {phase}:", "    return"]
        return wrapper

    def _traced(self, call: Call) -> Wrapper:
        wrapper = self._guarded(RUNNING)
        number = wrapper.by_value(np.int64(self._body.calls.index(call) + 1))
        wrapper.lines.append(f"note_stage(state, signals, {number})")
        return wrapper

    def _round_solve(
        self, call: SolveCall, solve: EmbeddedSolve, placed: Placed, names: dict[Leaf, Leaf]
    ) -> tuple[Wrapper, Wrapper]:
        """Its first and last kernels. Lines that are added to the last run in one thread, if it has converged."""
        beginning, ending = self._traced(call), self._guarded(RUNNING)
        emit, rtol = self._operand_writer(beginning, placed, names), call.operands.rtol
        given = call.looked_up({leaf: emit(leaf) for leaf in call.operands if leaf is not None})
        solve.write_beginning(beginning, given, rtol_is_array=rtol is not None and isinstance(placed[rtol], View))
        solve.write_ending(ending, self._operand_writer(ending, placed, names)(call.operands.out))
        on_failure = [*self._swaps(names), "end_midway(state, signals)", "return"]
        ending.lines += [f"if status != {solve_kernels.CONVERGED}:", *(f"    {line}" for line in on_failure)]
        return beginning, ending

    def _operand_writer(self, wrapper: Wrapper, placed: Placed, names: dict[Leaf, Leaf]) -> Callable[[Leaf], str]:
        """The function passes an operand to that kernel, and returns its expression there."""
        layout = self._layout
        members: dict[int, list[str]] = {}

        def emit(leaf: Leaf) -> str:
            value = placed[leaf]
            if leaf in names:
                index, group = next((k, group) for k, group in enumerate(layout.groups) if leaf in group)
                members[index] = members.get(index) or _members(wrapper, group, placed)
                word = layout.holder_word[names[leaf]]
                wrapper.lines.append(f"named_{word} = {_choice(members[index], f'state[{word}]')}")
                return f"named_{word}"  # a choice inside the call would get the user's kernel compiled twice
            if isinstance(leaf, Param) and isinstance(value, np.generic):  # from memory: no rebuild for a new value
                address = self._state + 8 * layout.scalar_word[leaf]
                return load(wrapper.pointer(address, stored_type(value.dtype)), "0", value.dtype)
            return wrapper.by_value(value)

        return emit

    def _swaps(self, names: dict[Leaf, Leaf]) -> list[str]:
        """The line, if any, for those of the iteration so far."""
        word = self._layout.holder_word
        new, old = (", ".join(f"state[{word[leaf]}]" for leaf in side) for side in (names, names.values()))
        return [f"{new} = {old}"] if names else []

    def _write_ending(self, wrapper: Wrapper, names: dict[Leaf, Leaf], errors: list[int]) -> None:
        wrapper.lines += self._swaps(names)
        raised = [f"{wrapper.pointer(address, np.dtype(np.int32))}[0] != 0" for address in errors]
        wrapper.lines.append(f"end_iteration(state, signals, {' or '.join(raised) or False})")

    def _settle(self, group: list[Leaf], placed: Placed) -> Launch:
        """Moves the entries, so that each array holds what its name refers to."""
        wrapper = self._guarded(HALTED)
        arrays = _members(wrapper, group, placed)
        holders = [f"state[{self._layout.holder_word[leaf]}]" for leaf in group]
        values = [f"v{k}" for k in range(len(group))]
        wrapper.lines += [
            f"if {' and '.join(f'{holder} == {k}' for k, holder in enumerate(holders))}:",
            "    return",
            f"for k in range(cuda.grid(1), {arrays[0]}.size, cuda.gridsize(1)):",
            *(f"    {value} = {array}.flat[k]" for value, array in zip(values, arrays, strict=True)),
            *(
                f"    {array}.flat[k] = {_choice(values, holder)}"
                for array, holder in zip(arrays, holders, strict=True)
            ),
        ]
        shape = elementwise.elementwise_shape(self._device, placed[group[0]].size)
        return wrapper.own_launch(self._device, "swap", shape)


def _members(wrapper: Wrapper, group: list[Leaf], placed: Placed) -> list[str]:
    """Passes every array of a group, as one type."""
    views = [view for leaf in group if isinstance(view := placed[leaf], View)]
    layout = views[0].layout if len({view.layout for view in views}) == 1 else "A"
    return [wrapper.parameter(ArrayType(view.dtype, len(view.shape), layout), view.words) for view in views]


def _choice(options: list[str], index: str) -> str:
    return (
        "(" + "".join(f"{option} if {index} == {k} else " for k, option in enumerate(options[:-1])) + f"{options[-1]})"
    )
