"""Builds a mode's graphs while the device is already at work."""

from collections.abc import Callable

from itersolve.gpu.stream import Stream
from itersolve.modes.mode import Mode
from itersolve.modes.schedule import Schedule


class HeadStart(Mode):
    """The very first trip is launched kernel by kernel. If it is a long one, the time to build is hidden behind it."""

    name = "with a head start"

    def __init__(self, schedule: Schedule, stream: Stream, unroll: int, build: Callable[[], Mode]) -> None:
        super().__init__(schedule, stream, (unroll,))
        self._build = build
        self._built: Mode | None = None

    def advance(self, phase: int) -> None:
        if self._built is None:
            for next_phase in self.schedule.phases_of_trip(self.unrolls[0]):
                self._launch_each(next_phase)
            self._built = self._build()
        self._built.advance(phase)
        self.launches += 1

    def close(self) -> None:
        if self._built is not None:
            self._built.close()
