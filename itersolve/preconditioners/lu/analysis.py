"""The stages of the analysis. Each yields its price before it goes on, and stops at the limits."""

from collections.abc import Generator
from typing import NamedTuple

from itersolve.preconditioners.lu.matching import Matching
from itersolve.preconditioners.lu.minimum_degree import MinimumDegree
from itersolve.preconditioners.lu.prices import SECONDS_PER_VISIT, Estimate, Limits, ordering_seconds, sparse_estimate
from itersolve.preconditioners.lu.separator import rough_counts
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.dtypes import HostArray

SLICE_VISITS = 1 << 22
_FEWEST_FORECAST_ENTRIES = 400_000  # a smaller graph is ordered in milliseconds

# The forecast can be far too high, as for a mesh with some long links. So an ordering gets the chance to refute it, if
# that takes no more than this share of the time allowed, and this many times what a mesh would need.
_SHARE_TO_REFUTE, _TIMES_TO_REFUTE = 0.002, 4


class BeyondLimits(Exception):
    def __init__(self, estimate: Estimate) -> None:
        self.estimate = estimate


class Ordering(NamedTuple):
    order: HostArray
    price: Estimate  # of factoring in that order


def admitted(estimate: Estimate, limits: Limits) -> Estimate:
    if not limits.admit(estimate):
        raise BeyondLimits(estimate)
    return estimate


def pattern_of(matrix: HostMatrix) -> HostMatrix:
    return type(matrix)((matrix.data != 0, matrix.indices, matrix.indptr), matrix.shape)


def symmetric_graph(matrix: HostMatrix) -> HostMatrix:
    """Without pivoting, the factors lie within the Cholesky factors of this."""
    pattern = pattern_of(matrix)
    return pattern + pattern.T


def matched_rows(matrix: HostMatrix, least: Estimate, limits: Limits) -> Generator[Estimate, None, HostArray | None]:
    """The row that gives each column its diagonal entry. None if the matrix is structurally singular."""
    matching, announced = Matching(matrix), least.seconds
    while not matching.advance(SLICE_VISITS):
        if (spent := matching.visits * SECONDS_PER_VISIT) > announced:  # expect as much again
            announced = least.seconds + 2 * spent
            yield admitted(Estimate(least.entries, least.seconds + spent), limits)
    return None if matching.is_impossible else matching.row_of


def ordered(graph: HostMatrix, is_complex: bool, limits: Limits) -> Generator[Estimate, None, Ordering]:
    """The caller announces the price that comes with the order."""
    size = graph.shape[0]
    usual = ordering_seconds(size, graph.nnz)
    forecast, patience = Estimate(graph.nnz, usual), limits.seconds
    if graph.nnz >= _FEWEST_FORECAST_ENTRIES:
        entries, seconds = sparse_estimate(size, *rough_counts(graph), is_complex)
        forecast = Estimate(entries, seconds + usual)
        if not limits.admit(forecast):
            patience = min(_SHARE_TO_REFUTE * limits.seconds, _TIMES_TO_REFUTE * usual)
            if patience < usual:
                raise BeyondLimits(forecast)
        yield forecast

    ordering, announced = MinimumDegree(graph), forecast.seconds
    while not ordering.advance(SLICE_VISITS):
        spent = ordering.visits * SECONDS_PER_VISIT
        entries, seconds = sparse_estimate(size, *ordering.counts(), is_complex)
        least = Estimate(entries, seconds + spent)  # expect as much ordering again
        if spent > patience or not limits.admit(least):
            raise BeyondLimits(Estimate(max(least.entries, forecast.entries), max(least.seconds, forecast.seconds)))
        if least.seconds > 2 * announced:
            announced = least.seconds
            yield least
    return Ordering(ordering.order(), sparse_estimate(size, *ordering.counts(), is_complex))
