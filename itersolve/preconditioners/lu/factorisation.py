"""Offers factorisations of a matrix, each after its price."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from itersolve.preconditioners.lu import dense, superlu
from itersolve.preconditioners.lu.analysis import (
    BeyondLimits,
    Ordering,
    admitted,
    matched_rows,
    ordered,
    symmetric_graph,
)
from itersolve.preconditioners.lu.factors import Factors
from itersolve.preconditioners.lu.kinds import Kind, augmented, matrix_to_factor, sharing_graph, suits_own_diagonal
from itersolve.preconditioners.lu.prices import (
    Estimate,
    Limits,
    PricedOut,
    dense_estimate,
    entries_that_fit,
    first_estimate,
)
from itersolve.preconditioners.lu.probe import probe_residual
from itersolve.preconditioners.lu.scaling import Scaled, equilibrated
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.dtypes import HostArray

__all__ = ["Estimate", "Factors", "Limits", "PricedOut", "factorisations", "first_estimate", "refactored"]

_MOST_PROBE_RESIDUAL = 1e-4  # a few steps of GMRES then reach any tolerance
_MOST_DAMPED_RESIDUAL = 0.5  # nothing else is left to try

Offers = Iterator[Estimate | PricedOut | Factors]


class Recipe(NamedTuple):
    """All that the analysis found."""

    kind: Kind
    rows: HostArray
    columns: HostArray
    price: Estimate
    pattern: tuple[HostArray, HostArray]

    def fits(self, matrix: HostMatrix) -> bool:
        return all(map(np.array_equal, self.pattern, (matrix.indptr, matrix.indices)))


def factorisations(matrix: HostMatrix, limits: Limits) -> Offers:
    """Yields ever better estimates, each before the work that it prices, and then factors that have passed a probe.

    If it is resumed after those, it goes on to the next kind. It ends when none is left that could fit.
    """
    size, is_dense, is_complex = matrix.shape[0], isinstance(matrix, np.ndarray), matrix.dtype.kind == "c"
    limits = Limits(min(limits.entries, entries_that_fit(is_complex), superlu.MOST_FACTOR_ENTRIES), limits.seconds)
    latest = first_estimate(size, matrix.size, is_dense, is_complex)
    try:
        if not is_dense:
            _check_size(matrix)
        yield admitted(latest, limits)
        if size == 0 or not np.isfinite(matrix if is_dense else matrix.data).all():
            return
        scaled = equilibrated(matrix)
        for offer in _dense_offers(scaled, limits) if is_dense else _sparse_offers(scaled, limits):
            if isinstance(offer, Estimate):
                latest = offer
            yield offer
    except BeyondLimits as beyond:
        yield PricedOut(*beyond.estimate)
    except MemoryError:
        yield PricedOut(*latest)


def refactored(recipe: object, matrix: HostMatrix) -> Factors | None:
    """With no new analysis. None if the pattern is another, or the old pivots do not suit the new values."""
    if not isinstance(recipe, Recipe) or isinstance(matrix, np.ndarray) or not np.isfinite(matrix.data).all():
        return None
    if recipe.kind is Kind.DAMPED:  # the new values may have an exact inverse
        return None
    scaled = equilibrated(matrix)
    if not recipe.fits(scaled.matrix):
        return None
    return _factored(scaled, matrix_to_factor(recipe.kind, scaled.matrix), recipe)


def _check_size(matrix: HostMatrix) -> None:
    if matrix.shape[0] > superlu.MOST_ROWS or matrix.nnz > superlu.MOST_MATRIX_ENTRIES:
        raise BeyondLimits(first_estimate(matrix.shape[0], matrix.nnz, False, matrix.dtype.kind == "c"))


def _dense_offers(scaled: Scaled, limits: Limits) -> Offers:
    size, is_complex = scaled.rows.size, scaled.matrix.dtype.kind == "c"
    if parts := dense.decomposed(scaled.matrix, dense_estimate(size, is_complex).seconds):
        factors = Factors.of("dense", scaled, parts)
        if probe_residual(factors, scaled) <= _MOST_PROBE_RESIDUAL:
            yield factors
    yield (price := admitted(dense_estimate(2 * size, is_complex), limits))
    if parts := dense.decomposed(augmented(scaled.matrix), price.seconds):
        factors = Factors.of("dense, damped", scaled, parts)
        if probe_residual(factors, scaled) <= _MOST_DAMPED_RESIDUAL:
            yield factors


def _sparse_offers(scaled: Scaled, limits: Limits) -> Offers:
    """The kinds without pivoting have the least fill, so if they are beyond the limits, all are."""
    matrix, size = scaled.matrix, scaled.rows.size
    is_complex, unmoved = matrix.dtype.kind == "c", np.arange(size)
    least = first_estimate(size, matrix.nnz, False, is_complex)

    def offer(kind: Kind, factored: HostMatrix, rows: HostArray, ordering: Ordering) -> Offers:
        yield admitted(ordering.price, limits)
        recipe = Recipe(kind, rows[ordering.order], ordering.order, ordering.price, (matrix.indptr, matrix.indices))
        if factors := _factored(scaled, factored, recipe):
            yield factors

    def order(graph: HostMatrix) -> Generator[Estimate, None, Ordering]:
        return ordered(graph, is_complex, limits)

    graph = symmetric_graph(matrix)
    if tries_diagonal := suits_own_diagonal(matrix, graph):
        ordering = yield from order(graph)
        yield from offer(Kind.DIAGONAL, matrix_to_factor(Kind.DIAGONAL, matrix), unmoved, ordering)
        least = Estimate(ordering.price.entries, ordering.price.seconds)
        yield least

    if (rows := (yield from matched_rows(matrix, least, limits))) is not None:
        if not tries_diagonal or (rows != unmoved).any():
            ordering = yield from order(symmetric_graph(matrix[rows]))
            yield from offer(Kind.MATCHED, matrix, rows, ordering)
            yield (least := ordering.price)
        try:
            # One full column links all rows. The damped kind has no such trouble, so it may still fit.
            counts = np.bincount(matrix.indices).astype(float)
            links = max(counts.max() ** 2, np.square(counts).sum() / 8)
            bound = first_estimate(size, int(links), False, is_complex)
            if bound.seconds > least.seconds or not limits.admit(bound):
                yield admitted(bound, limits)
            yield from offer(Kind.PIVOTED, matrix, rows, (yield from order(sharing_graph(matrix[rows]))))
        except BeyondLimits as beyond:
            yield PricedOut(*beyond.estimate)

    yield admitted(first_estimate(2 * size, 2 * (matrix.nnz + size), False, is_complex), limits)
    _check_size(damped := augmented(matrix))
    yield from offer(Kind.DAMPED, damped, np.arange(2 * size), (yield from order(damped.astype(bool))))


def _factored(scaled: Scaled, factored: HostMatrix, recipe: Recipe) -> Factors | None:
    kind = recipe.kind
    parts = superlu.decomposed(factored, recipe.rows, recipe.columns, recipe.price.seconds, kind.threshold)
    if parts is None:
        return None
    factors = Factors.of(kind.value, scaled, parts, recipe)
    most = _MOST_DAMPED_RESIDUAL if kind is Kind.DAMPED else _MOST_PROBE_RESIDUAL
    return factors if probe_residual(factors, scaled) <= most else None
