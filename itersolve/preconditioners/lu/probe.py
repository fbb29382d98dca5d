"""Tests factors on a seeded system before a solve depends on them."""

import numpy as np

from itersolve.preconditioners.lu.factors import Factors
from itersolve.preconditioners.lu.scaling import Scaled
from itersolve.support.dtypes import HostArray


def _norm(vector: HostArray) -> float:
    """Without BLAS, whose sums depend on its threads."""
    return float(np.sqrt(np.square(abs(vector)).sum()))


def probe_residual(factors: Factors, scaled: Scaled) -> float:
    """The share of a right-hand side that one solve leaves. It is in the range of A, so singular matrices can pass."""
    rhs = scaled.matrix @ np.random.default_rng(0).uniform(-1, 1, scaled.rows.size)
    with np.errstate(all="ignore"):
        solution = factors.solve(rhs / scaled.rows) / scaled.columns
        left = _norm(rhs - scaled.matrix @ solution)
    return left / (_norm(rhs) or 1) if np.isfinite(left) else np.inf
