"""Puts off building a mode's graphs, which can take longer than a short solve."""

from collections.abc import Callable

from itersolve.gpu.stream import Stream
from itersolve.modes.mode import Mode
from itersolve.modes.schedule import FLAG, Schedule

PATIENCE = 8  # trips of the first run that are launched kernel by kernel


class HeadStart(Mode):
    """The graphs are built for a long or a second run, while the device is busy with a last trip launched by hand."""

    name = "with a head start"

    def __init__(
        self, schedule: Schedule, stream: Stream, unrolls: tuple[int, ...], by_hand: int, build: Callable[[], Mode]
    ) -> None:
        """`by_hand` is the iterations between two waits."""
        super().__init__(schedule, stream, unrolls)
        self._by_hand, self._build, self._patience, self._has_run = by_hand, build, PATIENCE, False
        self._built: Mode | None = None

    def start(self, phase: int) -> None:
        if self._has_run and phase != self.schedule.body:  # that only resumes a run that has paused
            self._patience = 0
        self._has_run = True
        if self._built is not None:
            self._built.launches = 0
        super().start(phase)

    def advance(self, phase: int) -> None:
        if self._built is None:
            self._launch_by_hand(phase)
            if self._patience > 0:
                return
            self._built = self._build()
        self._built.advance(phase)
        self.launches += 1

    def _launch_by_hand(self, phase: int) -> None:
        schedule = self.schedule
        if phase != schedule.body:
            self._launch_each(phase)
            return
        self._patience -= 1
        for _ in range(self._by_hand):
            if schedule.signals.words[FLAG] == phase:
                self._launch_each(phase)

    def close(self) -> None:
        if self._built is not None:
            self._built.close()
