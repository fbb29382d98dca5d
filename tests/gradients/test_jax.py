"""JAX's own checks of derivatives, its sparse matrices, and its transformations."""

import gc
import sys
import warnings
from functools import partial
from itertools import product

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator

import itersolve
from itersolve import ConvergenceWarning, Operator, Solver
from tests.gradients.systems import KINDS, TIGHT, all_on_a_card, assert_close, exact, matrix, on_pattern
from tests.judge import random_vector, true_residual
from tests.matrices import shuffled

pytest.importorskip("jax")

from jax.experimental import sparse
from jax.test_util import check_grads

A, b, weights = matrix("nonsymmetric"), random_vector(4), random_vector(4, seed=2)
X, OF_A, OF_B = exact(A, b, weights)


def sparse_matrix(A, values):
    if A.format == "csr":
        return sparse.BCSR((values, A.indices, A.indptr), shape=A.shape)
    return sparse.BCOO((values, np.stack(A.coords, axis=1)), shape=A.shape)


def solve_in_form(form, A, place, **options):
    if form == "solver":
        solver = Solver(A, device=place, **options)
        return lambda values, b: itersolve.jax.solve(solver, b, values=values)
    return lambda values, b: itersolve.jax.solve(values if form == "dense" else sparse_matrix(A, values), b, **options)


@all_on_a_card(
    "kind form",
    product(KINDS, ["solver", "csr", "coo", "dense"]),
    ("symmetric", "dense"),
    ("nonsymmetric", "csr"),
    ("complex", "solver"),
)
def test_check_grads_to_second_order_under_jit_and_vmap(jax, place, kind, form):
    """Two matrices, each with two right-hand sides. The changes are random, so a symmetric matrix does not stay so."""
    A = shuffled(matrix(kind, 3)) if form == "coo" else matrix(kind, 3)
    solve = solve_in_form(form, A, place, **TIGHT, hermitian=kind == "symmetric" or None)
    values = A.toarray() if form == "dense" else A.data
    inputs = np.stack([values, 2 * values]), random_vector(12, A.dtype).reshape(2, 2, 3)
    check_grads(jax.jit(jax.vmap(jax.vmap(solve, (None, 0)))), tuple(map(jax.numpy.asarray, inputs)), order=2)


def test_other_transformations_agree_with_a_dense_solve(jax, place):
    jnp, ours = jax.numpy, solve_in_form("solver", A, place, **TIGHT)
    values, vector = jnp.asarray(A.data), jnp.asarray(b)

    def dense(values, b):
        return jnp.linalg.solve(jnp.zeros(A.shape).at[A.tocoo().coords].set(values), b)

    def steps(solve, values):
        return jax.lax.scan(lambda u, k: (solve(k * values, u), None), vector, jnp.arange(1.0, 4.0))[0] @ weights

    for transformed in [
        lambda solve: jax.jit(jax.hessian(lambda v: (solve(v, vector) ** 2).sum()))(values),
        lambda solve: jax.grad(lambda v: steps(solve, v))(values),
        lambda solve: jax.jit(jax.grad(jax.checkpoint(lambda v: solve(v, vector) @ weights)))(values),
        lambda solve: jax.jvp(solve, (values, vector), (values**2, vector**2))[1],
        lambda solve: jax.linear_transpose(lambda b: solve(values, b), vector)(vector)[0],
    ]:
        assert_close(transformed(ours), jax.jit(partial(transformed, dense))())


def test_a_scan_keeps_only_vectors_for_each_step(jax, place):
    A, steps = matrix("nonsymmetric", 20), 7
    solve = solve_in_form("solver", A, place)

    def last(values, u):
        return jax.lax.scan(lambda u, _: (solve(values, u), None), u, length=steps)[0]

    kept = jax.tree.leaves(jax.eval_shape(lambda *inputs: jax.vjp(last, *inputs)[1], A.data, np.ones(20)))
    assert sum(each.size for each in kept) <= 2 * A.nnz + steps * (2 * 20 + 1)


def test_a_scan_over_matrices_and_a_map_over_guesses(jax):
    def steps(dense):
        return (
            jax.lax.scan(lambda u, k: (itersolve.jax.solve(k * dense, u), None), b, np.array([2.0, 0.5]))[0] @ weights
        )

    expected = exact(A, X, weights)[1] + exact(A, b, OF_B)[1]
    assert_close(jax.grad(steps)(jax.numpy.asarray(A.toarray())), expected)
    guesses = np.stack([X, 2 * X])
    kept = jax.jit(jax.vmap(lambda x0: itersolve.jax.solve(A, b, x0=x0, maxiter=0, warn=False)))(guesses)
    assert (kept == guesses).all()


@pytest.mark.parametrize("kind", ["BCOO", "BCSR"])
def test_padding_gets_no_gradient_and_indices_may_be_traced(jax, place, kind):
    rows, columns = (
        np.append(indices, padding) for indices, padding in zip(A.tocoo().coords, ([4, 0], [1, 9]), strict=True)
    )
    indices = (np.stack([rows, columns], axis=1),) if kind == "BCOO" else (columns, A.indptr)
    padded = getattr(sparse, kind)((np.append(A.data, [7, 7]), *indices), shape=A.shape)
    solver, expected = Solver(padded), np.append(on_pattern(OF_A, A), [0, 0])
    gradient = jax.jit(jax.grad(lambda A: itersolve.jax.solve(A, b) @ weights, allow_int=True))(padded)
    assert_close(gradient.data, expected)
    assert_close(jax.jit(jax.grad(lambda v: itersolve.jax.solve(solver, b, values=v) @ weights))(padded.data), expected)


def test_the_gradient_of_a_bcoo_with_duplicates_has_its_pattern(jax):
    given = shuffled(A)
    duplicated = sparse_matrix(given, jax.numpy.asarray(given.data))
    gradient = sparse.grad(lambda A: itersolve.jax.solve(A, b) @ weights)(duplicated)
    assert (gradient.indices == duplicated.indices).all()
    assert_close(gradient.data, on_pattern(OF_A, given))


@pytest.mark.parametrize("shape", [(4,), (4, 2)])
def test_the_verdict_is_on_the_x_that_jax_can_hold(jax, place, shape):
    solver, ones = Solver(A, device=place), np.ones(shape)
    with jax.enable_x64(False):
        with pytest.warns(ConvergenceWarning, match="STAGNATED"):
            jax.jit(lambda b: itersolve.jax.solve(solver, b, rtol=1e-10))(ones).block_until_ready()
        x = jax.jit(lambda b: itersolve.jax.solve(solver, b, rtol=1e-5))(ones)
    assert x.dtype == np.float32
    assert true_residual(A, np.ones(4), np.asarray(x).reshape(4, -1)[:, 0]) <= 2e-5


@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_default_tolerance_is_one_that_jax_can_hold(jax, place, is_compiled):
    def loss(b):
        return (itersolve.jax.solve(A, b) + itersolve.jax.solve(Solver(A, device=place), b)) @ np.float32(weights)

    with jax.enable_x64(False), warnings.catch_warnings(action="error", category=ConvergenceWarning):
        both = jax.value_and_grad(loss)
        value, gradient = jax.block_until_ready((jax.jit(both) if is_compiled else both)(np.float32(b)))
    assert float(value) == pytest.approx(2 * X @ weights, rel=1e-4)
    assert_close(np.asarray(gradient), 2 * OF_B, 1e-4)


@pytest.mark.parametrize(
    "operator",
    [
        lambda k: Operator.from_matvec(lambda x, out: k * x, 4),
        lambda k: Operator.from_matvec(partial(lambda parameters, x, out: parameters["k"] * x, {"k": k}), 4),
        lambda k: LinearOperator((4, 4), matvec=lambda x: k * x, dtype=float),
        lambda k: Operator(lambda i, u: k * u[i], 4),
    ],
)
def test_a_gradient_in_what_an_operator_has_captured_is_refused(jax, operator):
    with pytest.raises(TypeError, match="tracer"):
        jax.jit(jax.grad(lambda k: itersolve.jax.solve(operator(k), b).sum()))(2.0)


def test_a_matrix_that_is_gone_is_not_replaced_by_another(jax, place):
    solver = Solver(A, device=place)
    solve = jax.jit(lambda b: itersolve.jax.solve(solver, b))
    pull_backs = []
    for factor in range(1, 10):
        solver.update(values=factor * A.data)
        pull_backs.append(jax.vjp(solve, b)[1])
    assert_close(pull_backs[1](weights)[0], OF_B / 2)
    gc.collect()
    with pytest.raises(Exception, match="the matrix that it had then is gone"):
        jax.block_until_ready(pull_backs[0](weights))


def test_a_solve_that_jax_has_only_queued_comes_before_the_solvers_next_call(jax, place):
    solver, large = Solver(A, device=place), jax.numpy.eye(500)
    solve = jax.jit(lambda b: itersolve.jax.solve(solver, b))
    late = jax.jit(lambda large: b * (large @ large @ large)[0, 0])
    solve(late(large)).block_until_ready()
    assert_close(solver.solve(solve(late(large))).x, exact(A, X, b)[0])  # each would wait for the other
    assert_close(itersolve.jax.solve(solver, solve(late(large))), exact(A, X, b)[0])
    before_update = solve(late(large))
    solver.update(values=2 * A.data)
    before_close = solve(late(large))
    solver.close()
    assert_close(before_update, X)
    assert_close(before_close, X / 2)


def test_without_buffer_callback_it_says_what_is_needed(jax, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax.experimental.buffer_callback", None)
    assert_close(jax.grad(lambda b: itersolve.jax.solve(A, b) @ weights)(b), OF_B)
    with pytest.raises(ImportError, match=r"needs jax.experimental.buffer_callback.*pip install"):
        jax.jit(lambda b: itersolve.jax.solve(A, b))(b)
