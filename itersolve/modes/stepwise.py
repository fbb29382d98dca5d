"""The plain mode for a loop with solves among its stages, whose own loops the host drives too."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from itersolve.errors import Error
from itersolve.gpu.graphs import Step
from itersolve.gpu.launch import Launch
from itersolve.gpu.tape import Tape
from itersolve.modes.nested import InnerLoop, NestedSolve
from itersolve.modes.plain import Plain
from itersolve.support.interrupts import uninterrupted


class Stepwise(Plain):
    """An iteration is queued in parts, with a wait and a chance to cancel after each."""

    _parts: Iterator[bool] | None = None  # of an iteration that is half queued

    @uninterrupted()
    def advance(self, phase: int) -> None:
        parts, self._parts = self._parts or self._queue(self.schedule.phases.get(phase, ())), None
        self._phase, self._parts = phase, parts if next(parts, False) else None

    def _queue(self, steps: Iterable[Step]) -> Iterator[bool]:
        for step in steps:
            if isinstance(step, NestedSolve):
                yield from self._queue(step.steps)
            elif isinstance(step, Tape):
                yield from self._queue(step.launches)
            elif isinstance(step, InnerLoop):
                for launches in step.phases_by_hand(self.stream):
                    yield from self._queue(launches)
                    yield True
            else:
                assert isinstance(step, Launch)
                step.enqueue(self.stream)
                self.launches += 1

    def wait_for_phase(self) -> int:
        if self._parts is None:
            return super().wait_for_phase()
        self.stream.wait("running the loop")
        return self._phase

    def abort(self) -> None:
        if self._parts is not None:
            self._cancel()
            with suppress(Error):
                while self._parts is not None:
                    self.advance(self.wait_for_phase())
        super().abort()
