"""How a group's systems keep in step. Each back end compiles this."""

from typing import Any

from itersolve.compiler.plan import PHASE_WORD


def next_phase(words: Any, stride: int, width: int, phase: int, phases: int) -> int:
    """The group stays in a phase while any system is in it, and then takes the next that has one. 0 if all have halted.

    So a system that is early waits for the others, and they take the later sections together.
    """
    nearest = phases
    for system in range(width):
        own = words[(system + 1) * stride + PHASE_WORD]
        if own != 0:
            nearest = min(nearest, (own + phases - phase) % phases)
    return 0 if nearest == phases else (phase - 1 + nearest) % phases + 1
