"""Singular systems with a known null space."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from tests.devices import wide
from tests.judge import line, norm, random_vector, true_residual


def free_line(n):
    return sp.csr_array(line(n) - sp.diags_array(np.r_[1.0, np.zeros(n - 2), 1]))


def free_grid(m):
    return sp.csr_array(sp.kronsum(free_line(m), free_line(m)))


@pytest.mark.parametrize(
    ("method", "M", "dtype"),
    [
        ("auto", "auto", "float64"),
        ("cg", None, "float32"),
        ("cg", "amg", "float64"),
        pytest.param("cg", "amg", "float32", marks=pytest.mark.slow),
        pytest.param("minres", "ssor", "float64", marks=pytest.mark.slow),
        pytest.param("bicgstab", "jacobi", "complex128", marks=pytest.mark.slow),
        pytest.param("gmres", "amg", "float64", marks=pytest.mark.slow),
        pytest.param("chebyshev", "jacobi", "float64", marks=pytest.mark.slow),
        pytest.param("sor", None, "float64", marks=pytest.mark.slow),
    ],
)
def test_constants_are_removed_from_b_and_x(where, method, M, dtype):
    A, b = free_grid(30).astype(dtype), random_vector(900, dtype) + 50
    result = itersolve.solve(A, b, x0=np.full(900, 7, dtype), method=method, M=M, nullspace="constant", device=where)
    projected = b.astype(complex) - b.mean(dtype=complex)
    assert result.residual == pytest.approx(true_residual(A, projected, result.x), rel=1e-3)
    assert result.residual <= (1e-5 if dtype == "float32" else 1e-8) * norm(projected)
    assert result.inconsistency == pytest.approx(30 * abs(b.mean(dtype=complex)))
    assert abs(result.x.mean()) <= np.finfo(dtype).eps * norm(result.x)


@wide
def test_vectors_need_not_be_orthonormal_and_may_be_rows_or_columns(where):
    A, b = sp.block_diag([free_line(20), free_line(30)], format="csr"), random_vector(50)
    vectors = np.array([np.r_[np.ones(20), np.zeros(30)], np.full(50, 1e9)])
    for given in (vectors, vectors.T, list(vectors)):
        result = itersolve.solve(A, b, nullspace=given, device=where)
        np.testing.assert_allclose(result.x, np.linalg.pinv(A.toarray(), 1e-10) @ b, atol=1e-6)
        assert result.inconsistency == pytest.approx(np.hypot(b[:20].sum() / 20**0.5, b[20:].sum() / 30**0.5))


@wide
def test_a_complex_null_vector(where):
    phases = np.exp(1j * np.arange(25))
    A, b = phases[:, None] * free_grid(5).toarray() * phases.conj(), random_vector(25, complex)
    result = itersolve.solve(A, b, nullspace=phases, device=where)
    np.testing.assert_allclose(result.x, np.linalg.pinv(A, 1e-10) @ b, atol=1e-6)


@wide
@pytest.mark.parametrize("nullspace", ["constant", np.ones(49)], ids=["constant", "vector"])
def test_a_b_that_is_all_null_gives_zero(where, nullspace):
    result = itersolve.solve(free_grid(7), np.full(49, 0.1), x0=random_vector(49), nullspace=nullspace, device=where)
    assert (result.converged, result.iterations, result.inconsistency) == (True, 0, pytest.approx(0.7))
    assert not result.x.any()


@wide
def test_a_wrong_null_space_is_not_passed_off_as_converged(where):
    assert not itersolve.solve(line(30), random_vector(30), nullspace="constant", warn=False, device=where).converged


def test_in_the_simulator(simulated):
    A, b = free_line(7), random_vector(7)
    result = itersolve.solve(A, b, nullspace="constant", device="cuda")
    np.testing.assert_allclose(result.x, np.linalg.pinv(A.toarray(), 1e-10) @ b, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(("side", "M"), [(4, None), (6, None), (8, "jacobi"), (8, "ssor"), (40, "amg")])
def test_chebyshevs_estimate_leaves_the_null_space_out(side, M):
    b = random_vector(side**2)
    assert (
        itersolve.solve(free_grid(side), b, method="chebyshev", M=M, nullspace="constant", device="cpu").iterations < 99
    )


@pytest.mark.parametrize(("side", "shift"), [(8, 1e-7), (8, 0.1), (30, 1e-4)])
def test_without_it_minres_keeps_the_least_squares_solution(where, side, shift):
    b = random_vector(side**2)
    result = itersolve.solve(free_grid(side), b - b.mean() + shift, method="minres", warn=False, device=where)
    assert result.residual == pytest.approx(shift * side, rel=0.01)
