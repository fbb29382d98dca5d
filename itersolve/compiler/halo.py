"""What a plan knows of other ranks: which spaces are shared out among them, and what a product needs from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from itersolve.compiler.bindings import Component, Size, Space, Untraced
from itersolve.gpu.memory import Array
from itersolve.support.ranks import Ranks, Routes

if TYPE_CHECKING:
    from itersolve.compiler.matrix import Matrix


class DistributedSpace(Space):
    """This rank has `size` consecutive entries, from `first` on. A sum over it is over all ranks."""

    is_distributed = True

    def __init__(self, ranks: Ranks, first: int, size: int, total: int) -> None:
        self.ranks, self.first, self.size, self.total = ranks, first, size, total


class DistributedCoarseSpace(DistributedSpace):
    is_coarse = True


@dataclass(eq=False)
class Halo(Component):
    """The part of a matrix that multiplies *ghosts*: copies of the entries that other ranks own."""

    matrix: Matrix
    interior: tuple[Size, Size]  # a range of rows that have no such entries, and so need not wait for the exchange
    sent: Untraced[Array]  # the entries that go to others, in the order of the routes
    routes: Untraced[Routes]
