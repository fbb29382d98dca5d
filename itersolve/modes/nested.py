"""A whole solve as one step of a larger graph or loop."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from itersolve.gpu.control import control_launch
from itersolve.gpu.graphs import After, Builder, Step
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import MappedWords
from itersolve.gpu.stream import Stream
from itersolve.gpu.transfer import read_into
from itersolve.modes.schedule import CANCEL, FLAG, HALTED, Schedule

# A solve that has run for less takes no notice of Ctrl-C, so that the loop round it can mostly finish its iteration.
GRACE_NANOSECONDS = 250_000_000
_KERNELS_PER_TRIP = 24  # the end of a trip costs about as much as five surplus kernels
_ANY_PHASE = 0


@dataclass(frozen=True)
class InnerLoop:
    """A solve's kernels in WHILE nodes: one for its cycles, and in that one for the steps."""

    schedule: Schedule
    outer_signals: MappedWords
    started_at: int  # the address of the device's time at the start of the solve
    name = "the solve's loop"

    @property
    def _steps_per_trip(self) -> int:
        return max(1, _KERNELS_PER_TRIP // len(self.schedule.phases[self.schedule.body]))

    @property
    def kernels(self) -> int:
        return len(self.schedule.trip(self._steps_per_trip))

    def add_to(self, builder: Builder, after: After) -> After:
        schedule = self.schedule
        cycle, last, end_of_cycle = self._add_while(builder, _ANY_PHASE, after)
        started = cycle.add_chain([launch for phase in schedule.before for launch in schedule.phases[phase]])
        trip, stepped, end_of_trip = self._add_while(cycle, schedule.body, started)
        trip.add_chain([*schedule.phases[schedule.body] * self._steps_per_trip, end_of_trip])
        cycle.add_chain([*(step for phase in schedule.after for step in schedule.phases[phase]), end_of_cycle], stepped)
        return last

    def _add_while(self, builder: Builder, phase: int, after: After) -> tuple[Builder, After, Launch]:
        """Returns its body, the node, and the test, which must also end the body."""
        condition, cancel = builder.new_condition(), self.outer_signals.address + 8 * CANCEL
        words = self.schedule.phase_address, phase, self.started_at, GRACE_NANOSECONDS, cancel
        test = control_launch(builder.device, "go_on_in", int(condition), *words)
        return *builder.add_conditional("WHILE", condition, builder.add_chain([test], after)), test

    def phases_by_hand(self, stream: Stream) -> Iterator[tuple[Step, ...]]:
        """What to queue next, each time that the stream has been waited for. At first that is nothing."""
        phase, started = np.zeros(1, np.int64), time.perf_counter_ns()
        yield ()
        read_into(stream, self.schedule.phase_address, phase.dtype, phase)
        self.schedule.signals.words[FLAG] = phase[0]  # the kernels announce only its changes
        while phase[0] != HALTED:
            if self.outer_signals.words[CANCEL] and time.perf_counter_ns() - started > GRACE_NANOSECONDS:
                return
            yield self.schedule.phases[int(phase[0])]
            phase[0] = self.schedule.signals.words[FLAG]


@dataclass(frozen=True, eq=False)
class NestedSolve:
    name: str
    steps: tuple[Step, ...]

    @property
    def kernels(self) -> int:
        return sum(step.kernels for step in self.steps)

    def add_to(self, builder: Builder, after: After) -> After:
        return builder.add_chain(self.steps, after)
