"""lstsq finds the right x, and tells the truth about it."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg

import itersolve
from itersolve import ConvergenceWarning, Status
from itersolve.solving.least_squares import run
from solvers.tomography import projection_matrix
from tests.devices import never_compiled
from tests.judge import line, norm, random_vector
from tests.least_squares.judge import attempt, check, error, random_matrix, shortest_solution, solved

pytestmark = never_compiled
TALL, B = random_matrix(24, 8), random_vector(24)
DEFICIENT = TALL[:, :5] @ random_matrix(5, 8)
UNEVEN = np.geomspace(1, 100, 8)
methods = pytest.mark.parametrize("method", ["lsmr", "lsqr"])


@pytest.mark.parametrize(
    ("method", "dtype", "damp", "storage"),
    [
        ("lsmr", np.float64, 0.0, sp.csr_array),
        ("lsqr", np.float64, 0.7, np.asarray),
        ("lsmr", np.float32, 0.7, np.asarray),
        ("lsqr", np.float32, 0.0, sp.csc_array),
        ("lsmr", np.complex128, 0.7, sp.coo_array),
        ("lsqr", np.complex128, 0.0, np.asarray),
        ("lsmr", np.complex64, 0.0, np.asarray),
        ("lsqr", np.complex64, 0.7, sp.csr_array),
    ],
)
def test_each_type_from_any_guess(where, method, dtype, damp, storage):
    A, b = random_matrix(24, 8, dtype), random_vector(24, dtype)
    result = solved(storage(A), b, method=method, damp=damp, x0=random_vector(8, dtype), device=where)
    assert (result.x.dtype, result.x.shape, result.method) == (dtype, (8,), method)
    assert error(result.x, shortest_solution(A, b, damp)) < 1e3 * np.finfo(dtype).eps
    assert result.iterations <= 9


@methods
@pytest.mark.parametrize("damp", [0.0, 0.7])
def test_the_iterates_and_their_history_are_scipys(where, method, damp):
    result = attempt(TALL, B, method=method, damp=damp, maxiter=4, history=True, device=where)
    iterates = [getattr(linalg, method)(TALL, B, damp, 0, 0, 0, steps)[0] for steps in range(1, 5)]
    assert result.status is Status.MAX_ITERATIONS
    np.testing.assert_allclose(result.x, iterates[-1], rtol=1e-12)
    np.testing.assert_allclose(result.history, [np.hypot(norm(B - TALL @ x), damp * norm(x)) for x in iterates])


@methods
def test_damping_holds_across_restarts(where, method, monkeypatch):
    """Only restarts bring single precision this far."""
    A, b, outcomes, run_once = np.float32(TALL), np.float32(B), [], run.CompiledLeastSquares.run
    monkeypatch.setattr(run.CompiledLeastSquares, "run", lambda *a: outcomes.append(run_once(*a)) or outcomes[-1])
    result = attempt(A, b, method=method, damp=0.7, x0=np.full(8, 1e6, np.float32), rtol=2e-7, device=where)
    assert outcomes[0].scalars["steps"] < result.iterations
    assert error(result.x, shortest_solution(A, b, 0.7)) < 3e-7


@methods
@pytest.mark.parametrize(
    "A",
    [TALL.T, TALL.T * np.geomspace(1, 100, 24), DEFICIENT, DEFICIENT * UNEVEN, np.c_[TALL * UNEVEN, 3 * TALL[:, 0]]],
    ids=["wide", "wide and uneven", "deficient", "deficient and uneven", "one column twice"],
)
def test_of_many_solutions_it_finds_the_nearest(where, method, A):
    b, x0 = B[: len(A)], random_vector(A.shape[1])
    result = solved(A, b, method=method, rtol=1e-12, device=where)
    assert error(result.x, shortest_solution(A, b)) < 1e-8
    assert result.preconditioner is None
    from_a_guess = solved(A, b, method=method, x0=x0, rtol=1e-12, device=where)
    assert error(from_a_guess.x, x0 + shortest_solution(A, b - A @ x0)) < 1e-8


def test_weak_damping_does_not_hide_the_null_space(where):
    A = DEFICIENT * UNEVEN
    assert error(solved(A, B, damp=1e-7, device=where).x, shortest_solution(A, B)) < 1e-5
    wide = TALL.T * np.geomspace(1, 100, 24)
    scaled, loose = (solved(wide, B[:8], damp=10.0, rtol=rtol, device=where) for rtol in (1e-8, 1e-4))
    assert (scaled.preconditioner, loose.preconditioner) == ("jacobi", None)
    assert error(scaled.x, shortest_solution(wide, B[:8], 10.0)) < 1e-4


@methods
@pytest.mark.parametrize("damp", [0.0, 1e-2, 1e3])
def test_scaling_the_columns_saves_iterations_and_changes_nothing(where, method, damp):
    A = np.c_[TALL * np.geomspace(1e-4, 1e4, 8), np.zeros(24)]
    result = solved(A, B, method=method, damp=damp, rtol=1e-12, device=where)
    assert result.preconditioner == "jacobi" and result.iterations <= 10
    assert error(result.x, shortest_solution(A, B, damp)) < 1e-7
    if not damp:
        assert attempt(A, B, method=method, rtol=1e-12, M=None, maxiter=20, device=where).iterations == 20


def test_a_preconditioner_that_is_named_is_used(where):
    assert solved(DEFICIENT * UNEVEN, B, M="jacobi", device=where).preconditioner == "jacobi"
    exact = np.linalg.inv(TALL.T @ TALL + 4 * np.eye(8))
    assert solved(TALL, B, damp=2.0, M=exact, device=where).iterations == 1
    with pytest.warns(ConvergenceWarning, match="M is not positive definite"):
        assert itersolve.lstsq(TALL, B, damp=2.0, M=-exact, device=where).status is Status.INDEFINITE


@pytest.mark.parametrize(
    ("dtype", "of_A", "of_b"), [("f8", 1e120, 1e250), ("f8", 1e-120, 1e-250), ("f4", 1e-25, 1e-30), ("f4", 1e25, 1e30)]
)
def test_the_scale_does_not_matter(where, dtype, of_A, of_b):
    result = solved((of_A * TALL).astype(dtype), (of_b * B).astype(dtype), device=where)
    assert error(result.x * (of_A / of_b), shortest_solution(TALL, B)) < 1e3 * np.finfo(dtype).eps
    assert result.iterations <= 9


def with_a_full_row_and_column():
    A = sp.lil_array(sp.eye_array(300, 280))
    A[0], A[:, 0] = 0.05, 0.05
    return A.tocsr()


@pytest.mark.parametrize("A", [with_a_full_row_and_column(), line(64, 9.0)], ids=["long rows", "diagonals"])
def test_the_other_formats(where, A):
    b = random_vector(A.shape[0], np.complex64)
    assert error(solved(A.astype("f4"), b, damp=0.5, device=where).x, shortest_solution(A, b, 0.5)) < 1e-4


@methods
def test_empty_rows_and_columns(where, method):
    A = sp.csr_array(np.pad(TALL, 1))
    x = solved(A, np.pad(B, 1, constant_values=5), x0=np.full(10, 7.0), method=method, device=where).x
    np.testing.assert_allclose(x, np.pad(shortest_solution(TALL, B), 1, constant_values=7))


@pytest.mark.parametrize(
    ("A", "b"),
    [
        (TALL, 0 * B),
        (np.ones((3, 2)), np.array([1.0, 2.0, -3.0])),
        (sp.csr_array((24, 8)), B),
        *((kind(np.ones(shape)), np.ones(shape[0])) for kind in (np.array, sp.csr_array) for shape in ((0, 3), (3, 0))),
    ],
)
def test_where_zero_is_the_answer(where, A, b):
    result = solved(A, b, x0=np.ones(A.shape[1]), device=where)
    assert (result.iterations, result.x.tolist()) == (0, [0] * A.shape[1])


@methods
def test_a_tolerance_out_of_reach_leaves_the_null_space_empty(where, method):
    with pytest.warns(ConvergenceWarning, match="STAGNATED.*Loosen rtol"):
        result = itersolve.lstsq(DEFICIENT, B, rtol=0, method=method, device=where)
    assert error(check(result, DEFICIENT, B, rtol=0).x, shortest_solution(DEFICIENT, B)) < 1e-12


def test_atol_stops_at_the_noise(where):
    b = TALL @ np.ones(8) + 0.01 * B
    assert solved(TALL, b, rtol=0, atol=0.1, device=where).iterations < 8


def test_a_failure_says_what_to_try(where):
    with pytest.warns(ConvergenceWarning, match=r'MAX_ITERATIONS after 2.*x0=result.x.*M="jacobi"') as caught:
        result = itersolve.lstsq(DEFICIENT * UNEVEN, B, maxiter=2, device=where)
    assert caught[0].filename == __file__
    assert "normal residual" in repr(pickle.loads(pickle.dumps(result))) and "normal residual" in result._repr_html_()
    assert attempt(TALL, B, x0=np.ones(8), maxiter=0, device=where).x.tolist() == [1] * 8


def test_a_history_longer_than_its_ring(where, monkeypatch):
    expected = solved(TALL, B, history=True, device=where).history
    monkeypatch.setattr(run, "HISTORY_SIZE", 2)
    monkeypatch.setattr("itersolve.methods.least_squares_loop.HISTORY_SIZE", 2)
    monkeypatch.setattr("itersolve.compiler.plan_cache.plans.get", lambda key, make: make())
    np.testing.assert_array_equal(solved(TALL, B, history=True, device=where).history, expected)


def test_x_has_the_form_of_b(where):
    assert itersolve.lstsq(TALL, B[:, None], device=where).x.shape == (8, 1)
    assert itersolve.lstsq([[1], [1]], [1, 3], device=where).x == pytest.approx([2])
    assert solved(projection_matrix(np.array([0, np.pi / 2]), 2), np.ones(8), device=where).x.shape == (4,)


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"b": np.ones(8)}, ValueError, "A has 24 rows"),
        ({"b": np.ones((24, 2))}, ValueError, "one right-hand side at a time"),
        ({"x0": B}, ValueError, "A has 8 columns"),
        ({"b": B * np.nan}, ValueError, r"b\[0\] is NaN"),
        ({"A": sp.csr_array(np.where(TALL[20, 3] == TALL, np.inf, TALL))}, ValueError, r"A\[20, 3\] is infinite"),
        ({"A": B}, ValueError, "must have rows and columns"),
        ({"damp": -1}, ValueError, "damp must be at least 0"),
        ({"method": "cg"}, ValueError, "'lsmr', 'lsqr'"),
        ({"M": "amg"}, ValueError, "'auto', 'jacobi'"),
        ({"M": itersolve.preconditioners.LU()}, TypeError, "for a square system"),
        ({"M": np.eye(24)}, ValueError, r"M has shape \(24, 24\).*\(8, 8\)"),
        ({"nullspace": "constant"}, TypeError, "no keyword 'nullspace': from x0 = 0"),
        ({"hermitian": True}, TypeError, "no keyword 'hermitian'"),
        ({"tol": 1}, TypeError, "no keyword 'tol'"),
    ],
)
def test_bad_input(where, changes, kind, words):
    with pytest.raises(kind, match=words):
        itersolve.lstsq(**{"A": TALL, "b": B, "device": where} | changes)
