"""The plain mode for steps that are a library's calls as well as kernels. It can time them."""

from itertools import pairwise
from typing import cast

from itersolve.gpu.launch import Calls
from itersolve.gpu.stream import Event, Stream
from itersolve.modes.plain import Plain
from itersolve.modes.schedule import Schedule
from itersolve.support.profiles import Stopwatch


class PlainCalls(Plain):
    def __init__(self, schedule: Schedule, stream: Stream, stopwatch: Stopwatch | None = None) -> None:
        super().__init__(schedule, stream, (1,))
        self._stopwatch = stopwatch

    def _launch_each(self, phase: int) -> None:
        steps = cast(tuple[Calls, ...], self.schedule.phases.get(phase, ()))
        self.launches += len(steps)
        if self._stopwatch is None:
            for step in steps:
                step.enqueue(self.stream)
            return
        events = [Event(self.stream.device, timed=True) for _ in range(len(steps) + 1)]
        self.stream.mark(events[0])
        for step, event in zip(steps, events[1:], strict=True):
            step.enqueue(self.stream)
            self.stream.mark(event)
        self.stream.wait("profiling the loop")
        for step, (before, after) in zip(steps, pairwise(events), strict=True):
            self._stopwatch.add(step, step.name, after.seconds_since(before))
