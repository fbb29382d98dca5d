"""What a mode runs."""

from collections.abc import Mapping
from dataclasses import dataclass

from itersolve.gpu.graphs import Step
from itersolve.gpu.memory import MappedWords

HALTED = 0
# The first mapped words. The device copies each change of phase to FLAG, and reports a failed launch in FAILURE.
# The host alone writes CANCEL.
FLAG, CANCEL, FAILURE = range(3)
SIGNALS = 3


@dataclass(frozen=True)
class Schedule:
    """Kernels in phases. Each returns at once unless a word on the device names its phase.

    So a fixed sequence of launches can follow any path through the phases, and the surplus does nothing.
    The kernels of the phase HALTED, if there are any, run once at the end.
    """

    phases: Mapping[int, tuple[Step, ...]]
    before: tuple[int, ...]
    body: int  # one iteration
    after: tuple[int, ...]
    phase_address: int
    signals: MappedWords
    period: int | None = None  # the body is left after so many iterations, and the rest of that trip is surplus

    def phases_of_trip(self, unroll: int) -> tuple[int, ...]:
        return *self.before, *[self.body] * unroll, *self.after, HALTED

    def trip(self, unroll: int) -> list[Step]:
        return [launch for phase in self.phases_of_trip(unroll) for launch in self.phases.get(phase, ())]

    def signal_address(self, word: int) -> int:
        return self.signals.address + 8 * word
