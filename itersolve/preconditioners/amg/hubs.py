"""Finds *hubs*: nodes with so many neighbours that smoothing `P` through them would fill the next level in.

A hub becomes an aggregate of its own, with the nodes that hang on it alone. A *giant* would be too dear even then. It
is left out: the smoother solves its own equation, and the method mends the one slow mode that this leaves.
"""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Bytes, Indices, signed
from itersolve.gpu.memory import Array
from itersolve.sparse.pattern import Pattern
from itersolve.support.dtypes import BYTE

ORDINARY, HUB, GIANT = range(3)


class Degree(NamedTuple):
    """A node is above it if it has more neighbours than both."""

    neighbours: int
    in_means: int

    def in_pattern(self, pattern: Pattern) -> int:
        return max(self.neighbours, self.in_means * pattern.mean_row)


OF_A_HUB, OF_A_SMALL_HUB, OF_A_GIANT = Degree(100, 10), Degree(16, 2), Degree(512, 10)


def find_hubs(patterns: list[Pattern], of_a_hub: Degree, of_a_giant: Degree) -> Array:
    """Each node's highest kind in any of the patterns. It is empty if all are ordinary."""
    with_hubs = [pattern for pattern in patterns if pattern.longest_row > of_a_hub.in_pattern(pattern)]
    queue, nodes = patterns[0].queue, patterns[0].shape[0]
    kinds = queue.zeros(nodes if with_hubs else 0, BYTE)
    for pattern in with_hubs:
        limits = of_a_hub.in_pattern(pattern), of_a_giant.in_pattern(pattern)
        queue.run(flag_long_rows, nodes, pattern.starts, *limits, kinds)
    return kinds


@SetUpKernel
def flag_long_rows(first: int, end: int, step: int, starts: Indices, hub: int, giant: int, kinds: Bytes) -> None:
    for row in range(first, end, step):
        length = signed(starts[row + 1]) - signed(starts[row])
        kinds[row] = max(signed(kinds[row]), GIANT if length > giant else HUB if length > hub else ORDINARY)
