"""Convergence as the textbooks give it."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg
from pyamg.relaxation import relaxation

import itersolve
from itersolve import gallery, methods
from tests.devices import wide
from tests.judge import random_vector, solved


@pytest.mark.parametrize("omega", [1.0, 0.9])
@pytest.mark.parametrize(
    "A", [gallery.poisson2d(8), gallery.diagonally_dominant(40, dominance=1.05)], ids=["sparse", "dense"]
)
def test_jacobis_rate_is_the_spectral_radius_of_its_iteration_matrix(where, A, omega):
    dense = A.toarray() if sp.issparse(A) else A
    iteration = np.eye(len(dense)) - omega * dense / np.diag(dense)[:, None]
    radius = np.abs(np.linalg.eigvals(iteration)).max()
    b, method = random_vector(len(dense)), methods.Jacobi(omega)
    history = solved(A, b, method=method, rtol=1e-11, history=True, device=where).history
    assert (history[-1] / history[-11]) ** 0.1 == pytest.approx(radius, abs=1e-6)


def test_jacobi_takes_the_textbook_steps(where):
    A, b, x = gallery.convection_diffusion(6), random_vector(36), random_vector(36, seed=1)
    result = itersolve.solve(A, b, x0=x, method=methods.Jacobi(0.8), maxiter=5, warn=False, device=where)
    for _ in range(5):
        x = x + 0.8 * (b - A @ x) / A.diagonal()
    np.testing.assert_allclose(result.x, x, rtol=1e-12)


@pytest.mark.parametrize("textbook", [False, True])
def test_cg_stays_inside_its_condition_number_bound(where, textbook):
    A, exact = gallery.poisson2d(16), random_vector(256)
    eigenvalues = np.linalg.eigvalsh(A.toarray())
    root = np.sqrt(eigenvalues[-1] / eigenvalues[0])
    with itersolve.Solver(A, method=methods.CG(textbook=textbook), rtol=0, warn=False, device=where) as solver:
        errors = [solver.solve(A @ exact, maxiter=k).x - exact for k in range(60)]
    energies = np.sqrt([error @ A @ error for error in errors])
    assert (energies <= 2 * ((root - 1) / (root + 1)) ** np.arange(60) * energies[0]).all()
    assert (np.diff(energies) < 0).all()


@pytest.mark.parametrize("k", [1, 2, 5, 9])
def test_cg_takes_k_steps_for_k_distinct_eigenvalues(where, k):
    basis, _ = np.linalg.qr(np.random.default_rng(k).standard_normal((60, 60)))
    A = basis * np.resize(np.arange(1.0, k + 1), 60) @ basis.T
    assert solved(A, random_vector(60), method="cg", rtol=1e-10, device=where).iterations == k


@pytest.mark.parametrize(
    ("method", "A"), [("cg", gallery.poisson3d(9)), ("bicgstab", gallery.convection_diffusion(12))]
)
def test_the_iterates_are_scipys(where, method, A):
    b = random_vector(A.shape[0])
    expected, _ = getattr(scipy.sparse.linalg, method)(A, b, rtol=0, maxiter=8)
    result = itersolve.solve(A, b, method=method, maxiter=8, warn=False, device=where)
    np.testing.assert_allclose(result.x, expected, rtol=1e-7)


@wide
def test_flexible_gmres_takes_the_steps_of_gmres_with_a_fixed_preconditioner(where):
    A, b = gallery.convection_diffusion(7), random_vector(49)
    options = {"M": "block_jacobi", "maxiter": 12, "history": True, "warn": False, "device": where}
    plain, flexible = (itersolve.solve(A, b, method=kind(5), **options) for kind in (methods.GMRES, methods.FGMRES))
    np.testing.assert_allclose(flexible.history, plain.history, rtol=1e-9)
    np.testing.assert_allclose(flexible.x, plain.x, rtol=1e-9)


@wide
def test_the_iterates_of_minres_and_restarted_gmres_are_scipys(where):
    indefinite, general, b = (
        gallery.poisson2d(12) - 1.3 * sp.eye_array(144),
        gallery.convection_diffusion(12),
        random_vector(144),
    )
    weights = sp.diags_array(np.linspace(1, 3, 144))
    expected, _ = scipy.sparse.linalg.minres(indefinite, b, M=weights, rtol=0, maxiter=12)
    result = itersolve.solve(
        indefinite, b, method="minres", M=weights, maxiter=12, history=True, warn=False, device=where
    )
    np.testing.assert_allclose(result.x, expected, rtol=1e-7)
    assert result.history[-1] == pytest.approx(result.residual)

    general, b = general * (1 + 0.5j), random_vector(144, complex)
    expected, _ = scipy.sparse.linalg.gmres(general, b, rtol=0, restart=5, maxiter=3)
    result = itersolve.solve(general, b, method=methods.GMRES(5), maxiter=15, warn=False, device=where)
    np.testing.assert_allclose(result.x, expected, rtol=1e-7)


@wide
@pytest.mark.parametrize("omega", [1.0, 1.4])
def test_sor_is_pyamgs_on_the_red_black_order(where, omega):
    A, b, expected = gallery.convection_diffusion(9), random_vector(81), np.zeros(81)
    order = np.r_[0:81:2, 1:81:2]
    relaxation.sor(A[order][:, order], expected, b[order], omega, iterations=6)
    method = methods.GaussSeidel() if omega == 1 else methods.SOR(omega)
    result = itersolve.solve(A, b, method=method, maxiter=6, warn=False, device=where)
    np.testing.assert_allclose(result.x[order], expected, rtol=1e-10)


@wide
def test_gauss_seidel_converges_at_the_square_of_jacobis_rate(where):
    history = solved(gallery.poisson2d(9), random_vector(81), method="gauss_seidel", history=True, device=where).history
    assert history[-1] / history[-2] == pytest.approx(np.cos(np.pi / 10) ** 2, abs=1e-6)


@wide
def test_chebyshev_meets_its_bound_and_estimated_bounds_cost_little(where):
    A, b = gallery.poisson2d(20), random_vector(400)
    low, high = np.linalg.eigvalsh(A.toarray())[[0, -1]]
    exact = solved(A, b, method=methods.Chebyshev((low, high)), history=True, device=where)
    bound = np.linalg.norm(b) / np.cosh(np.arange(1, exact.iterations + 1) * np.arccosh((high + low) / (high - low)))
    assert (exact.history <= bound * (1 + 1e-9)).all()
    assert solved(A, b, method="chebyshev", device=where).iterations <= 1.15 * exact.iterations
