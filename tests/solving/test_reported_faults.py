"""Ten kinds of fault that users of other solvers have reported. These need no outside data."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import Status
from itersolve.preconditioners import AMG
from tests.devices import wide_on_the_cpu
from tests.judge import attempt, line, norm, random_vector, solved

pytestmark = wide_on_the_cpu

KRYLOV = ("cg", "pipelined_cg", "minres", "bicgstab", "gmres")
METHODS = (*KRYLOV, "jacobi", "gauss_seidel", "sor", "chebyshev")
N = 12


def ring(n=N, diagonal=5.0, dtype=np.float64):
    """Unknowns in a circle, each tied to its two neighbours. With a diagonal of 2, constants are its null space."""
    ties = np.roll(np.eye(n), 1, axis=0)
    return sp.csr_array((diagonal * np.eye(n) - ties - ties.T).astype(dtype))


@pytest.mark.parametrize("method", METHODS)
def test_a_zero_b_gives_exactly_zero_from_any_guess(where, method):
    for x0 in (None, np.full(N, 1e6)):
        result = solved(ring(), np.zeros(N), x0=x0, method=method, M=None, device=where)
        assert (result.iterations, result.residual, np.count_nonzero(result.x)) == (0, 0, 0)


@pytest.mark.parametrize(("method", "M"), [*((m, None) for m in METHODS), *((m, "jacobi") for m in KRYLOV)])
def test_a_guess_that_is_the_solution_comes_back_untouched(where, method, M):
    A, x = ring(), np.arange(N) ** 2 / 8  # exact in binary, so the first step would divide zero by zero
    result = solved(A, A @ x, x0=x.copy(), method=method, M=M, device=where)
    assert (result.iterations, result.residual) == (0, 0)
    np.testing.assert_array_equal(result.x, x)


@pytest.mark.parametrize(("dtype", "exponent"), [("float64", 700), ("float32", 90)])
@pytest.mark.parametrize("method", [*KRYLOV, "jacobi"])
def test_the_scale_of_b_changes_only_the_scale_of_x(where, method, dtype, exponent):
    """The squares of the entries overflow, or are all zero."""
    A, b = ring(dtype=dtype), random_vector(N, dtype)
    usual = solved(A, b, method=method, M=None, device=where)
    for power in (exponent, -exponent):
        scaled = solved(A, np.ldexp(b, power), method=method, M=None, device=where)
        assert scaled.iterations == usual.iterations
        assert norm(np.ldexp(scaled.x, -power) - usual.x) <= 10 * np.finfo(dtype).eps * norm(usual.x)


@pytest.mark.parametrize("method", KRYLOV)
def test_complex_inner_products_are_conjugated(where, method):
    upper = np.triu(random_vector(64, complex).reshape(8, 8), 1)
    A = upper + upper.conj().T + (9 if method in ("cg", "pipelined_cg", "minres") else 6 - 7j) * np.eye(8)
    half = random_vector(4, seed=1)
    b = np.concatenate([half, 1j * half])  # without the conjugate, b·b is zero
    result = solved(A, b, method=method, M=None, maxiter=10, device=where)
    np.testing.assert_allclose(result.x, np.linalg.solve(A, b), rtol=0, atol=1e-8)


@pytest.mark.parametrize("method", KRYLOV)
def test_a_preconditioner_cannot_hide_rows_from_the_verdict(where, method):
    """Jacobi scaling shrinks the residual of the heavy rows 100-million-fold."""
    weights = sp.diags_array(np.tile([1.0, 1.0, 1.0, 1e4], 10))
    A, b = sp.csr_array(weights @ ring(40) @ weights), random_vector(40)
    result = solved(A, b, method=method, M="jacobi", rtol=1e-5, device=where)
    assert norm(b - A @ result.x) <= 1e-5 * norm(b)


@pytest.mark.parametrize("method", KRYLOV)
def test_single_precision_neither_claims_too_much_nor_loses_what_it_reached(where, method):
    A, b = ring(30, 2.1, np.float32), random_vector(30, np.float32)
    result = attempt(A, b, method=method, M=None, rtol=1e-12, maxiter=500, device=where)
    assert not result.converged
    assert result.x.dtype == np.float32
    assert 1e-9 * norm(b) < result.residual < 1e-5 * norm(b)


@pytest.mark.parametrize("M", [None, "jacobi", "ssor", AMG(max_coarse=8)], ids=["none", "jacobi", "ssor", "amg"])
def test_the_width_of_the_indices_makes_no_difference(where, M):
    narrow, broad, b = ring(60), ring(60), random_vector(60)
    for A, width in ((narrow, np.int32), (broad, np.int64)):
        A.indptr, A.indices = A.indptr.astype(width), A.indices.astype(width)
    before = pickle.dumps(broad)
    expected, found = (solved(A, b, method="cg", M=M, device=where) for A in (narrow, broad))
    np.testing.assert_array_equal(found.x, expected.x)
    assert pickle.dumps(broad) == before


def test_a_zero_on_the_diagonal_stops_only_what_divides_by_it(where):
    constraint = np.eye(1, N, 2) - np.eye(1, N, 7)
    A, b = sp.block_array([[ring(), constraint.T], [constraint, None]], format="csr"), random_vector(N + 1)
    for method in ("gmres", "minres", "auto"):
        x = solved(A, b, method=method, M="auto" if method == "auto" else None, device=where).x
        np.testing.assert_allclose(x, np.linalg.solve(A.toarray(), b), rtol=0, atol=1e-6)
    for method, M in (("jacobi", None), ("gauss_seidel", None), ("gmres", "jacobi"), ("bicgstab", "ssor")):
        with pytest.raises(ValueError, match="diagonal"):
            itersolve.solve(A, b, method=method, M=M, device=where)


@pytest.mark.parametrize("method", KRYLOV)
def test_a_system_without_a_solution_fails_with_a_finite_x(where, method):
    b = random_vector(N) + 2
    result = attempt(ring(diagonal=2.0), b, method=method, M=None, maxiter=150, device=where)
    assert not result.converged
    if method in ("minres", "gmres"):  # these minimise the residual, so they must not end above that of x = 0
        assert result.residual <= norm(b)


@pytest.mark.parametrize("method", [*KRYLOV, "jacobi"])
def test_the_limit_on_iterations_is_met_exactly(where, method):
    """A product carries the first entry one row further, so the zeros of x count the products that were made."""
    A, b = line(80), np.eye(80)[0]
    for limit in (0, 1, 5, 33):  # the last is past a restart of GMRES
        result = attempt(A, b, method=method, M=None, maxiter=limit, device=where)
        assert (result.status, result.iterations) == (Status.MAX_ITERATIONS, limit)
        assert np.count_nonzero(result.x) == limit * (2 if method == "bicgstab" else 1)


@pytest.mark.parametrize("method", [*KRYLOV, "jacobi"])
def test_a_solution_found_on_the_last_allowed_step_counts(where, method):
    result = solved(np.eye(N) / 2, random_vector(N), method=method, M=None, maxiter=1, device=where)
    assert result.iterations == 1
