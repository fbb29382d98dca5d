"""Dense matrices."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from itersolve.gallery.checks import check_addressable, check_finite, checked_dtype, checked_size


def diagonally_dominant(
    n: int, *, dominance: float = 1.01, seed: int = 0, dtype: DTypeLike = np.float64
) -> NDArray[np.inexact]:
    """A dense symmetric n × n matrix of positive random entries, on which Jacobi's spectral radius is 1 / dominance.

    Each diagonal entry is `dominance` times the sum of the rest of its row. For n = 1 it is `dominance` itself.
    """
    n, dtype = checked_size(n, "n"), checked_dtype(dtype)
    check_finite(dominance, "dominance")
    if dominance <= 0:
        raise ValueError(f"dominance must be positive, not {dominance}")
    check_addressable(n * n, f"n = {n}")
    generator = np.random.default_rng(seed)
    A = np.zeros((n, n), dtype)
    for row in range(1, n):
        A[row, :row] = A[:row, row] = 1 - generator.random(row)  # in (0, 1]
    np.fill_diagonal(A, dominance * (A.real.sum(axis=1, dtype=np.float64) if n > 1 else 1))
    return A
