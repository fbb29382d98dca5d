"""The host's side of a loop, which every mode shares."""

import contextlib
from abc import ABC, abstractmethod
from typing import ClassVar, cast

from itersolve.errors import Error
from itersolve.gpu.graphs import Executable
from itersolve.gpu.launch import Launch, enqueue_all
from itersolve.gpu.ranges import labelled
from itersolve.gpu.stream import Stream
from itersolve.modes.schedule import CANCEL, FAILURE, FLAG, HALTED, SIGNALS, Schedule
from itersolve.support.handles import Cancellation


class Mode(ABC):
    """Call `start`, then `complete`, or `abort` if anything goes wrong from then on."""

    name: ClassVar[str]

    def __init__(self, schedule: Schedule, stream: Stream, unrolls: tuple[int, ...]) -> None:
        """Each trip runs the next of `unrolls` iterations, and the last repeats."""
        self.schedule, self.stream, self.unrolls = schedule, stream, unrolls
        self.launches, self._context = 0, stream.device.context

    @classmethod
    def why_unavailable(cls) -> str | None:
        return None

    @abstractmethod
    def advance(self, phase: int) -> None:
        """Queues some more of the loop, and counts the launches."""

    def close(self) -> None:  # noqa: B027 - a mode need not hold anything
        pass

    def start(self, phase: int) -> None:
        """Begins at a phase, which the device's word must name too."""
        signals = self.schedule.signals.words
        signals[:SIGNALS] = 0
        signals[FLAG], self.launches = phase, 0
        self._context.running_loops.add(self)
        self.advance(phase)

    def complete(self, cancellation: Cancellation) -> None:
        signals = self.schedule.signals.words
        cancellation.reach(self._cancel)
        try:
            with labelled(f"run {self.name}"):
                while (phase := self.wait_for_phase()) != HALTED:
                    cancellation.check()
                    if status := signals[FAILURE]:
                        raise Error(f"the device could not launch the loop's graph (error {status}): try another mode")
                    self.advance(phase)
        finally:
            cancellation.reach(None)
        self._leave()

    def wait_for_phase(self) -> int:
        self.stream.wait("running the loop")
        return int(self.schedule.signals.words[FLAG])

    def abort(self) -> None:
        """Ends the work in flight, which would otherwise write the signals of the next run."""
        if self in self._context.running_loops:
            self._cancel()
            with contextlib.suppress(Error):
                if self.wait_for_phase() != HALTED:
                    self.stream.zero(self.schedule.phase_address, 8)
                    self._launch_each(HALTED)
                    self.stream.wait("stopping the loop")
            self._leave()

    def _leave(self) -> None:
        self._context.running_loops.discard(self)
        self._context.catch_up()

    def _cancel(self) -> None:
        self.schedule.signals.words[CANCEL] = 1

    def _launch_each(self, phase: int) -> None:
        launches = cast(tuple[Launch, ...], self.schedule.phases.get(phase, ()))  # `Stepwise` takes other steps
        self.launches += len(launches)
        remaining = iter(launches)
        try:
            enqueue_all(remaining, self.stream)
        except KeyboardInterrupt:  # half an iteration would leave the arrays in no state that the loop has
            enqueue_all(remaining, self.stream)
            raise


class GraphMode(Mode):
    """Launches each of its graphs once, and the last again and again."""

    def __init__(self, schedule: Schedule, stream: Stream, unrolls: tuple[int, ...]) -> None:
        super().__init__(schedule, stream, unrolls)
        with labelled(f"build {self.name}"):
            self._executables = self.build()

    @abstractmethod
    def build(self) -> list[Executable]: ...

    def advance(self, phase: int) -> None:
        self._executables[min(self.launches, len(self._executables) - 1)].enqueue(self.stream)
        self.launches += 1

    def close(self) -> None:
        for executable in self._executables:
            executable.close()
