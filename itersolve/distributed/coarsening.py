"""One step down a distributed hierarchy.

Each rank forms aggregates of its own nodes. The prolongator is smoothed across the borders, and the coarse matrix is
the true Galerkin product. The kernels are the serial ones, on rows that are padded or filled out with borrowed ones.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, signed
from itersolve.backends.queue import Queue
from itersolve.distributed.arrays import joined, picked
from itersolve.distributed.numbering import Numbering, Partition
from itersolve.distributed.parted import PartedRows
from itersolve.distributed.rows import Loan, LocalRows, own_rows_of
from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg import hubs, prolongator, smoother, strength
from itersolve.preconditioners.amg.aggregation import NO_LABEL, Aggregates, aggregate
from itersolve.preconditioners.amg.hierarchy import (
    HERMITIAN_DAMPING,
    MOST_ENTRIES,
    MOST_ENTRIES_OF_AP,
    MOST_ROWS_KEPT,
    MOST_TERMS,
    OTHER_DAMPING,
    links_of,
)
from itersolve.preconditioners.amg.modes import Modes, orthonormalised
from itersolve.sparse.block_matrix import BlockMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.products import Limits, product, product_pattern
from itersolve.support.dtypes import INDEX, INT, DType, single


@dataclass(frozen=True, eq=False)
class Transfer:
    """All of one step down that a refresh keeps. The cycle shares P and R.

    Its methods drop each large array as soon as they can, or they would set a rank's peak memory.
    """

    P: PartedRows
    R: PartedRows
    AP: Loan  # with a row for each of R's ghosts too
    coarse_pattern: Pattern

    @classmethod
    def of(cls, A: LocalRows, P: LocalRows, left: LocalRows, budget: int, longest_row: int | None) -> Transfer | None:
        """None if a product would fill in on any rank. The restriction is the adjoint of `left`."""
        gathered, for_A = A.rows.ranks.gathered, Loan.of(P, A.columns)
        limits, columns = Limits(MOST_TERMS * budget, MOST_ENTRIES_OF_AP * budget), for_A.columns
        own_rows = product_pattern(A.blocks.pattern, for_A.pattern, limits, longest_row)
        del for_A
        if not all(gathered(own_rows is not None)) or own_rows is None:
            return None
        R, no_values = left.adjoint(), A.blocks.queue.empty(0, A.blocks.values.dtype)
        AP = Loan.of(LocalRows(BlockMatrix(own_rows, no_values), A.rows, columns), R.columns)
        del own_rows
        coarse = product_pattern(R.blocks.pattern, AP.pattern, Limits(MOST_TERMS * budget, MOST_ENTRIES * budget))
        if not all(gathered(coarse is not None)) or coarse is None:
            return None
        return cls(PartedRows.of(P), PartedRows.of(R), AP, coarse)

    def _times_prolongator(self, A: LocalRows) -> BlockMatrix:
        """A P, with all the rows that R needs. The product leaves room for those of other ranks."""
        P = self.P.joined(self.AP.columns)
        for_A = Loan.of(P, A.columns).with_borrowed(P.blocks)
        del P
        AP = product(A.padded(self.R.columns), for_A, self.AP.pattern)
        self.AP.fill_in_borrowed(AP)
        return AP

    def coarse_level(self, A: LocalRows, scales: Array) -> tuple[LocalRows, Array]:
        """R A P and its rows' scales, from those of A."""
        AP, R = self._times_prolongator(A), self.R.joined().blocks
        coarse = LocalRows(product(R, AP, self.coarse_pattern), self.R.rows, self.AP.columns)
        del AP
        return coarse, smoother.restricted_scales(R, self.R.columns.with_ghosts(R.queue, scales, R.width))


class _Prolongators(NamedTuple):
    P: LocalRows
    left: LocalRows  # the adjoint of the restriction
    coarse_modes: Modes | None


def next_transfer(
    A: LocalRows, adjoint: LocalRows | None, modes: Modes | None, budget: int, of_a_hub: hubs.Degree
) -> tuple[Transfer | None, Modes | None]:
    """None if it does not pay. A Hermitian matrix has no `adjoint`, and no modes stand for the constants."""
    of_a_giant = hubs.OF_A_GIANT if modes is None else of_a_hub
    if (found := _prolongators(A, adjoint, modes, of_a_hub, of_a_giant)) is None:
        return None, None
    return Transfer.of(A, found.P, found.left, budget, of_a_giant.in_pattern(A.blocks.pattern)), found.coarse_modes


def _prolongators(
    A: LocalRows, adjoint: LocalRows | None, modes: Modes | None, of_a_hub: hubs.Degree, of_a_giant: hubs.Degree
) -> _Prolongators | None:
    """None if the aggregates are too many, or there are none."""
    queue, height = A.blocks.queue, A.blocks.height
    both = [A] if adjoint is None else [A, adjoint]
    nodes = A.columns if adjoint is None else Numbering.with_ghosts_among(A.rows, *(m.columns.ghosts for m in both))
    squares = [matrix.renumbered(nodes).squared_off() for matrix in both]
    kinds = hubs.find_hubs([square.pattern for square in squares], of_a_hub, of_a_giant)
    couplings, links = links_of(squares[0], kinds, modes)
    own_aggregates = aggregate(couplings, links)  # a ghost's row is empty, so it joins none
    coarse = Partition.of_shares(A.rows.ranks, own_aggregates.number)
    if not 0 < coarse.total * (1 if modes is None else modes.number) <= MOST_ROWS_KEPT * A.rows.total * height:
        return None
    aggregates, columns = _with_ghosts(queue, own_aggregates, nodes, coarse)
    damping = HERMITIAN_DAMPING if adjoint is None else OTHER_DAMPING
    if modes is None:
        every_links = [links, *(strength.strong_links(square, kinds) for square in squares[1:])]
        smoothed = [
            prolongator.from_constants(square, own, aggregates, damping)
            for square, own in zip(squares, every_links, strict=True)
        ]
    else:
        width = height * (count := modes.number)
        T, coarse_modes = orthonormalised(
            queue, nodes.padded(queue, modes.values, width), count, height, own_aggregates
        )
        T = nodes.with_ghosts(queue, nodes.without_ghosts(queue, T, width), width)
        weights = (smoother.finest_weights(square, queue.report(smoother.RANGE_WORDS)) for square in squares)
        smoothed = [
            prolongator.from_modes(square, own.values, T, count, aggregates, damping)
            for square, own in zip(squares, weights, strict=True)
        ]
        modes = Modes(coarse_modes, count)
    prolongators = [LocalRows(own_rows_of(matrix, nodes), A.rows, columns) for matrix in smoothed]
    return _Prolongators(prolongators[0], prolongators[-1], modes)


def identity(queue: Queue, rows: Numbering, height: int, dtype: DType) -> BlockMatrix:
    """With a row and a column for each of those nodes."""
    numbers = np.arange(rows.size + 1)
    pattern = Pattern.made(
        queue, (rows.size, rows.size), queue.take(numbers, INDEX), queue.take(numbers[:-1], INDEX), 1
    )
    return BlockMatrix(pattern, queue.take(np.tile(np.eye(height).ravel(), rows.size), single(dtype)), height, height)


def transfer_to_itself(A: LocalRows) -> Transfer:
    """For a small matrix that is to be gathered as it is."""
    own = Numbering.with_ghosts_among(A.rows)
    same = replace(A, blocks=identity(A.blocks.queue, own, A.blocks.height, A.blocks.values.dtype), columns=own)
    transfer = Transfer.of(A, same, same, A.blocks.pattern.entries + 1, None)
    assert transfer is not None
    return transfer


def _with_ghosts(queue: Queue, own: Aggregates, nodes: Numbering, coarse: Partition) -> tuple[Aggregates, Numbering]:
    """Tells the ghosts' aggregates too. All are then in the numbering that is returned."""
    wanted, routes = nodes.exchange
    lent = picked(queue, own.labels, wanted + nodes.before).astype(INT)
    theirs = coarse.ranks.trade(np.where(lent == NO_LABEL, -1, lent + coarse.first), routes)
    columns = Numbering.with_ghosts_among(coarse, theirs[theirs >= 0])
    ghosts, labels = (
        np.where(theirs < 0, NO_LABEL, columns.to_local(theirs)).astype(INDEX),
        queue.empty(nodes.own, INDEX),
    )
    queue.run(shift_labels, nodes.own, own.labels, nodes.before, columns.before, labels)
    return Aggregates(
        joined(queue, [ghosts[: nodes.before], labels, ghosts[nodes.before :]], INDEX), columns.size
    ), columns


@SetUpKernel
def shift_labels(first: int, end: int, step: int, labels: Indices, start: int, addend: int, shifted: Indices) -> None:
    for node in range(first, end, step):
        label = signed(labels[start + node])
        shifted[node] = label if label == NO_LABEL else label + addend
