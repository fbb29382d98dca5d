"""The plain mode for a schedule in which the host takes some of the steps."""

from collections.abc import Callable, Mapping, Sequence

from itersolve.gpu.launch import Launch
from itersolve.gpu.stream import Stream
from itersolve.modes.plain import Plain
from itersolve.modes.schedule import Schedule

Step = Launch | Callable[[], None]


class Interleaved(Plain):
    def __init__(self, schedule: Schedule, stream: Stream, steps: Mapping[int, Sequence[Step]]) -> None:
        super().__init__(schedule, stream, (1,))
        self._steps = steps

    def advance(self, phase: int) -> None:
        self._phase = phase
        for step in self._steps[phase]:
            if isinstance(step, Launch):
                step.enqueue(self.stream)
                self.launches += 1
            elif self.wait_for_phase() == phase:  # the host's own guard
                step()
