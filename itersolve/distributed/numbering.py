"""Who owns which rows, and the local numbers of what a rank sees."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itersolve.backends.queue import Queue
from itersolve.compiler.halo import DistributedCoarseSpace, DistributedSpace
from itersolve.distributed.arrays import distinct, joined, part_of, picked
from itersolve.gpu.memory import Array
from itersolve.support.dtypes import INDEX, INT, HostArray
from itersolve.support.ranks import Ranks, Routes


@dataclass(frozen=True, eq=False)
class Partition:
    ranks: Ranks
    bounds: HostArray  # rank `r` owns the numbers from `bounds[r]` up to `bounds[r + 1]`

    @classmethod
    def of_shares(cls, ranks: Ranks, own: int) -> Partition:
        return cls(ranks, np.cumsum([0, *ranks.gathered(own)], dtype=INT))

    @property
    def first(self) -> int:
        return int(self.bounds[self.ranks.rank])

    @property
    def own(self) -> int:
        return int(self.bounds[self.ranks.rank + 1]) - self.first

    @property
    def total(self) -> int:
        return int(self.bounds[-1])

    def owners(self, numbers: HostArray) -> HostArray:
        return np.searchsorted(self.bounds, numbers, "right") - 1

    def routes_to(self, owners: HostArray) -> Routes:
        """For things that are in the order of their owners."""
        return self.ranks.routes(np.bincount(owners, minlength=self.ranks.size))

    def space(self, each: int = 1, is_coarse: bool = False) -> DistributedSpace:
        """With so many entries for each number."""
        kind = DistributedCoarseSpace if is_coarse else DistributedSpace
        return kind(self.ranks, each * self.first, each * self.own, each * self.total)


@dataclass(frozen=True, eq=False)
class Numbering:
    """A rank's own numbers and its *ghosts*, which others own, counted from 0 in their global order.

    So the ghosts of lower ranks come first, and sorted rows stay sorted. Global numbers have 64 bits, and these 32.
    """

    partition: Partition
    ghosts: HostArray  # global and increasing

    @classmethod
    def with_ghosts_among(cls, partition: Partition, *numbers: HostArray) -> Numbering:
        unique = distinct(np.concatenate([np.empty(0, INT), *numbers]))
        return cls(partition, unique[(unique < partition.first) | (unique >= partition.first + partition.own)])

    @classmethod
    def of_all(cls, partition: Partition) -> Numbering:
        """For a level that is small enough for every rank to have. Local numbers are then the global ones."""
        return cls.with_ghosts_among(partition, np.arange(partition.total))

    @cached_property
    def before(self) -> int:
        """The local number of the first of its own."""
        return int(np.searchsorted(self.ghosts, self.partition.first))

    @property
    def own(self) -> int:
        return self.partition.own

    @property
    def size(self) -> int:
        return self.own + len(self.ghosts)

    def to_local(self, numbers: HostArray) -> HostArray:
        among_own = np.clip(numbers - self.partition.first, 0, self.own)
        return np.asarray(np.searchsorted(self.ghosts, numbers) + among_own, INDEX)

    def to_global(self, local: HostArray) -> HostArray:
        numbers: HostArray = (local := local.astype(INT)) + (self.partition.first - self.before)
        is_lower, is_higher = local < self.before, local >= self.before + self.own
        numbers[is_lower], numbers[is_higher] = self.ghosts[local[is_lower]], self.ghosts[local[is_higher] - self.own]
        return numbers

    @cached_property
    def exchange(self) -> tuple[HostArray, Routes]:
        """Which of its own the other ranks have as ghosts, counted from its first, and the routes that they take."""
        asking = self.partition.routes_to(self.partition.owners(self.ghosts))
        wanted = self.partition.ranks.trade(self.ghosts, asking) - self.partition.first
        return wanted, Routes(sent=asking.received, received=asking.sent)

    def with_ghosts(self, queue: Queue, own: Array, width: int) -> Array:
        """From an array that has so many entries for each of its own numbers, one for the ghosts too."""
        wanted, routes = self.exchange
        ghosts = self.partition.ranks.trade(picked(queue, own, spread(wanted, width)), routes.widened(width))
        return joined(queue, [ghosts[: self.before * width], own, ghosts[self.before * width :]], own.dtype)

    def without_ghosts(self, queue: Queue, array: Array, width: int) -> Array:
        return part_of(queue, array, self.before * width, (self.before + self.own) * width)

    def padded(self, queue: Queue, own: Array, width: int) -> Array:
        """As `with_ghosts`, but with zeros for the ghosts."""
        lower, higher = (np.zeros(n * width, own.dtype) for n in (self.before, len(self.ghosts) - self.before))
        return joined(queue, [lower, own, higher], own.dtype)


def spread(numbers: HostArray, width: int) -> HostArray:
    """The entries of those nodes, if each has so many."""
    return np.asarray((width * numbers[:, None] + np.arange(width)).reshape(-1))
