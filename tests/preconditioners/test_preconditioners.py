"""Each preconditioner against its definition, and multigrid against PyAMG."""

import numpy as np
import pyamg
import pytest
import scipy.linalg
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from itersolve.preconditioners import AMG, SSOR, BlockJacobi, Chebyshev
from tests.devices import wide
from tests.judge import random_vector, solved


def applied(M, A, r, device):
    """One Jacobi step from zero is M r."""
    return itersolve.solve(A, r, method="jacobi", M=M, maxiter=1, warn=False, device=device).x


@wide
@pytest.mark.parametrize("omega", [1.0, 1.3])
def test_ssor(where, omega):
    A, r, order = gallery.convection_diffusion(7), random_vector(49), np.r_[0:49:2, 1:49:2]
    dense = A.toarray()[order][:, order]
    D = np.diag(np.diag(dense))
    M = (D + omega * np.tril(dense, -1)) @ np.linalg.inv(D) @ (D + omega * np.triu(dense, 1)) / (omega * (2 - omega))
    np.testing.assert_allclose(applied(SSOR(omega), A, r, where)[order], np.linalg.solve(M, r[order]), rtol=1e-10)


def test_colouring_sees_entries_on_one_side_only(where):
    A = sp.csr_array(sp.random_array((300, 300), density=0.03, rng=0) + 6 * sp.eye_array(300))
    solved(A, random_vector(300), method="gauss_seidel", maxiter=30, device=where)


@wide
def test_block_jacobi_with_a_short_last_block_and_a_zero_on_the_diagonal(where):
    A, r = np.random.default_rng(0).standard_normal((11, 11)), random_vector(11)
    A[4, 4] = 0
    blocks = scipy.linalg.block_diag(*(A[k : k + 3, k : k + 3] for k in range(0, 11, 3)))
    np.testing.assert_allclose(applied(BlockJacobi(3), A, r, where), np.linalg.solve(blocks, r), rtol=1e-10)


@wide
def test_chebyshev_leaves_the_chebyshev_polynomial_of_each_eigenvector(where):
    A, r = gallery.poisson2d(6), random_vector(36)
    values, vectors = np.linalg.eigh(A.toarray() / 4)
    T5 = np.polynomial.Chebyshev.basis(5, domain=(0.2, 2))
    left = r - A @ applied(Chebyshev(5, bounds=(0.2, 2)), A, r, where)
    np.testing.assert_allclose(vectors.T @ left, T5(values) / T5(0) * (vectors.T @ r), atol=1e-12)


@wide
def test_the_exact_inverse_as_a_matrix_takes_one_step_and_joins_the_promotion(where):
    A = gallery.poisson2d(5, dtype=np.float32)
    result = solved(A, random_vector(25, np.float32), M=np.linalg.inv(A.toarray().astype(float)), device=where)
    assert (result.method, result.preconditioner, result.iterations, result.x.dtype) == ("cg", "matrix", 1, float)


@wide
def test_auto_avoids_methods_that_cannot_use_the_given_preconditioner(where):
    assert (
        solved(gallery.poisson2d(5), random_vector(25), M=np.eye(25) + np.eye(25, k=1) / 9, device=where).method
        == "bicgstab"
    )


def test_a_two_level_cycle_needs_as_many_iterations_as_pyamgs(where):
    A, b, residuals = gallery.poisson2d(40), random_vector(1600), []
    jacobi = ("jacobi", {"omega": 0.8, "withrho": False})  # the same step: 1.6 over the spectral radius, 2
    ml = pyamg.smoothed_aggregation_solver(A, max_levels=2, presmoother=jacobi, postsmoother=jacobi)
    ml.solve(b, tol=1e-8, accel="cg", residuals=residuals)
    result = solved(A, b, method="cg", M=AMG.from_pyamg(ml), device=where)
    assert result.iterations == len(residuals) - 1
    np.testing.assert_allclose(applied(AMG.from_pyamg(ml), A, b, where), ml.aspreconditioner() @ b, rtol=1e-9)


@wide
def test_a_classical_hierarchy_and_one_that_cg_cannot_use(where):
    A, b = gallery.poisson2d(40), random_vector(1600)
    assert solved(A, b, method="cg", M=AMG.from_pyamg(pyamg.ruge_stuben_solver(A)), device=where).iterations <= 15
    lopsided = pyamg.smoothed_aggregation_solver(A)
    lopsided.levels[0].R = 2 * lopsided.levels[0].R
    with pytest.raises(ValueError, match="restriction is not the adjoint"):
        itersolve.solve(A, b, method="cg", M=AMG.from_pyamg(lopsided), device=where)


def test_iterations_hardly_grow_with_the_grid(where):
    small, large = (solved(gallery.poisson2d(m), random_vector(m * m), M="amg", device=where) for m in (64, 400))
    assert large.iterations <= 1.25 * small.iterations <= 20


@pytest.mark.slow
def test_elasticity_needs_its_rigid_body_modes(where):
    (A, modes), b = pyamg.gallery.linear_elasticity((100, 100)), random_vector(20_000)
    with_modes = solved(A, b, method="cg", M=AMG(near_nullspace=modes, blocksize=2), device=where)
    assert with_modes.iterations <= 40
    assert with_modes.iterations < solved(A.tocsr(), b, method="cg", M="amg", device=where).iterations / 2


@pytest.mark.slow
def test_another_matrix_and_a_nonsymmetric_one(where):
    A, b = gallery.poisson2d(40), random_vector(1600)
    assert solved(A - 0.02 * sp.eye_array(1600), b, method="minres", M=AMG(A), device=where).iterations <= 30
    assert solved(gallery.convection_diffusion(40), b, method="gmres", M="amg", device=where).iterations <= 25


@wide
@pytest.mark.parametrize("n", [0, 1, 40, 900, 5000])
def test_a_matrix_that_will_not_coarsen_still_solves(where, n):
    assert solved(sp.diags_array(np.geomspace(1, 1e12, n)), random_vector(n), M="amg", device=where).iterations <= 2


def test_set_up_repeats_exactly_and_leaves_the_global_random_numbers_alone():
    A, b = gallery.poisson2d(50), random_vector(2500)
    np.random.seed(1)
    first = itersolve.solve(A, b, M="amg", device="cpu").x
    assert np.random.random() == np.random.RandomState(1).random()
    np.testing.assert_array_equal(itersolve.solve(A, b, M="amg", device="cpu").x, first)
