"""A V-cycle over a hierarchy, as traced arithmetic: so all of it runs inside the graph."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.primitives import Value, named
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.chebyshev import Polynomial
from itersolve.preconditioners.spectrum import radius_bound
from itersolve.sparse.storage import stored_matrix

LARGEST_DIRECT = 2000  # rows of a coarsest level that is inverted; a larger one is only smoothed
# The smoother's degree, and the share of the largest eigenvalue above which it aims. One step suits the finest level,
# where it is dear. A second on the others keeps the iterations from growing with the number of levels.
_FINEST_SMOOTHER, _COARSE_SMOOTHER = (1, 0.25), (2, 0.2)


class Level(NamedTuple):
    A: LinearOperator
    P: Any = None  # from the next level; the coarsest has none
    R: Any = None


class VCycle:
    def __init__(self, levels: list[Level], dtype: np.dtype[Any], is_finest: bool = True) -> None:
        (A, P, R), self._coarser, self._inverse = levels[0], None, None
        if len(levels) == 1 and A.rows <= LARGEST_DIRECT:
            self._inverse = stored_matrix(_pseudo_inverse(A, dtype), "coarsest", dtype)
            return
        # Only the given matrix must have a full diagonal: an aggregate of too few rows leaves a zero on a coarse one.
        scaling = A.inverse_diagonal(dtype, needed_by="multigrid" if is_finest else None)
        high, self._A = radius_bound(A.matrix, scaling), A.stored(dtype)
        degree, share = _FINEST_SMOOTHER if is_finest else _COARSE_SMOOTHER
        self._smoother = Polynomial(self._A, scaling, share * high, high, degree)
        if len(levels) > 1:
            self._P, self._R = stored_matrix(P, "P", dtype), stored_matrix(R, "R", dtype)
            self._coarser = VCycle(levels[1:], dtype, is_finest=False)

    def __call__(self, b: Value) -> Value:
        if self._inverse is not None:
            return named("smoothed", self._inverse @ b)
        x = self._smoother.improve(b)
        if self._coarser is not None:
            coarse_b = named("restricted", self._R @ named("left_over", b - self._A @ x))
            x = named("corrected", x + self._P @ self._coarser(coarse_b))
        return self._smoother.improve(b, x)


def _pseudo_inverse(A: LinearOperator, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Of the matrix scaled to a unit diagonal, so that uneven rows are not taken for a null space.

    A null direction gets the smallest weight rather than none, so that the cycle stays nonsingular.
    """
    if A.rows == 0:
        return np.zeros((0, 0))
    scale = np.sqrt(
        abs(A.inverse_diagonal(np.dtype(np.float64) if A.matrix.dtype.kind == "f" else np.dtype(complex), None))
    )
    scaled = scale[:, None] * A.sparse.toarray() * scale
    if A.hermitian:
        values, right = np.linalg.eigh(scaled)
        left = right
    else:
        left, values, adjoint = np.linalg.svd(scaled)
        right = adjoint.conj().T
    largest = abs(values).max() or 1.0
    noise = max(1e-11, float(np.finfo(dtype).eps)) * largest  # each level's products add their rounding
    inverse = (right / np.where(abs(values) > noise, values, largest)) @ left.conj().T
    return np.ascontiguousarray(scale[:, None] * inverse * scale)
