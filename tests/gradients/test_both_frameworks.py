"""What holds for PyTorch and for JAX, compiled or not. NumPy's dense inverse is the judge."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import ConvergenceWarning, Operator, Solver
from itersolve.sparse.matrix import SparseMatrix
from tests.gradients.systems import FRAMEWORKS, TIGHT, all_on_a_card, assert_close, exact, matrix, on_pattern
from tests.judge import line, random_vector
from tests.matrices import shuffled

pytestmark = pytest.mark.filterwarnings("ignore:Sparse:UserWarning")
N = 6
A, b, weights = matrix("nonsymmetric", N), random_vector(N), random_vector(N, seed=2)
X, OF_A, OF_B = exact(A, b, weights)
usual = all_on_a_card("framework", FRAMEWORKS, "torch", "jax compiled")
eager = pytest.mark.parametrize("framework", ["torch", "jax"], indirect=True)


def with_values(framework, solver, **keywords):
    return framework.prepared(lambda values, b: framework.solve(solver, b, values=values, **keywords))


@all_on_a_card(
    "framework dtype",
    product(FRAMEWORKS, ["float32", "complex64", "complex128"]),
    ("torch", "complex64"),
    ("torch compiled", "float32"),
    ("jax compiled", "float32"),
)
def test_each_type_and_columns_with_one_set_up(framework, work, dtype):
    A = matrix("complex" if "complex" in dtype else "nonsymmetric", N).astype(dtype)
    B, W = (random_vector(3 * N, dtype, seed).reshape(N, 3) for seed in (0, 1))
    solve = framework.prepared(lambda values, B: framework.solve(framework.sparse(A, values), B))
    x, pull_back = framework.vjp(solve, A.data, B)
    expected = exact(A, B, W)
    for actual, wanted in zip((x, *pull_back(W)), (expected[0], on_pattern(expected[1], A), expected[2]), strict=True):
        assert actual.dtype == dtype
        assert_close(actual, wanted, 1e-7 if dtype == "complex128" else 1e-4)
    assert work.set_ups == 1


@eager
def test_real_values_get_a_real_gradient_from_a_complex_b(framework):
    z, w = random_vector(N, complex), random_vector(N, complex, seed=3)
    _, pull_back = framework.vjp(with_values(framework, Solver(A, device=framework.place)), A.data, z)
    assert_close(pull_back(w)[0], on_pattern(exact(A, z, w)[1], A).real)


@pytest.mark.parametrize("framework", ["torch", "jax compiled"], indirect=True)
@pytest.mark.parametrize("given", [A, A.tocsc(), shuffled(A), A.tobsr((2, 2)), A.toarray()], ids=type)
def test_values_are_in_the_order_of_update(framework, given):
    values = given if isinstance(given, np.ndarray) else given.data
    x, pull_back = framework.vjp(with_values(framework, Solver(given, device=framework.place)), 2 * values, b)
    assert_close(x, X / 2)
    assert_close(pull_back(weights)[0], (OF_A if values is given else on_pattern(OF_A, given)) / 4)


def test_a_backward_pass_has_the_values_of_its_forward_pass(framework):
    solver = Solver(A, device=framework.place)
    given, own = with_values(framework, solver), framework.prepared(lambda b: framework.solve(solver, b))
    passes = [framework.vjp(own, b), framework.vjp(given, 2 * A.data, b), framework.vjp(given, 3 * A.data, b)]
    passes.append(framework.vjp(own, b))  # values count for their own solve only
    solver.update(sp.csr_array(4 * A + sp.eye_array(N, k=-3) * 1e-30))
    passes.append(framework.vjp(own, b))
    solver.update(values=5 * A.data)
    for factor, (x, pull_back) in zip([1, 2, 3, 1, 4], passes, strict=True):
        *of_values, of_b = pull_back(weights)
        assert_close(x, X / factor)
        assert_close(of_b, OF_B / factor)
        for gradient in of_values:
            assert_close(gradient, on_pattern(OF_A, A) / factor**2)
        assert_close(solver.solve(b).x, X / 5)


@usual
def test_nothing_is_updated_twice(framework, work):
    solver = Solver(A, device=framework.place)
    solve = with_values(framework, solver)
    framework.vjp(solve, A.data, b)[1](weights)
    assert work.updates == 0
    for step in (1, 2):
        for _ in range(2):
            framework.vjp(solve, (1 + step) * A.data, b)[1](weights)
        assert work.updates == step
    solver.update(values=7 * A.data)
    assert work.updates == 4  # the solver has had its own matrix back first
    assert_close(solver.solve(b).x, X / 7)


@usual
def test_a_backward_pass_looks_at_the_values_only_if_the_solver_has_had_others(framework, monkeypatch):
    solve, compared = with_values(framework, Solver(A, device=framework.place)), []
    earlier, latest = (framework.vjp(solve, factor * A.data, b) for factor in (2, 3))
    assert_close(latest[0], X / 3)
    monkeypatch.setattr(SparseMatrix, "equals", lambda *matrices: compared.append(matrices))
    assert_close(latest[1](weights)[1], OF_B / 3)
    assert not compared
    assert_close(earlier[1](weights)[1], OF_B / 2)
    assert len(compared) == 1


@pytest.mark.parametrize("framework", ["torch", "jax compiled"], indirect=True)
def test_threads_can_share_a_solver(framework):
    solver = Solver(A, device=framework.place)
    solve = with_values(framework, solver)

    def check(factor):
        assert_close(solver.solve(b).x, X)
        x, pull_back = framework.vjp(solve, factor * A.data, b)
        assert_close(x, X / factor)
        assert_close(pull_back(weights)[1], OF_B / factor)

    def check_in_double_precision(factor):
        if not hasattr(framework, "jax"):
            return check(factor)
        with framework.jax.enable_x64(True), framework.jax.default_device(framework.jax.devices(framework.place)[0]):
            return check(factor)

    check(2.0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_in_double_precision, np.arange(2.0, 14.0)))


@eager
@pytest.mark.parametrize("in_the_solver", [False, True])
def test_x0_and_atol_are_for_the_forward_solve_only(framework, in_the_solver):
    options = {"x0": 1e3 * X, "atol": 1e-7, "rtol": 0}
    given = (Solver(A, device=framework.place, **options), {}) if in_the_solver else (A, options)
    x, pull_back = framework.vjp(lambda b: framework.solve(given[0], b, **given[1]), 1e3 * b)
    assert (x == 1e3 * X).all()
    assert_close(pull_back(1e-20 * weights)[0], 1e-20 * OF_B)
    assert not pull_back(0 * weights)[0].any()


@usual
def test_a_nan_in_a_cotangent_reaches_the_gradient_of_its_own_column(framework):
    W = np.stack([weights, np.where(np.arange(N) == 2, np.nan, weights)], axis=1)
    solve = with_values(framework, Solver(A, device=framework.place))
    of_values, of_B = framework.vjp(solve, A.data, np.stack([b, b], axis=1))[1](W)
    assert_close(of_B[:, 0], OF_B)
    assert np.isnan(of_B[:, 1]).all()
    assert np.isnan(of_values).all()


@usual
def test_a_failed_solve_warns_in_either_direction(framework):
    solve = with_values(framework, Solver(A, device=framework.place), maxiter=1)
    with pytest.warns(ConvergenceWarning, match="MAX_ITERATIONS"):
        framework.vjp(solve, A.data, b)
    _, pull_back = framework.vjp(solve, A.data, 0 * b)
    with pytest.warns(ConvergenceWarning, match="MAX_ITERATIONS"):
        pull_back(weights)
    framework.vjp(with_values(framework, Solver(A, device=framework.place), maxiter=1, warn=False), A.data, b)[1](b)


@eager
@pytest.mark.parametrize("is_symmetric", [True, False])
def test_a_singular_system(framework, is_symmetric):
    """The changes keep the null space, and keep `b` in the range."""
    differences = np.eye(N - 1, N, 1) - np.eye(N - 1, N)
    left = differences.T if is_symmetric else differences.T * (1 + np.arange(N))[:, None]
    right, k, change = left @ b[1:], 1 + random_vector(N - 1) ** 2, random_vector(N - 1, seed=5)

    def loss(k):
        return weights @ np.linalg.pinv(left * k @ differences) @ right

    def solve(k):
        singular = framework.array(left) * k @ framework.array(differences)
        return framework.solve(singular, framework.array(right), nullspace="constant", rtol=1e-11)

    x, pull_back = framework.vjp(solve, k)
    assert weights @ x == pytest.approx(loss(k))
    assert pull_back(weights)[0] @ change == pytest.approx((loss(k + 1e-6 * change) - loss(k - 1e-6 * change)) / 2e-6)


def upwind(i, j, u, k):
    return k * u[i, j] - (u[i - 1, j] if i > 0 else 0.0)


def downwind(i, j, u, k):
    return k * u[i, j] - (u[i + 1, j] if i + 1 < u.shape[0] else 0.0)


@usual
def test_an_operator_is_differentiable_in_b_with_the_args_that_it_had(framework):
    operator = Operator(upwind, (3, 2), args=(2.0,), adjoint=downwind)
    solver = Solver(operator, method="bicgstab", device=framework.place)
    x, _, of_b = exact(2 * np.eye(N) - np.eye(N, k=-2), b, weights)
    found, pull_back = framework.vjp(framework.prepared(lambda b: framework.solve(solver, b)), b.reshape(3, 2))
    solver.update(args=(5.0,))
    assert_close(found, x.reshape(3, 2))
    assert_close(pull_back(weights.reshape(3, 2))[0], of_b.reshape(3, 2))


@eager
def test_a_gradient_in_an_operators_args_is_refused(framework):
    def solve(k):
        return framework.solve(Operator(upwind, (3, 2), args=(k,), adjoint=downwind), framework.array(b))

    with pytest.raises(TypeError, match=r"args\[0\] .*solve is differentiable only in b and in a matrix's values"):
        framework.vjp(solve, np.array(2.0))


@eager
def test_an_operator_without_an_adjoint_says_so(framework):
    operator = sp.linalg.LinearOperator(A.shape, matvec=A.dot, dtype=float)
    x, pull_back = framework.vjp(lambda b: framework.solve(operator, b, device="cpu"), b)
    assert_close(x, X)
    with pytest.raises(ValueError, match="adjoint"):
        pull_back(weights)


@eager
def test_the_plain_solve_names_the_differentiable_one(framework):
    with pytest.raises(TypeError, match=rf"b .*{framework.solve.__module__}\.solve carries"):
        framework.vjp(lambda b: itersolve.solve(A, b).x, b)


@eager
def test_bad_input(framework):
    solve, solver, dense = framework.solve, Solver(A, device=framework.place), framework.array(A.toarray())
    vector, values = framework.array(b), framework.array(A.data)
    for error, message, call in [
        (ValueError, r"b has shape \(2, 6\).*\(6, k\) for k columns", lambda: solve(dense, dense[:2])),
        (ValueError, r"x0 has shape \(5,\)", lambda: solve(dense, vector, x0=vector[1:])),
        (ValueError, "must be a square matrix", lambda: solve(dense[:2], vector[:2])),
        (ValueError, "For a batch of matrices, use vmap", lambda: solve(dense[None], vector)),
        (ValueError, r"values has shape \(19,\)", lambda: solve(solver, vector, values=values[1:])),
        (ValueError, "rtol", lambda: solve(solver, vector, rtol=-1)),
        (TypeError, "values is complex", lambda: solve(solver, vector, values=1j * values)),
        (TypeError, "values= goes with a Solver", lambda: solve(dense, vector, values=values)),
        (TypeError, "does not take M= with a Solver", lambda: solve(solver, vector, M="amg")),
        (TypeError, "does not take tol=", lambda: solve(dense, vector, tol=1e-3)),
        (TypeError, "b must be a dense", lambda: solve(dense, framework.sparse(A, values))),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert_close(solver.solve(b).x, X)


@all_on_a_card("framework", FRAMEWORKS, "torch compiled", "jax", "jax compiled")
def test_solvers_are_not_leaked(framework, work):
    dense = A.toarray()
    solve = framework.prepared(lambda A, b: framework.solve(A, b))
    for _ in range(2):
        framework.vjp(solve, dense, b)[1](weights)
    assert work.alive() <= framework.is_compiled  # a jitted function keeps its latest
    solver = Solver(A, device=framework.place)
    for _ in range(2):
        framework.vjp(with_values(framework, solver), 2 * A.data, b)[1](weights)
    del solve, solver
    assert work.alive() == 0


def test_a_backward_pass_keeps_a_solver_that_the_caller_has_dropped(framework):
    solver = Solver(A, device=framework.place, **TIGHT)
    _, pull_back = framework.vjp(with_values(framework, solver), A.data, b)
    del solver
    assert_close(pull_back(weights)[0], on_pattern(OF_A, A))


@eager
def test_no_columns(framework):
    x, pull_back = framework.vjp(
        with_values(framework, Solver(line(N), device=framework.place)), line(N).data, X[:, None][:, :0]
    )
    assert x.shape == (N, 0)
    assert not pull_back(x)[0].any()


def test_a_framework_is_imported_at_its_first_use(monkeypatch):
    """tests/test_layout.py holds that it is not imported before."""
    pytest.importorskip("jax")
    module = itersolve.jax
    monkeypatch.delattr(itersolve, "jax")
    assert itersolve.jax is module
    with pytest.raises(AttributeError, match="no attribute 'tensorflow'"):
        _ = itersolve.tensorflow
