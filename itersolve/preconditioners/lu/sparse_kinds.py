"""Goes through the kinds of sparse factorisation in turn."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from itersolve.preconditioners.lu import superlu
from itersolve.preconditioners.lu.analysis import BeyondLimits, admitted, matched_rows, ordered, symmetric_graph
from itersolve.preconditioners.lu.factors import Factors
from itersolve.preconditioners.lu.kinds import Kind, augmented, graph_if_diagonal_suits, sharing_graph
from itersolve.preconditioners.lu.prices import Estimate, Limits, PricedOut, first_estimate
from itersolve.preconditioners.lu.probe import checked
from itersolve.preconditioners.lu.scaling import Scaled
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.dtypes import HostArray

Offers = Iterator[Estimate | PricedOut | Factors]


class Recipe(NamedTuple):
    """All that the analysis found, which a matrix with the same pattern can reuse."""

    kind: Kind
    rows: HostArray
    columns: HostArray
    price: Estimate
    pattern: tuple[HostArray, HostArray]

    def fits(self, matrix: HostMatrix) -> bool:
        return all(map(np.array_equal, self.pattern, (matrix.indptr, matrix.indices)))

    def follow(self, scaled: Scaled) -> Factors | None:
        """None if the matrix is exactly singular."""
        matrix = self.kind.matrix_to_factor(scaled.matrix)
        parts = superlu.decomposed(matrix, self.rows, self.columns, self.price.seconds, self.kind.threshold)
        return parts and Factors.of(self.kind.value, scaled, parts, self)


def check_size(rows: int, entries: int, is_complex: bool) -> None:
    if rows > superlu.MOST_ROWS or entries > superlu.MOST_MATRIX_ENTRIES:
        raise BeyondLimits(first_estimate(rows, entries, False, is_complex))


class SparseKinds:
    def __init__(self, scaled: Scaled, limits: Limits) -> None:
        self._scaled, self._matrix, self._limits = scaled, scaled.matrix, limits
        self._size, self._is_complex = scaled.rows.size, scaled.matrix.dtype.kind == "c"
        self._least = self._estimate(self._size, self._matrix.nnz)  # no kind that is left will cost much less
        self._is_singular = self._has_damped = False

    def offers(self) -> Offers:
        """The first kind has the least fill, so if that is beyond the limits, `BeyondLimits` ends it all."""
        unmoved = np.arange(self._size)
        if (graph := graph_if_diagonal_suits(self._matrix)) is not None:
            yield from self._offer(Kind.DIAGONAL, graph, unmoved)
            yield from self._damped_if_singular()
            yield self._least
        if (rows := (yield from matched_rows(self._matrix, self._least, self._limits))) is not None:
            if graph is None or (rows != unmoved).any():
                yield from self._offer(Kind.MATCHED, symmetric_graph(self._matrix[rows]), rows)
                yield from self._damped_if_singular()
            yield from _unless_priced_out(self._pivoted(rows))
        yield from _unless_priced_out(self._damped())

    def _damped_if_singular(self) -> Offers:
        """Other pivots would very likely meet a zero too, so they can wait."""
        if self._is_singular:
            yield from _unless_priced_out(self._damped())

    def _pivoted(self, rows: HostArray) -> Offers:
        # Even the graph may not fit: a full column links all rows. In a mesh, several columns make the same link.
        squares = np.square(np.bincount(self._matrix.indices).astype(float))
        links = self._estimate(self._size, int(max(squares.max(), squares.sum() / 8)))
        yield admitted(Estimate(*map(max, links, self._least)), self._limits)
        yield from self._offer(Kind.PIVOTED, sharing_graph(self._matrix[rows]), rows)

    def _damped(self) -> Offers:
        if self._has_damped:
            return
        self._has_damped = True
        size, entries = 2 * self._size, 2 * (self._matrix.nnz + self._size)
        check_size(size, entries, self._is_complex)
        yield admitted(Estimate(*map(max, self._estimate(size, entries), self._least)), self._limits)
        yield from self._offer(Kind.DAMPED, augmented(self._matrix).astype(bool), np.arange(size))

    def _offer(self, kind: Kind, graph: HostMatrix, rows: HostArray) -> Offers:
        order, price = yield from ordered(graph, self._is_complex, self._limits)
        yield admitted(price, self._limits)
        if kind in (Kind.DIAGONAL, Kind.MATCHED):
            self._least = price
        recipe = Recipe(kind, rows[order], order, price, (self._matrix.indptr, self._matrix.indices))
        if (factors := recipe.follow(self._scaled)) is None:
            self._is_singular = True
        elif factors := checked(factors, self._scaled):
            yield factors

    def _estimate(self, rows: int, entries: int) -> Estimate:
        return first_estimate(rows, entries, False, self._is_complex)


def _unless_priced_out(offers: Offers) -> Offers:
    try:
        yield from offers
    except BeyondLimits as beyond:
        yield PricedOut(*beyond.estimate)
