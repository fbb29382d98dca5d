"""One kernel that holds the loop, launched again after each slice of time."""

from collections.abc import Callable

from itersolve.gpu.launch import Launch
from itersolve.gpu.stream import Stream
from itersolve.modes.mode import Mode
from itersolve.modes.schedule import Schedule


class Persistent(Mode):
    name = "persistent"

    def __init__(
        self, schedule: Schedule, stream: Stream, launch: Launch, after_slice: Callable[[], None] | None
    ) -> None:
        super().__init__(schedule, stream, ())
        self._launch, self._after_slice = launch, after_slice

    def advance(self, phase: int) -> None:
        self._launch.enqueue(self.stream)
        self.launches += 1

    def wait_for_phase(self) -> int:
        phase = super().wait_for_phase()
        if self._after_slice is not None:
            self._after_slice()
        return phase
