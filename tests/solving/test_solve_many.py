"""Many systems at once, each with its own verdict."""

import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import Operator, Status, gallery
from itersolve.gpu import kernels
from tests.judge import line, norm, random_vector, true_residual
from tests.operators.test_operators import heat, heat_matrix
from tests.sparse.test_storage import arrow, varied


def check_each(result, matrices, B, rtol=1e-8):
    x = result.x if isinstance(result.x, np.ndarray) else result.x.copy_to_host()
    assert x.shape == B.shape
    for k, (A, b) in enumerate(zip(matrices, B, strict=True)):
        assert result.residual[k] == pytest.approx(true_residual(A, b, x[k]), rel=1e-3, abs=1e-14 * norm(b))
        assert result.converged[k] == (result.residual[k] <= rtol * norm(b)) == (result.status[k] is Status.CONVERGED)


def right_hand_sides(count, n, dtype=float):
    """Of very different sizes, and one of them zero."""
    return random_vector(count * n, dtype).reshape(count, n) * np.r_[0, np.geomspace(1e-9, 1e9, count - 1)][:, None]


@pytest.mark.parametrize(
    ("method", "M"), [("auto", "auto"), ("jacobi", "chebyshev"), ("bicgstab", "ssor"), ("gmres", None)]
)
def test_many_right_hand_sides_take_the_steps_of_single_solves(where, method, M):
    A, B = gallery.poisson2d(18) + sp.eye_array(324), right_hand_sides(7, 324)
    with itersolve.Solver(A, method=method, M=M, device=where) as solver:
        check_each(result := solver.solve_many(B), [A] * 7, B)
        assert result.converged.all()
        np.testing.assert_allclose(result.iterations, [solver.solve(b).iterations for b in B], atol=1)
        assert not solver.solve_many(B, x0=result.x).iterations.any()


def test_each_system_has_its_own_values_and_more_systems_than_blocks(card, to_device):
    count, n = (3000, 70) if card else (5, 3)
    A, B = line(n, 3.0).tocoo(), right_hand_sides(count, n)
    values = A.data + np.arange(count)[:, None] % 7 * (A.row == A.col)
    with itersolve.Solver(A, device="cuda", unroll=2) as solver:
        result = solver.solve_many(to_device(B), values=to_device(values))
        check_each(result, [line(n, 3.0 + k % 7) for k in range(count)], B)
        assert result.converged.all()
        np.testing.assert_allclose(A @ solver.solve(B[1]).x, B[1], atol=1e-16)  # its own matrix is as it was


@pytest.mark.parametrize("A", [line(66, 9.0), arrow(260)], ids=["table", "long rows"])
def test_values_for_each_system_in_other_formats(card, A):
    matrices, B = [A, varied(A), 2 * A], right_hand_sides(3, A.shape[0])
    with itersolve.Solver(A, method="jacobi", device="cuda", unroll=1, maxiter=2, warn=False) as solver:
        check_each(solver.solve_many(B), [A] * 3, B)
        check_each(solver.solve_many(B, values=[matrix.data for matrix in matrices]), matrices, B)
        check_each(solver.solve_many(B), [A] * 3, B)


def test_dense_matrices_of_which_one_needs_another_method_and_one_has_no_solution(where):
    matrices = np.array([line(8, 3.0).toarray(), line(8, 1.1).toarray(), np.ones((8, 8)), 2 * np.eye(8)])
    B = random_vector(32, complex).reshape(4, 8)
    with pytest.warns(itersolve.ConvergenceWarning, match="1 of 4 systems.*number 2") as caught:
        result = itersolve.solve_many(matrices.astype(complex), B, device=where)
    assert [each.category for each in caught].count(itersolve.ConvergenceWarning) == 1
    assert result.converged.tolist() == [True, True, False, True]
    assert result.iterations[3] == 1
    assert np.isfinite(result.x).all()
    np.testing.assert_allclose(result.x[1], np.linalg.solve(matrices[1], B[1]), atol=1e-6)


def test_values_with_a_preconditioner_that_must_be_set_up_for_each(where):
    A, B = line(30, 3.0), right_hand_sides(3, 30)
    with itersolve.Solver(A, M="ssor", device=where) as solver:
        check_each(solver.solve_many(B, values=np.outer([1, 2, 3], A.data)), [A, 2 * A, 3 * A], B)
        np.testing.assert_allclose(A @ solver.solve(B[2]).x, B[2], atol=100)


def test_an_operator_maxiter_and_no_systems(where):
    capacity, B = np.ones((6, 5)), right_hand_sides(4, 30).reshape(4, 6, 5)
    operator = Operator(heat, (6, 5), args=(capacity, 1.0), hermitian=True)
    check_each(
        result := itersolve.solve_many(operator, B, maxiter=3, warn=False, device=where),
        [heat_matrix(capacity, 1)] * 4,
        B,
    )
    assert result.iterations.tolist() == [0, 3, 3, 3]
    assert itersolve.solve_many(line(4), np.zeros((0, 4)), device=where).x.shape == (0, 4)


def test_after_an_update_and_after_a_batch_that_went_one_by_one(card):
    A, B = line(3, 4.0), right_hand_sides(2, 3)
    with itersolve.Solver(line(3, 9.0), method="cg", device="cuda", unroll=2) as solver:
        solver.update(A)
        check_each(solver.solve_many(B), [A, A], B)
        check_each(solver.solve_many(B[1:], values=[5 * A.data]), [5 * A], B[1:])
        check_each(solver.solve_many(B, values=[2 * A.data, 3 * A.data]), [2 * A, 3 * A], B)
        check_each(solver.solve_many(B), [A, A], B)


def test_a_and_m_may_both_be_row_functions(card):
    A, M, B = Operator(lambda i, u: (i + 2) * u[i], 3), Operator(lambda i, u: u[i] / 2, 3), right_hand_sides(2, 3)
    result = itersolve.solve_many(A, B, method="cg", M=M, device="cuda", unroll=2)
    check_each(result, [np.diag([2.0, 3, 4])] * 2, B)


@pytest.mark.parametrize("M", ["jacobi", "ssor"])
def test_a_matrix_that_the_preconditioner_cannot_take_fails_alone(where, M):
    matrices, B = np.array([line(4, 3.0).toarray()] * 3), np.ones((3, 4))
    matrices[1, 2, 2] = 0
    result = itersolve.solve_many(matrices, B, method="cg", M=M, warn=False, device=where)
    assert result.status.tolist() == [Status.CONVERGED, Status.NON_FINITE, Status.CONVERGED]
    check_each(result, matrices, B)


def test_values_take_part_in_promotion(where):
    A, B = line(5, 3.0), right_hand_sides(2, 5)
    result = itersolve.solve_many(A.astype(np.float32), B, values=[A.data / 3, A.data / 7], rtol=1e-12, device=where)
    check_each(result, [A / 3, A / 7], B, rtol=1e-12)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"B": np.ones(4)}, r"B has shape \(4,\).*needs shape \(k, 4\)"),
        ({"values": np.ones((3, 10))}, r"values has shape \(3, 10\).*needs \(2, 10\)"),
        ({"x0": np.ones((3, 4))}, "x0 has 3 guesses, but B has 2"),
        ({"A": np.ones((2, 4, 4)), "values": np.ones((2, 16))}, "there can be no values="),
    ],
)
def test_refusals(given, words):
    with pytest.raises(ValueError, match=words):
        itersolve.solve_many(**{"A": line(4), "B": np.ones((2, 4))} | given, device="cpu")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_kernels_compile(simulated, cubin, monkeypatch, dtype):
    compiled = []

    def also_for_real(name):
        def make(source, *args):
            if source.function in ("solve_many", "invert_diagonal_kernel") or name == "wrapper_code":
                compiled.append(REAL[name](source, *args))
            return getattr(simulated, name)(source, *args)

        monkeypatch.setattr(kernels, name, make)

    for name in REAL:
        also_for_real(name)
    A, options = line(3, 3.0).astype(dtype), {"maxiter": 1, "warn": False, "unroll": 1}
    method = "cg" if dtype == "float32" else "bicgstab"
    itersolve.solve_many(A, np.ones((2, 3), dtype), values=np.array([A.data] * 2), method=method, M="jacobi", **options)
    assert len(compiled) == 2
    if dtype == "float32":
        itersolve.solve_many(
            Operator(heat, (1, 2), args=(np.ones((1, 2)), 1.0)), np.ones((2, 1, 2)), method="cg", **options
        )
        assert len(compiled) == 6


REAL = {"kernel_code": kernels.kernel_code, "wrapper_code": kernels.wrapper_code}


@pytest.mark.gpu
def test_close_cancels_a_batch_in_blocks():
    solver, B = itersolve.Solver(line(10_000), method="jacobi", device="cuda", warn=False), np.ones((3, 10_000))
    solver.solve_many(B, maxiter=1)
    threading.Timer(0.3, solver.close).start()
    with pytest.raises(CancelledError):
        solver.solve_many(B, maxiter=10**12, rtol=0)


def test_a_batch_gives_each_system_the_same_result_in_any_order(card):
    side = 20 if card else 2
    poisson, b = gallery.poisson2d(side), random_vector(side**2)
    kinds = [poisson, gallery.convection_diffusion(side, peclet=2), -poisson]
    matrices, results = np.array([(scale * A).toarray() for A in kinds for scale in (1, 3)]), []
    for order in ([0, 1, 2, 3, 4, 5], [3, 5, 0, 2, 4, 1]):
        result = itersolve.solve_many(matrices[order], [b] * 6, device="cuda", unroll=2)
        assert result.converged.all()
        results.append(result.x[np.argsort(order)])
    np.testing.assert_array_equal(*results)
