"""Least squares without a matrix."""

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import itersolve
from itersolve import ConvergenceWarning, Operator, Status
from tests.devices import never_compiled
from tests.judge import random_vector
from tests.least_squares.judge import check, error, random_matrix, shortest_solution

A, B = random_matrix(12, 6, complex), random_vector(12, complex)


def matvec_of(A, adjoint, **options):
    def forward(x, out):
        assert (x.shape, out.shape, x.dtype) == ((2, 3), (4, 3), A.dtype)
        out[...] = (A @ x.ravel()).reshape(4, 3)

    return Operator.from_matvec(
        forward, (2, 3), A.dtype, adjoint=lambda y, out: adjoint @ y.ravel(), out_shape=(4, 3), **options
    )


@never_compiled
@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_a_matvec_gets_arrays_of_its_own_shapes_and_type(where, dtype):
    own, b = A.astype(dtype), B.astype(dtype)
    result = itersolve.lstsq(matvec_of(own, own.conj().T), b.reshape(4, 3), damp=0.5, device=where)
    assert (result.x.shape, result.mode, result.converged) == ((2, 3), "plain", True)
    assert error(result.x, shortest_solution(own, b, 0.5)) < 1e3 * np.finfo(dtype).eps


@never_compiled
def test_a_linear_operator(where):
    assert check(itersolve.lstsq(aslinearoperator(A), B, device=where), A, B).converged
    with pytest.raises(ValueError, match="its rmatvec"):
        itersolve.lstsq(LinearOperator(A.shape, lambda x: A @ x, dtype=complex), B, device=where)
    with pytest.raises(ValueError, match="needs the entries of A"):
        itersolve.lstsq(aslinearoperator(A), B, M="jacobi", device=where)


@pytest.mark.gpu
def test_cupys_linear_operator_and_matvec():
    cupy, linalg = pytest.importorskip("cupy"), pytest.importorskip("cupyx.scipy.sparse.linalg")
    on_device = cupy.asarray(A)
    for given in (linalg.aslinearoperator(on_device), matvec_of(on_device, on_device.conj().T)):
        result = itersolve.lstsq(given, cupy.asarray(B))
        assert check(result, A, B, x=result.x.get()).converged


@never_compiled
@pytest.mark.parametrize(
    "adjoint",
    [A.T, 0 * A.T, 2 * A.conj().T, A.conj().T + 1e-5 * np.eye(6, 12, k=11)],
    ids=["not conjugated", "zero", "doubled", "slightly off in one entry"],
)
def test_a_wrong_adjoint_is_refused(where, adjoint):
    with pytest.raises(ValueError, match="the adjoint is not that of A"):
        itersolve.lstsq(matvec_of(A, adjoint), B, device=where)


@never_compiled
def test_products_that_are_not_finite(where):
    with pytest.warns(ConvergenceWarning, match="NaN"):
        result = itersolve.lstsq(matvec_of(A, np.nan * A.T), B, device=where)
    assert result.status is Status.NON_FINITE and not result.x.any()


def differences(i, j, u, weight):
    return weight * (u[j + 1] - u[j]) if i else u[j]


def differences_adjoint(j, y, weight):
    last = y.shape[1]
    return (y[0, j] - weight * y[1, j] if j < last else 0.0) + (weight * y[1, j - 1] if j else 0.0)


def smoothing(n):
    """The Operator and its matrix."""
    operator = Operator(differences, n, args=(0.5,), adjoint=differences_adjoint, out_shape=(2, n - 1))
    return operator, np.vstack([np.eye(n - 1, n), 0.5 * np.diff(np.eye(n), axis=0)])


@pytest.mark.parametrize("mode", ["persistent", "conditional"])
def test_row_functions_on_a_gpu(cooperative, mode):
    n = 1500 if cooperative else 3
    (operator, matrix), b = smoothing(n), random_vector(2 * n - 2)
    result = itersolve.lstsq(operator, b.reshape(2, -1), device="cuda", mode=mode, unroll=3)
    assert check(result, matrix, b).converged and (result.mode, result.x.shape) == (mode, (n,))
