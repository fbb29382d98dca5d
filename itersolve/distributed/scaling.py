"""Multigrid's rescaling across ranks. It finds the serial scales, of which each rank has those of its own rows."""

from __future__ import annotations

from dataclasses import replace

from itersolve.distributed.rows import LocalRows
from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg import scaling
from itersolve.preconditioners.amg.scaling import PUSH, Balance, Scaling, Unsuited, Weigher


class _WeigherAcrossRanks(Weigher):
    """Its vectors are a rank's own part, and its counts are of all ranks' rows, so that all decide alike."""

    def __init__(self, A: LocalRows) -> None:
        super().__init__(A.squared_off())
        self._queue, self._columns, self.rows = A.blocks.queue, A.columns, A.rows.total

    def guess(self, kind: int) -> Array:
        return self._columns.without_ghosts(self._queue, super().guess(kind), 1)

    def balance(self, vector: Array | None, push: float = PUSH) -> Balance:
        own = super().balance(None if vector is None else self._columns.with_ghosts(self._queue, vector, 1), push)
        return Balance(*map(sum, zip(*self._columns.partition.ranks.gathered(own), strict=True)))

    def relaxed(self, vector: Array) -> Array:
        relaxed = super().relaxed(self._columns.with_ghosts(self._queue, vector, 1))
        return self._columns.without_ghosts(self._queue, relaxed, 1)


def balancing(A: LocalRows, adjoint: LocalRows | None) -> Scaling | None:
    """None, too, if no scaling balances the rows. A serial set-up then turns to PyAMG, but this one can only go on."""
    try:
        return scaling.balancing(_WeigherAcrossRanks(A), None if adjoint is None else _WeigherAcrossRanks(adjoint))
    except Unsuited:
        return None


def rescaled(A: LocalRows, scales: Scaling | None) -> LocalRows:
    if scales is None:
        return A
    with_ghosts = scales._replace(columns=A.columns.with_ghosts(A.blocks.queue, scales.columns, A.blocks.width))
    return replace(A, blocks=with_ghosts.applied_to(A.blocks))
