"""Judges a least-squares solve without any of the library's own arithmetic."""

import numpy as np
import scipy.sparse as sp

import itersolve
from tests.judge import norm, random_vector


def random_matrix(rows, columns, dtype=np.float64, seed=1):
    return random_vector(rows * columns, dtype, seed).reshape(rows, columns)


def dense(A):
    return A.toarray() if sp.issparse(A) else np.asarray(A)


def shortest_solution(A, b, damp=0.0):
    A = dense(A).astype(np.result_type(A.dtype, float))
    stacked, padded = np.vstack([A, damp * np.eye(A.shape[1])]), np.append(b, np.zeros(A.shape[1]))
    return np.linalg.lstsq(stacked, padded, rcond=1e-13)[0]


def error(x, expected):
    return norm(np.ravel(x) - expected) / norm(expected)


def check(result, A, b, damp=0.0, rtol=None, atol=0.0, x=None):
    """What must hold whatever the outcome. Pass `x` if the result's is not NumPy's."""
    x = np.ravel(result.x if x is None else x)
    assert np.isfinite(x).all()
    rtol = (1e-8 if np.finfo(x.dtype).bits == 64 else 1e-5) if rtol is None else rtol
    A, b, x = (array.astype(np.clongdouble) for array in (sp.csr_array(A), np.ravel(b), x))
    r = b - A @ x
    length = np.linalg.norm  # in extended precision, whose range holds every square
    assert abs(result.residual - length(r)) <= 1e-6 * length(r) + 1e-15 * length(b)
    is_solved = length(r) <= max(rtol * length(b), atol)
    is_minimal = length(A.conj().T @ r - damp**2 * x) <= rtol * length(A.conj().T @ b)
    assert result.converged == (result.status is itersolve.Status.CONVERGED) == (is_solved or is_minimal)
    return result


def attempt(A, b, **options):
    result = itersolve.lstsq(A, b, warn=False, **options)
    return check(result, A, b, **{name: options[name] for name in ("damp", "rtol", "atol") if name in options})


def solved(A, b, **options):
    result = attempt(A, b, **options)
    assert result.converged, result
    return result
