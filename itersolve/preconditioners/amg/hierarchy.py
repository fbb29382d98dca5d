"""Builds the levels, and works their values out again for another matrix on the same pattern."""

from __future__ import annotations

from dataclasses import dataclass

from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg import hubs, prolongator, smoother, strength
from itersolve.preconditioners.amg.aggregation import Aggregates, aggregate
from itersolve.preconditioners.amg.coarsest import dense_inverse
from itersolve.preconditioners.amg.modes import Modes, orthonormalised
from itersolve.preconditioners.amg.smoother import Weights
from itersolve.sparse.block_matrix import BlockMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.products import Limits, product, product_pattern
from itersolve.support.dtypes import REAL, HostArray

# The most rows that are inverted. On a GPU a small level costs its kernels' latency, and on the CPU next to nothing.
COARSEST_ON_GPU, COARSEST_ON_CPU = 500, 100
# Damping of the prolongator's smoothing. With convection, the cycle diverges if it is much above 1.
HERMITIAN_DAMPING, OTHER_DAMPING = 1.5, 1.0

# Coarsening ends at a level that would keep so much of the rows, or that would fill in: for each entry of the level
# above, its products would have so many terms, or A P or the level itself so many entries. On meshes A P has under 2.
MOST_ROWS_KEPT, MOST_TERMS, MOST_ENTRIES_OF_AP, MOST_ENTRIES = 0.8, 16, 4, 2


@dataclass(frozen=True, eq=False)
class Transfer:
    """All of one step down that a refresh keeps."""

    P: BlockMatrix
    R: BlockMatrix
    pattern_of_AP: Pattern
    coarse_pattern: Pattern

    def coarse_matrix(self, A: BlockMatrix) -> BlockMatrix:
        return product(self.R, product(A, self.P, self.pattern_of_AP), self.coarse_pattern)


@dataclass
class Hierarchy:
    """It grows by a level at a time, in double precision. Level `k` is above `transfers[k]`."""

    matrices: list[BlockMatrix]
    weights: list[Weights]
    transfers: list[Transfer]
    noise: float  # the share of a row's scale that is only rounding
    report: Array  # on the range of its numbers
    must_invert: bool = False  # its one level, which is then a user's whole matrix

    @classmethod
    def of_one_level(cls, A: BlockMatrix, noise: float) -> Hierarchy:
        report = A.queue.report(smoother.RANGE_WORDS)
        return cls([A], [smoother.finest_weights(A, report)], [], noise, report)

    def extremes(self) -> HostArray:
        """The report, once the levels so far are worked out."""
        return self.matrices[0].queue.read(self.report).view(REAL)

    def descend(self, transfer: Transfer) -> None:
        coarse = transfer.coarse_matrix(self.matrices[-1])
        self.weights.append(smoother.coarse_weights(coarse, transfer.R, self.weights[-1], self.noise, self.report))
        self.matrices.append(coarse)
        self.transfers.append(transfer)

    @property
    def ends_small(self) -> bool:
        last = self.matrices[-1]
        return self.must_invert or last.rows <= (COARSEST_ON_CPU if last.queue.gpu is None else COARSEST_ON_GPU)

    def inverse(self, is_definite: bool) -> Array | None:
        """Of the last level, if that is small enough."""
        if not self.ends_small:
            return None
        is_definite &= not self.must_invert  # no smoother could make up for the pivots that would be dropped
        return dense_inverse(self.matrices[-1], self.weights[-1], self.noise, is_definite, self.report)

    def coarsen(self, modes: Modes | None, is_hermitian: bool, adjoint: BlockMatrix | None = None) -> None:
        """As far as it pays. No modes stand for the constants. `adjoint` is the finest matrix's, if it is at hand."""
        while not self.ends_small and self.matrices[-1].pattern.entries:
            A = self.matrices[-1]
            adjoint = None if is_hermitian else adjoint or A.adjoint()
            transfer, coarse_modes = self._next_transfer(A, adjoint, modes, hubs.OF_A_HUB)
            if transfer is None and A.pattern.longest_row > hubs.OF_A_SMALL_HUB.in_pattern(A.pattern):
                transfer, coarse_modes = self._next_transfer(A, adjoint, modes, hubs.OF_A_SMALL_HUB)
            if transfer is None:
                return
            modes, adjoint = coarse_modes, None
            self.descend(transfer)

    def _next_transfer(
        self, A: BlockMatrix, adjoint: BlockMatrix | None, modes: Modes | None, of_a_hub: hubs.Degree
    ) -> tuple[Transfer | None, Modes | None]:
        of_a_giant = hubs.OF_A_GIANT if modes is None else of_a_hub  # one node cannot bear an aggregate's modes
        kinds = hubs.find_hubs([each.pattern for each in (A, adjoint) if each is not None], of_a_hub, of_a_giant)
        couplings, links = links_of(A, kinds, modes)
        aggregates = aggregate(couplings, links)
        if not 0 < aggregates.number * (1 if modes is None else modes.number) <= MOST_ROWS_KEPT * A.rows:
            return None, None
        # Without symmetry the restriction is smoothed by the adjoint, so that it leans upwind.
        damping = HERMITIAN_DAMPING if adjoint is None else OTHER_DAMPING
        if modes is None:
            P = left = prolongator.from_constants(A, links, aggregates, damping)
            if adjoint is not None:
                left = prolongator.from_constants(adjoint, strength.strong_links(adjoint, kinds), aggregates, damping)
        else:
            P, left, modes = self._from_modes(A, adjoint, modes, aggregates, damping)
        del couplings, links
        # A coarse level may be denser than the one above, as long as it is small beside the finest.
        budget = max(A.pattern.entries, self.matrices[0].pattern.entries // 4)
        limits = Limits(MOST_TERMS * budget, MOST_ENTRIES_OF_AP * budget)
        if not (AP := product_pattern(A.pattern, P.pattern, limits, of_a_giant.in_pattern(A.pattern))):
            return None, None
        R = left.adjoint()
        if not (coarse := product_pattern(R.pattern, AP, Limits(MOST_TERMS * budget, MOST_ENTRIES * budget))):
            return None, None
        return Transfer(P, R, AP, coarse), modes

    def _from_modes(
        self, A: BlockMatrix, adjoint: BlockMatrix | None, modes: Modes, aggregates: Aggregates, damping: float
    ) -> tuple[BlockMatrix, BlockMatrix, Modes]:
        T, coarse_modes = orthonormalised(A.queue, *modes, A.height, aggregates)
        P = left = prolongator.from_modes(A, self.weights[-1].values, T, modes.number, aggregates, damping)
        if adjoint is not None:
            weights = smoother.finest_weights(adjoint, A.queue.report(smoother.RANGE_WORDS))
            left = prolongator.from_modes(adjoint, weights.values, T, modes.number, aggregates, damping)
        return P, left, Modes(coarse_modes, modes.number)


def links_of(A: BlockMatrix, kinds: Array, modes: Modes | None) -> tuple[BlockMatrix, strength.Links]:
    """The couplings between its nodes, and the strong ones. `kinds` tells the hubs."""
    couplings = A if modes is None else strength.between_nodes(A)
    # Many modes for each unknown of a node need the largest aggregates.
    is_crowded = modes is not None and modes.number > 2 * A.height
    return couplings, strength.strong_links(couplings, kinds, 0.0 if is_crowded else strength.THRESHOLD)
