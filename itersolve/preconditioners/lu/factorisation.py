"""Offers factorisations of a matrix, each after its price."""

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.preconditioners.lu import dense, superlu
from itersolve.preconditioners.lu.analysis import BeyondLimits, admitted
from itersolve.preconditioners.lu.factors import Factors
from itersolve.preconditioners.lu.kinds import Kind, augmented
from itersolve.preconditioners.lu.prices import (
    Estimate,
    Limits,
    PricedOut,
    dense_estimate,
    entries_that_fit,
    first_estimate,
)
from itersolve.preconditioners.lu.probe import checked
from itersolve.preconditioners.lu.scaling import Scaled, equilibrated
from itersolve.preconditioners.lu.sparse_kinds import Offers, Recipe, SparseKinds, check_size
from itersolve.preconditioners.lu.usual_kernels import DENSE_KERNELS, SPARSE_KERNELS
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.dtypes import widest

__all__ = ["Estimate", "Factors", "Limits", "PricedOut", "factorisations", "first_estimate", "refactored"]


def factorisations(matrix: HostMatrix, limits: Limits) -> Offers:
    """Yields ever better estimates, each before the work that it prices, and then factors that have passed a probe.

    If it is resumed after those, it goes on to the next kind. It ends when none is left that could fit.
    """
    size, is_dense, is_complex = matrix.shape[0], isinstance(matrix, np.ndarray), matrix.dtype.kind == "c"
    limits = Limits(min(limits.entries, entries_that_fit(is_complex), superlu.MOST_FACTOR_ENTRIES), limits.seconds)
    latest = first_estimate(size, matrix.size, is_dense, is_complex)
    try:
        if not is_dense:
            check_size(size, matrix.nnz, is_complex)
        yield admitted(latest, limits)
        if size == 0 or not np.isfinite(matrix if is_dense else matrix.data).all():
            return
        HOST.prepare(DENSE_KERNELS if is_dense else SPARSE_KERNELS, widest(matrix.dtype))
        scaled = equilibrated(matrix)
        for offer in _dense_offers(scaled, limits) if is_dense else SparseKinds(scaled, limits).offers():
            if isinstance(offer, Estimate):
                latest = offer
            yield offer
        return
    except BeyondLimits as beyond:
        latest = beyond.estimate
    except MemoryError:
        pass
    yield PricedOut(*latest)  # outside the handlers, whose traceback would keep the arrays alive


def refactored(recipe: object, matrix: HostMatrix) -> Factors | None:
    """By the recipe of earlier factors. None if the pattern is another, or the pivots do not suit the new values."""
    # After damped factors, the new values may have an exact inverse.
    if not isinstance(recipe, Recipe) or recipe.kind is Kind.DAMPED or isinstance(matrix, np.ndarray):
        return None
    scaled = equilibrated(matrix)
    factors = recipe.follow(scaled) if recipe.fits(scaled.matrix) else None
    return factors and checked(factors, scaled)


def _dense_offers(scaled: Scaled, limits: Limits) -> Offers:
    size, is_complex = scaled.rows.size, scaled.matrix.dtype.kind == "c"
    parts = dense.decomposed(scaled.matrix, dense_estimate(size, is_complex).seconds)
    if parts and (factors := checked(Factors.of("dense", scaled, parts), scaled)):
        yield factors
    yield (price := admitted(dense_estimate(2 * size, is_complex), limits))
    parts = dense.decomposed(augmented(scaled.matrix), price.seconds)
    if parts and (factors := checked(Factors.of("dense, damped", scaled, parts), scaled)):
        yield factors
