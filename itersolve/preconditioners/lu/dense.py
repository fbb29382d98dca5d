"""LAPACK's LU with partial pivoting, for a dense matrix."""

import numpy as np

from itersolve.preconditioners.lu.factors import Decomposition, FullTriangle
from itersolve.preconditioners.lu.superlu import interruptibly
from itersolve.support.dtypes import HostArray


def decomposed(matrix: HostArray, seconds: float) -> Decomposition | None:
    """None if it is exactly singular."""
    from scipy.linalg import get_lapack_funcs

    size, getrf = len(matrix), get_lapack_funcs("getrf", (matrix,))
    # LAPACK works on columns, so the transpose needs no rearranging, and its factors come back as rows.
    transposed, exchanges, first_zero_pivot = interruptibly(lambda: getrf(matrix.T), seconds)
    if first_zero_pivot:
        return None
    both, columns = transposed.T, list(range(size))
    for place, other in enumerate(exchanges.tolist()):
        columns[place], columns[other] = columns[other], columns[place]

    pivots = both.diagonal().copy()
    lower, upper = (np.empty(size * (size - 1) // 2, matrix.dtype) for _ in range(2))
    with np.errstate(all="ignore"):  # the probe finds what is not finite
        inverses, backwards = 1 / pivots, both[::-1, ::-1]
        for row in range(1, size):
            start = row * (row - 1) // 2
            np.multiply(both[row, :row], inverses[:row], out=lower[start : start + row])
            upper[start : start + row] = backwards[row, :row]
    return Decomposition(np.arange(size), np.array(columns), FullTriangle(lower), pivots, FullTriangle(upper))
