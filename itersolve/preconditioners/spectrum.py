"""Estimates of eigenvalues, on the host. They start from a fixed vector, so they repeat exactly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.operators.nullspace import Nullspace
from itersolve.support.checks import check_real

_ARNOLDI_STEPS, _MOST_LANCZOS_STEPS = 12, 300
_SAFETY = 1.1  # Ritz values approach the largest eigenvalue from below, and Chebyshev diverges above its bound


def check_bounds(bounds: Any) -> None:
    if bounds is None:
        return
    if not isinstance(bounds, tuple | list | np.ndarray) or len(bounds) != 2:
        raise TypeError(f"bounds must be (smallest, largest) eigenvalue, not {bounds!r}")
    low, high = (check_real("each of bounds", bound, above=0) for bound in bounds)
    if low > high:
        raise ValueError(f"bounds must be (smallest, largest) eigenvalue, but {low} > {high}")


def _start_vector(n: int) -> NDArray[np.float64]:
    return np.random.default_rng(0).standard_normal(n)


def radius_bound(A: Any, scaling: NDArray[Any]) -> float:
    """A little above the spectral radius of the matrix with its rows scaled."""
    n = A.shape[0]
    gershgorin = float((abs(scaling) * (abs(A) @ np.ones(n))).max(initial=0))
    if not gershgorin:
        return 1.0
    # Half the scaling on each side keeps the eigenvalues, and keeps a Hermitian matrix Hermitian.
    right = np.sqrt(abs(scaling))
    left = scaling / right
    basis = np.zeros((min(_ARNOLDI_STEPS, n), n), np.result_type(A.dtype, scaling, np.float64))
    hessenberg, vector = np.zeros((len(basis) + 1, len(basis)), basis.dtype), _start_vector(n)
    for j in range(len(basis)):
        basis[j] = vector / np.linalg.norm(vector)
        vector = left * (A @ (right * basis[j]))
        hessenberg[: j + 1, j] = basis[: j + 1].conj() @ vector
        vector -= hessenberg[: j + 1, j] @ basis[: j + 1]
        hessenberg[j + 1, j] = np.linalg.norm(vector)
        if hessenberg[j + 1, j].real <= 1e-7 * gershgorin:
            break
    return min(_SAFETY * float(abs(np.linalg.eigvals(hessenberg[: j + 1, : j + 1])).max()), gershgorin) or gershgorin


def extreme_eigenvalues(A: Any, M: Any, nullspace: Nullspace | None, dtype: np.dtype[Any]) -> tuple[float, float]:
    """Bounds for M A, by Lanczos, where both are Hermitian and M is positive definite.

    The lower one may be too high, which only slows Chebyshev down. It is not positive if A is not definite.
    """
    from scipy.linalg import eigvalsh_tridiagonal

    diagonal: list[float] = []
    beside: list[float] = []
    # Starting in the range of A keeps a null space out of the estimate.
    n = A.shape[0]
    vector = A @ _start_vector(n).astype(np.result_type(dtype, np.float64))
    vector, previous, low, high = vector / max(abs(vector).max(initial=0), np.finfo(dtype).tiny), 0 * vector, 1.0, 1.0
    for step in range(min(n, _MOST_LANCZOS_STEPS)):
        vector = vector if nullspace is None else nullspace.removed_from(vector)  # rounding brings it back
        z = M @ vector
        beta = float(np.sqrt(max(np.vdot(vector, z).real, 0)))
        if not beta > 100 * np.finfo(dtype).eps * max(diagonal, default=0):
            break
        beside += [beta] * (step > 0)
        vector, z = vector / beta, z / beta
        following = A @ z - beta * previous
        diagonal.append(float(np.vdot(z, following).real))
        vector, previous = following - diagonal[-1] * vector, vector
        if step % 20 == 19:
            earlier, low = low, eigvalsh_tridiagonal(diagonal, beside)[0]
            if step > 20 and low > 0.95 * earlier:
                break
    if diagonal:
        low, high = eigvalsh_tridiagonal(diagonal, beside)[[0, -1]]
    return float(low / _SAFETY), float(high * _SAFETY)
