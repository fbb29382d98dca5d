"""The levels of a distributed multigrid. Once one is small, every rank gets all of it, and goes on by itself."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from itersolve.distributed.coarsening import Transfer, next_transfer, transfer_to_itself
from itersolve.distributed.numbering import Numbering
from itersolve.distributed.rows import Loan, LocalRows
from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg import hierarchy as serial
from itersolve.preconditioners.amg import hubs, smoother
from itersolve.preconditioners.amg.modes import Modes
from itersolve.preconditioners.amg.smoother import Weights
from itersolve.support.dtypes import REAL, HostArray

# A coarse level is replicated if it has no more entries than the first of these, or than both of the others: a
# number, and a share of the finest level's on the average rank. That keeps each rank's extra work small beside its own.
FEW_ENTRIES, MOST_REPLICATED, SHARE_REPLICATED = 20_000, 1_000_000, 1 / 8
_LESS_ON_A_CPU = 8  # of that share, since an exchange takes as long as far fewer entries there
MOST_REPLICATED_UNCOARSENED = 200_000  # of a level that will not coarsen while it is shared out
MOST_ROWS_INVERTED = serial.COARSEST_ON_GPU


class Replication(NamedTuple):
    """How the last distributed level comes to every rank."""

    everything: Numbering
    loan: Loan


class Structure(NamedTuple):
    """What a refresh keeps."""

    transfers: list[Transfer]
    replication: Replication | None
    replicated_transfers: list[serial.Transfer]


@dataclass
class Hierarchy:
    """Level `k` is above `transfers[k]`. If there is a `replicated` hierarchy, it begins with the last of these."""

    matrices: list[LocalRows]
    weights: list[Weights]
    noise: float
    report: Array
    transfers: list[Transfer] = field(default_factory=list)
    replication: Replication | None = None
    replicated: serial.Hierarchy | None = None
    _adjoint: LocalRows | None = None

    @classmethod
    def of_one_level(cls, A: LocalRows, noise: float) -> Hierarchy:
        report = A.blocks.queue.report(smoother.RANGE_WORDS)
        return cls([A], [_of_own_rows(smoother.finest_weights(A.squared_off(), report), A)], noise, report)

    @property
    def structure(self) -> Structure:
        return Structure(self.transfers, self.replication, self.replicated.transfers if self.replicated else [])

    @property
    def sizes(self) -> list[int]:
        shared = [A.rows.total * A.blocks.height for A in self.matrices]
        return shared + [A.rows for A in self.replicated.matrices[1:]] if self.replicated else shared

    def extremes(self) -> HostArray:
        A = self.matrices[0]
        return np.asarray(np.max(A.rows.ranks.gathered(A.blocks.queue.read(self.report).view(REAL)), axis=0))

    def adjoint(self) -> LocalRows:
        """Of the last level. It is kept only until `descend`, which needs the room."""
        self._adjoint = self._adjoint or self.matrices[-1].adjoint()
        return self._adjoint

    def coarsen(self, modes: Modes | None, is_hermitian: bool) -> None:
        ranks, finest = self.matrices[0].rows.ranks, self._entries()
        share = SHARE_REPLICATED / (_LESS_ON_A_CPU if self.matrices[0].blocks.queue.gpu is None else 1)
        most = max(FEW_ENTRIES, min(MOST_REPLICATED, share * sum(finest) / ranks.size))
        entries = finest
        while not self.transfers or sum(entries) > most:
            A, transfer, coarse_modes = self.matrices[-1], None, modes
            if self.sizes[-1] > MOST_ROWS_INVERTED:
                # The largest rank's allowance, since a small rank borrows much beside what it has.
                budget = max(max(entries), max(finest) // 4) // A.blocks.height**2 + 1
                transfer, coarse_modes = self._next_transfer(modes, is_hermitian, budget)
            if transfer is None:
                if sum(entries) > MOST_REPLICATED_UNCOARSENED and self.sizes[-1] > MOST_ROWS_INVERTED:
                    return
                if not self.transfers:
                    self.descend(transfer_to_itself(A))
                break
            self.descend(transfer)
            modes, entries = coarse_modes, self._entries()
        A, queue = self.matrices[-1], self.matrices[-1].blocks.queue
        everything = Numbering.of_all(A.rows)
        replicated = self._replicate(Replication(everything, Loan.of(A.renumbered(everything), everything)))
        if modes is not None:
            modes = modes._replace(values=everything.with_ghosts(queue, modes.values, A.blocks.height * modes.number))
        replicated.coarsen(modes, is_hermitian)

    def follow(self, structure: Structure) -> None:
        """In place of `coarsen`, for new values."""
        for transfer in structure.transfers:
            self.descend(transfer)
        if structure.replication is not None:
            replicated = self._replicate(structure.replication)
            for serial_transfer in structure.replicated_transfers:
                replicated.descend(serial_transfer)

    def descend(self, transfer: Transfer) -> None:
        self._adjoint = None
        A, own_scales = transfer.coarse_level(self.matrices[-1], self.weights[-1].scales)
        scales = A.columns.padded(A.blocks.queue, own_scales, A.blocks.height)
        self.weights.append(_of_own_rows(smoother.weights_from(A.squared_off(), scales, self.noise, self.report), A))
        self.matrices.append(A)
        self.transfers.append(transfer)

    def _entries(self) -> list[int]:
        """Of the last level, on each rank."""
        return self.matrices[-1].rows.ranks.gathered(self.matrices[-1].blocks.values.size)

    def _next_transfer(
        self, modes: Modes | None, is_hermitian: bool, budget: int
    ) -> tuple[Transfer | None, Modes | None]:
        A = self.matrices[-1]
        adjoint, pattern = None if is_hermitian else self.adjoint(), A.blocks.pattern
        found = next_transfer(A, adjoint, modes, budget, hubs.OF_A_HUB)
        if found[0] is None and any(
            A.rows.ranks.gathered(pattern.longest_row > hubs.OF_A_SMALL_HUB.in_pattern(pattern))
        ):
            return next_transfer(A, adjoint, modes, budget, hubs.OF_A_SMALL_HUB)
        return found

    def _replicate(self, replication: Replication) -> serial.Hierarchy:
        (everything, loan), A = replication, self.matrices[-1].blocks
        weights = Weights(*(everything.with_ghosts(A.queue, array, A.height) for array in self.weights[-1]))
        self.replication = replication
        is_small = self.sizes[0] <= MOST_ROWS_INVERTED  # as in a serial solve, it then needs no levels on any device
        self.replicated = serial.Hierarchy([loan.with_borrowed(A)], [weights], [], self.noise, self.report, is_small)
        return self.replicated


def _of_own_rows(weights: Weights, A: LocalRows) -> Weights:
    return Weights(*(A.columns.without_ghosts(A.blocks.queue, array, A.blocks.height) for array in weights))
