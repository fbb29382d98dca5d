"""Tests factors on seeded systems before a solve depends on them."""

from dataclasses import replace

import numpy as np

from itersolve.preconditioners.lu.factors import Factors, Gather, inverse_of
from itersolve.preconditioners.lu.scaling import Scaled
from itersolve.support.dtypes import HostArray

_EPS = float(np.finfo(float).eps)
_SOLVED = 1e-11  # a relative residual
_MOST_REFINEMENTS = 3
_MOST_DAMPED_RESIDUAL = 0.5


def probe_residual(factors: Factors, scaled: Scaled, solves: int = 1) -> float:
    """The least share of a right-hand side that refinement leaves. It is in A's range, so a singular A can pass."""
    residual = scaled.matrix @ _seeded(scaled)
    start, least = _norm(residual) or 1, np.inf
    with np.errstate(all="ignore"):
        for _ in range(solves):
            residual = residual - scaled.matrix @ _solve(factors, scaled, residual)
            if (least := min(least, _norm(residual) / start)) <= _SOLVED:  # `min` passes over a NaN
                break
    return least


def checked(factors: Factors, scaled: Scaled) -> Factors | None:
    """Complete factors as they should be used, or None if they are unstable."""
    if factors.is_damped:  # they are not meant to be exact, and are the last resort
        return factors if probe_residual(factors, scaled) <= _MOST_DAMPED_RESIDUAL else None
    return _without_null_pivots(factors, scaled) if _is_stable(factors, scaled) else None


def _is_stable(factors: Factors, scaled: Scaled) -> bool:
    return probe_residual(factors, scaled, 1 + _MOST_REFINEMENTS) <= _SOLVED


def _without_null_pivots(factors: Factors, scaled: Scaled) -> Factors:
    """Replaces the pivots that are only rounding error, if A is singular and the factors then still solve with it.

    Such pivots would blow up whatever part of a right-hand side is outside A's range, be it only float32's rounding.
    """
    sources, inverses = factors.into_upper
    noise = 100 * _EPS * inverses.size  # the errors of all rows add up in the last pivot
    if not (small := np.flatnonzero(abs(inverses) * noise > 1)).size:
        return factors
    # Only cancellation counts: a pivot may also be small because its entry was.
    rows, columns = factors.into_lower.sources[sources[small]], inverse_of(factors.into_result.sources)[small]
    entries = scaled.matrix[rows, columns]
    is_null = abs(inverses[small] * entries) * noise > 1
    if not is_null.any() or not _has_null_vector(factors, scaled):
        return factors
    inverses = inverses.copy()
    inverses[small[is_null]] = 1 / entries[is_null]
    mended = replace(factors, kind=f"{factors.kind}, singular", into_upper=Gather(sources, inverses))
    return mended if _is_stable(mended, scaled) else factors


def _has_null_vector(factors: Factors, scaled: Scaled) -> bool:
    """By inverse iteration. A small pivot alone may be the true one of an ill-conditioned matrix."""
    vector = _seeded(scaled)
    with np.errstate(all="ignore"):
        for _ in range(2):
            vector = _solve(factors, scaled, vector)
            vector /= abs(vector).max()
        return _norm(scaled.matrix @ vector) <= 16 * _EPS * _norm(abs(scaled.matrix) @ abs(vector))


def _seeded(scaled: Scaled) -> HostArray:
    return np.random.default_rng(0).uniform(-1, 1, scaled.rows.size)


def _solve(factors: Factors, scaled: Scaled, rhs: HostArray) -> HostArray:
    """With the scaled matrix."""
    solution: HostArray = factors.solve(rhs / scaled.rows) / scaled.columns
    return solution


def _norm(vector: HostArray) -> float:
    """Without BLAS, whose sums depend on its threads."""
    return float(np.sqrt(np.square(abs(vector)).sum()))
