"""The verdict is honest, and a failed solve still returns something usable."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import Status, gallery, methods
from itersolve.methods.restart_loop import HISTORY_SIZE
from tests.judge import attempt, line, norm, random_vector, solved

each_method = pytest.mark.parametrize(
    "method", ["jacobi", "gauss_seidel", "chebyshev", "cg", "minres", "bicgstab", "gmres"]
)


@each_method
def test_a_zero_right_hand_side_gives_zero_whatever_the_guess(where, method):
    result = solved(line(9, 4.0), np.zeros(9), x0=random_vector(9), method=method, device=where)
    assert (result.iterations, result.residual) == (0, 0)
    assert not result.x.any()


@each_method
def test_a_guess_that_is_the_answer_takes_no_step(where, method):
    A, x = line(9, 4.0), np.arange(9.0)
    result = solved(A, A @ x, x0=x, rtol=0, method=method, device=where)
    assert result.iterations == 0
    np.testing.assert_array_equal(result.x, x)


@each_method
@pytest.mark.parametrize(
    ("dtype", "scale"), [("f8", 1e-290), ("f8", 1e-150), ("f8", 1e290), ("f4", 1e-28), ("f4", 1e30)]
)
def test_the_scale_of_b_does_not_matter(where, method, dtype, scale):
    A, b = line(15, 4.0).astype(dtype), random_vector(15)
    unit = solved(A, b.astype(dtype), method=method, device=where)
    assert solved(A, (b * scale).astype(dtype), method=method, device=where).iterations == unit.iterations


@each_method
@pytest.mark.parametrize("maxiter", [0, 1, 7, 49, 100])
def test_maxiter_is_met_exactly(where, method, maxiter):
    b = np.zeros(400)
    b[0] = 1
    result = attempt(line(400), b, method=method, maxiter=maxiter, history=True, device=where)
    assert (result.status, result.iterations, len(result.history)) == (Status.MAX_ITERATIONS, maxiter, maxiter)
    assert np.count_nonzero(result.x) <= maxiter * (2 if method in ("bicgstab", "gauss_seidel") else 1)


@each_method
@pytest.mark.parametrize("n", [0, 1, 2])
def test_tiny_systems_are_solved_on_the_last_step_allowed(where, method, n):
    result = solved(
        sp.csr_array(4 * np.eye(n)),
        np.ones(n),
        method=methods.Chebyshev((4, 4)) if method == "chebyshev" else method,
        maxiter=1,
        device=where,
    )
    np.testing.assert_allclose(result.x, np.full(n, 0.25))


@each_method
def test_an_unreachable_tolerance_stagnates_early_and_keeps_the_best_x(where, method):
    A, b = gallery.poisson2d(6, dtype=np.float32), random_vector(36, np.float32)
    with pytest.warns(itersolve.ConvergenceWarning, match="STAGNATED.*float32.*Single precision"):
        result = itersolve.solve(A, b, method=method, rtol=1e-12, maxiter=100_000, device=where)
    assert result.iterations < 2000
    assert 1e-12 * norm(b) < result.residual < 1e-6 * norm(b)


def test_atol_alone_can_decide(where):
    A, b = gallery.poisson2d(10), random_vector(100)
    assert 1e-4 < solved(A, b, method="cg", rtol=0, atol=1e-2, device=where).residual <= 1e-2


def test_a_diverging_jacobi_returns_its_guess(where):
    result = attempt(line(20, 0.5), np.ones(20), x0=np.full(20, 0.1), method="jacobi", device=where)
    assert result.status is Status.DIVERGED
    np.testing.assert_array_equal(result.x, np.full(20, 0.1))


@pytest.mark.parametrize("A", [line(30, 1.0), -line(30)], ids=["indefinite", "negative"])
def test_cg_reports_a_matrix_that_is_not_positive_definite(where, A):
    assert attempt(A, random_vector(30), method="cg", device=where).status is Status.INDEFINITE


def test_bicgstab_reports_a_breakdown_that_no_restart_cures(where):
    result = attempt(np.array([[0.0, 1], [-1, 0]]), np.array([1.0, 0]), method="bicgstab", device=where)
    assert (result.status, result.iterations) == (Status.BREAKDOWN, 0)


@pytest.mark.parametrize("method", ["auto", "cg", "bicgstab", "minres", "gmres"])
def test_a_system_with_no_solution_fails(where, method):
    A = line(8).tolil()
    A[0, 0] = A[-1, -1] = 1
    b = np.arange(1.0, 9)
    result = attempt(A.tocsr(), b, method=method, device=where)
    assert not result.converged
    if method in ("minres", "gmres"):
        assert result.residual == pytest.approx(b.sum() / np.sqrt(8))  # the least there is


def test_a_solution_that_overflows_is_not_returned(where):
    result = attempt(sp.csr_array(1e-200 * np.eye(3)), np.full(3, 1e200), method="cg", device=where)
    assert result.status is Status.NON_FINITE


def test_the_warning_points_at_the_caller_and_can_be_turned_off(where):
    solver = itersolve.Solver(line(50), maxiter=2, device=where)
    with pytest.warns(itersolve.ConvergenceWarning, match="MAX_ITERATIONS after 2 iterations.*Raise maxiter") as caught:
        solver.solve(np.ones(50))
        itersolve.solve(line(50), np.ones(50), maxiter=2, device=where)
    assert [warning.filename for warning in caught] == [__file__] * 2
    assert not solver.solve(np.ones(50), warn=False).converged


def test_a_history_longer_than_its_ring_is_whole(where):
    """Jacobi on this matrix shrinks the residual by the same factor at every step."""
    factor, steps = 0.9999, 2 * HISTORY_SIZE + 7
    A = np.array([[1, -factor], [-factor, 1]])
    result = attempt(A, np.array([3.0, 4.0]), method="jacobi", maxiter=steps, history=True, device=where)
    np.testing.assert_allclose(result.history, 5 * factor ** np.arange(1, steps + 1), rtol=1e-7)


@pytest.mark.parametrize(
    ("A", "method"),
    [(gallery.poisson2d(6), "cg"), (gallery.convection_diffusion(6), "bicgstab"), (-gallery.poisson2d(6), "minres")],
)
def test_auto_chooses_from_the_matrix(where, A, method):
    result = solved(A, random_vector(36), device=where)
    assert (result.method, result.preconditioner) == (method, "jacobi")


def test_auto_goes_on_when_cg_finds_the_matrix_indefinite(where):
    result = solved(line(30, 1.0), random_vector(30), history=True, device=where)
    assert result.method == "minres"
    assert len(result.history) == result.iterations


def test_hermitian_is_detected_through_rounding_and_can_be_overridden():
    A = gallery.poisson2d(6)
    A.data *= 1 + 1e-15 * random_vector(A.nnz)
    assert solved(A, np.ones(36), device="cpu").method == "cg"
    assert solved(A, np.ones(36), hermitian=False, device="cpu").method == "bicgstab"


def test_bicgstab_restarts_its_way_through_a_long_healthy_hump(where):
    A = gallery.convection_diffusion(256, peclet=10, dtype=np.float32)
    solved(A, A @ np.ones(256**2, np.float32), method="bicgstab", M="jacobi", device=where)


def test_the_advice_at_maxiter_follows_what_the_residual_did():
    with pytest.warns(itersolve.ConvergenceWarning, match="has grown from 7.07e"):
        itersolve.solve(gallery.diagonally_dominant(50, dominance=0.98), np.ones(50), method="jacobi", device="cpu")
    A = gallery.convection_diffusion(256, peclet=10)
    with pytest.warns(itersolve.ConvergenceWarning, match="still the starting guess"):
        itersolve.solve(A, A @ np.ones(256**2), method="bicgstab", M="jacobi", maxiter=200, device="cpu")


def test_auto_goes_on_with_gmres_after_bicgstab_breaks_down_within_one_maxiter(where):
    A, b = np.roll(np.eye(12), 1, axis=0), np.eye(12)[0]
    assert attempt(A, b, method="bicgstab", device=where).status is Status.BREAKDOWN
    result = solved(A, b, device=where)
    assert (result.method, result.iterations) == ("gmres", 12)
    assert attempt(line(30, 1.0), random_vector(30), maxiter=9, device=where).iterations == 9


def test_auto_solves_a_saddle_point_system(where):
    constraints = sp.eye_array(10, 64, k=3) + sp.eye_array(10, 64, k=20)
    A = sp.block_array([[gallery.poisson2d(8), constraints.T], [constraints, None]], format="csr")
    assert solved(A, np.r_[np.zeros(64), np.ones(10)], device=where).method == "minres"


@pytest.mark.parametrize("method", ["cg", "minres", "bicgstab", "gmres"])
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_an_exhausted_krylov_space_ends_the_solve_exactly(where, method, dtype):
    """b has parts in two eigenspaces only, so the third Krylov vector is zero."""
    A, b = sp.diags_array(np.resize([1, 4, 9], 9), dtype=dtype), np.resize([1, 2, 0], 9).astype(dtype)
    assert solved(A, b, method=method, device=where).iterations == 2


@pytest.mark.parametrize("method", ["cg", "minres", "bicgstab", "gmres"])
def test_a_preconditioner_that_hides_rows_does_not_end_the_solve_early(where, method):
    scale = sp.diags_array(np.resize([1e4, 1, 1, 1e-2], 40))
    solved(sp.csr_array(scale @ line(40, 3.0) @ scale), random_vector(40), method=method, M="jacobi", device=where)


@pytest.mark.parametrize(
    ("status", "A", "options", "words"),
    [
        ("MAX_ITERATIONS", line(99), {"method": "gmres", "maxiter": 5}, r'Raise maxiter.*M="amg".*restart=100'),
        ("STAGNATED", line(99), {"method": "cg", "rtol": 1e-30}, "beyond what float64 can reach.*Loosen rtol"),
        ("DIVERGED", line(9, 0.5), {"method": "sor"}, 'smaller omega.*method="gmres"'),
        ("BREAKDOWN", np.array([[0, 1], [-1, 0]]), {"method": "bicgstab"}, 'divided by zero.*method="gmres"'),
        ("INDEFINITE", line(9, 1.0), {"method": "cg"}, 'not positive definite.*method="minres"'),
        ("NON_FINITE", 1e-310 * np.eye(2), {"method": "cg"}, "NaN or an infinity.*scale A"),
    ],
)
def test_each_warning_says_what_happened_the_residual_and_what_to_try(status, A, options, words):
    with pytest.warns(itersolve.ConvergenceWarning, match=f"{status} after.*{words}") as caught:
        result = itersolve.solve(A, random_vector(A.shape[0]), device="cpu", **options)
    assert f"the residual is {result.residual:.2e}" in str(caught[0].message)


def test_auto_goes_on_when_cg_blows_up_on_an_indefinite_matrix(where):
    assert solved(np.array([[1e-17, 1], [1, 1e-17]]), np.array([1.0, 0]), device=where).method == "minres"


def test_chebyshev_estimates_in_double_precision():
    solved(
        1e20 * gallery.poisson2d(6, dtype=np.float32), random_vector(36, np.float32), method="chebyshev", device="cpu"
    )


@pytest.mark.parametrize("method", ["cg", "pipelined_cg", "minres"])
@pytest.mark.parametrize("peclet", [1, 10])
def test_a_method_for_hermitian_matrices_soon_gives_up_on_another_kind(where, method, peclet):
    A, b = gallery.convection_diffusion(60, peclet=peclet), np.ones(3600)
    with pytest.warns(itersolve.ConvergenceWarning, match=f'A is not Hermitian, and {method} needs.*method="auto"'):
        result = itersolve.solve(A, b, method=method, device=where)
    assert result.iterations < 2000  # of 36,000
    assert result.residual <= norm(b)


def test_but_not_on_a_beam_whose_residual_rises_for_hundreds_of_steps(where):
    beam, b = sp.csr_array(line(1000) @ line(1000)), np.ones(1000)
    history = attempt(beam, b, method="cg", maxiter=300, history=True, device=where).history
    assert (np.diff(history) > 0).all()  # a restart would show


@pytest.mark.parametrize(
    ("A", "options", "absent"),
    [
        (line(99), {"maxiter": 2}, ['method="auto"']),
        (gallery.poisson2d(30), {"maxiter": 1, "M": "amg"}, ['"amg"', 'method="auto"']),
        (line(400), {"method": methods.GMRES(100), "maxiter": 5}, ["restart=100"]),
        (gallery.convection_diffusion(30, peclet=5), {"hermitian": True, "M": "jacobi"}, ['method="auto"']),
        (line(9), {"method": "minres", "M": itersolve.Operator(lambda i, u: -u[i], 9)}, ['method="minres"']),
        (line(99), {"method": "cg", "rtol": 0, "nullspace": "constant"}, ["give its nullspace"]),
    ],
)
def test_advice_never_names_what_was_just_tried(A, options, absent):
    with pytest.warns(itersolve.ConvergenceWarning) as caught:
        itersolve.solve(A, random_vector(A.shape[0]), device="cpu", **options)
        itersolve.solve_many(A, [random_vector(A.shape[0])], device="cpu", **options)
    assert len(caught) == 2
    assert not [words for words in absent for warning in caught if words in str(warning.message)]
