"""One launch a kernel, and a look at the flag after each iteration."""

from itersolve.modes.mode import Mode
from itersolve.modes.schedule import HALTED


class Plain(Mode):
    name = "plain"

    def advance(self, phase: int) -> None:
        self._phase = phase
        self._launch_each(phase)

    def wait_for_phase(self) -> int:
        phase = super().wait_for_phase()
        if phase == HALTED != self._phase and HALTED in self.schedule.phases:
            self.advance(HALTED)
            return self.wait_for_phase()
        return phase
