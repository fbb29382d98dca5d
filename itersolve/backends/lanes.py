"""For set-up kernels whose items are shared by *lanes*: neighbouring threads, which all take the same branches.

Such a kernel has `lane, lanes` after `step`. The queue chooses their number from the work, and on the CPU it is 1.
"""

from __future__ import annotations

from typing import TypeVar

from itersolve.backends.primitives import Indices, other_lane, signed

Real = TypeVar("Real", int, float)
Number = TypeVar("Number", int, float, complex)


def own_entries(starts: Indices, row: int, lane: int, lanes: int) -> range:
    return range(signed(starts[row]) + lane, signed(starts[row + 1]), lanes)


def sum_of_lanes(value: Number, lanes: int) -> Number:
    """Every lane gets the same bits."""
    distance = 1
    while distance < lanes:
        value += other_lane(value, distance, lanes)
        distance *= 2
    return value


def max_of_lanes(value: Real, lanes: int) -> Real:
    distance = 1
    while distance < lanes:
        value = max(value, other_lane(value, distance, lanes))
        distance *= 2
    return value


def sums_before_and_of_all(value: int, lane: int, lanes: int) -> tuple[int, int]:
    before, distance = 0, 1
    while distance < lanes:
        other = other_lane(value, distance, lanes)
        before += other if lane & distance else 0
        value += other
        distance *= 2
    return before, value
