"""Row functions, Python matvecs and LinearOperators, as A and as M."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import itersolve
from itersolve import Operator, gallery
from itersolve.preconditioners import AMG, Chebyshev
from itersolve.support import cache
from tests.devices import slow_but_for
from tests.judge import check, line, random_vector


def shifted_line(i, u, shift):
    return (2 + shift) * u[i] - (u[i - 1] if i > 0 else 0) - (u[i + 1] if i + 1 < u.shape[0] else 0)


def heat(i, j, u, capacity, h):
    value = 4 * u[i, j]
    if i > 0:
        value -= u[i - 1, j]
    if j > 0:
        value -= u[i, j - 1]
    if i + 1 < u.shape[0]:
        value -= u[i + 1, j]
    if j + 1 < u.shape[1]:
        value -= u[i, j + 1]
    return value / h**2 + capacity[i, j] * u[i, j]


def heat_matrix(capacity, h):
    rows, columns = capacity.shape
    return sp.csr_array(sp.kronsum(line(columns), line(rows)) / h**2 + sp.diags_array(capacity.ravel()))


def upwind(i, j, k, u):
    return (5 + 1j) * u[i, j, k] - u[i - 1, j, k] - 2 * u[i, j - 1, k] - 0.5 * u[i, j, k - 1]


def agrees(result, A, b):
    assert result.converged
    assert result.x.shape == b.shape
    assert np.linalg.norm(b.ravel() - A @ result.x.ravel()) == pytest.approx(result.residual, rel=1e-4)


def test_a_stencil_is_fused_and_takes_the_matrixs_steps_in_every_mode(where):
    capacity, b = np.linspace(1, 9, 35 * 22).reshape(35, 22), random_vector(35 * 22).reshape(35, 22)
    operator = Operator(heat, (35, 22), args=(capacity, 0.5), hermitian=True, diagonal=16 + capacity)
    with itersolve.Solver(operator, device=where) as solver:
        agrees(result := solver.solve(b), A := heat_matrix(capacity, 0.5), b)
        assert "an iteration: 2 stages" in solver.explain()
    assert (result.method, result.preconditioner) == ("cg", "jacobi")
    assert result.iterations == itersolve.solve(A, b.ravel(), device=where).iterations
    assert itersolve.compare(operator, b, repeats=1, device=where).agree


def test_three_dimensions_complex_and_no_diagonal(where):
    shifts = [sp.csr_array(np.roll(np.eye(n), 1, axis=0)) for n in (3, 4, 5)]
    A = (5 + 1j) * np.eye(60) - sp.kronsum(sp.kronsum(0.5 * shifts[2], 2 * shifts[1]), shifts[0]).toarray()
    b = random_vector(60).reshape(3, 4, 5)
    agrees(result := itersolve.solve(Operator(upwind, (3, 4, 5), complex), b, device=where), A, b)
    assert (result.method, result.preconditioner) == ("bicgstab", None)


def test_in_the_simulator(simulated):
    capacity, b = np.arange(6.0).reshape(2, 3), random_vector(6).reshape(2, 3)
    on_device = simulated.to_device(capacity)
    with itersolve.Solver(Operator(heat, (2, 3), args=(on_device, 1.0), hermitian=True)) as solver:
        agrees(solver.solve(b), heat_matrix(capacity, 1.0), b)
        built = simulated.instantiations
        on_device.entries += 1
        solver.update(args=(on_device, 2))
        agrees(solver.solve(b), heat_matrix(capacity + 1, 2.0), b)
        assert simulated.instantiations == built
    half = Operator.from_matvec(lambda x, out: np.copyto(out.entries, x.entries / 2), 6)
    result = itersolve.solve(
        line(6, 5.0), simulated.to_device(b.ravel()), method="jacobi", M=half, maxiter=2, warn=False
    )
    np.testing.assert_allclose(result.x.copy_to_host(), b.ravel() - line(6, 5.0) @ b.ravel() / 4)


def test_new_args_compile_nothing(where):
    b, capacity = random_vector(120).reshape(10, 12), np.ones((10, 12))
    with itersolve.Solver(Operator(heat, (10, 12), args=(capacity, 1.0)), method="cg", device=where) as solver:
        before, capacity[:] = cache.totals.compilations, 7
        agrees(solver.solve(b), heat_matrix(np.ones((10, 12)), 1.0), b)  # host args were copied
        solver.update(args=(capacity, 3))
        with pytest.raises(TypeError, match=r"args\[0\] was 2-D float64, and cannot become 1-D"):
            solver.update(args=(capacity.ravel(), 1.0))
        agrees(solver.solve(b), heat_matrix(capacity, 3.0), b)
    assert cache.totals.compilations == before


@pytest.mark.gpu
def test_device_args_are_held_by_reference():
    cupy = pytest.importorskip("cupy")
    b, capacity = random_vector(120).reshape(10, 12), cupy.ones((10, 12))
    with itersolve.Solver(Operator(heat, (10, 12), args=(capacity, 1.0), hermitian=True)) as solver:
        capacity *= 5
        agrees(solver.solve(b), heat_matrix(capacity.get(), 1.0), b)
        before = cache.totals.compilations
        solver.update(args=(capacity + 1, 1.0))
        agrees(solver.solve(b), heat_matrix(capacity.get() + 1, 1.0), b)
    assert cache.totals.compilations == before


@pytest.mark.parametrize(
    "M", [AMG(line(900, 2.01)), Chebyshev(3, (0.1, 2.1)), Operator(shifted_line, 900, args=(50.0,))]
)
@pytest.mark.slow
def test_preconditioners_for_an_operator(where, M):
    operator, b = Operator(shifted_line, 900, args=(0.01,), diagonal=2.01), random_vector(900)
    agrees(itersolve.solve(operator, b, method="cg", M=M, device=where), line(900, 2.01), b)


@pytest.mark.parametrize("method", slow_but_for(["cg", "bicgstab", "gmres", "jacobi"], "cg"))
def test_python_matvecs_run_in_plain_mode(where, method):
    A, b = line(40, 3.0), random_vector(40)

    def multiply_and_spoil(x, out):
        out[:], x[:] = A @ x, np.nan

    M = aslinearoperator(sp.eye_array(40) / 3)
    result = itersolve.solve(Operator.from_matvec(multiply_and_spoil, 40), b, method=method, M=M, device=where)
    agrees(result, A, b)
    assert (result.mode, result.preconditioner) == ("plain", "operator")
    assert result.iterations == itersolve.solve(A, b, method=method, M="jacobi", device=where).iterations


def test_an_exception_in_a_matvec_reaches_the_caller_and_the_solver_goes_on(where):
    calls = []

    def flaky(x, out):
        calls.append(1)
        out[:] = 2 * x + 0 / (len(calls) - 2)

    with itersolve.Solver(Operator.from_matvec(flaky, 5), device=where) as solver:
        with pytest.raises(ZeroDivisionError):
            solver.solve(np.ones(5))
        check(solver.solve(np.ones(5)), 2 * np.eye(5), np.ones(5))


@pytest.mark.gpu
def test_cupys_linear_operator_and_a_matvec_on_tensors():
    cupy, torch = pytest.importorskip("cupy"), pytest.importorskip("torch")
    from cupyx.scipy.sparse import csr_matrix, linalg

    A, b = gallery.poisson2d(9), random_vector(81)
    expected, dense = np.linalg.solve(A.toarray(), b), torch.tensor(A.toarray(), device="cuda")
    result = itersolve.solve(linalg.aslinearoperator(csr_matrix(A)), cupy.asarray(b))
    np.testing.assert_allclose(result.x.get(), expected, atol=1e-6)
    result = itersolve.solve(
        Operator.from_matvec(lambda x, out: torch.mv(dense, x, out=out), 81), torch.tensor(b).cuda()
    )
    np.testing.assert_allclose(result.x.cpu(), expected, atol=1e-6)


def test_a_new_operator_sees_new_outside_values_and_otherwise_compiles_nothing(where):
    def scale(i, u):
        return factor * u[i]

    for factor, compiles in ((2.0, True), (4.0, True), (4.0, False)):
        before = cache.totals.compilations
        x = itersolve.solve(Operator(scale, 3), np.ones(3), method="jacobi", M=np.eye(3) / factor, device=where).x
        np.testing.assert_allclose(x, 1 / factor)
        assert (cache.totals.compilations > before) == compiles


def misspelt(i, u):
    return u.shaep[0]


@pytest.mark.parametrize(
    ("make", "options", "error", "words"),
    [
        (lambda: Operator(heat, 6), {}, TypeError, r"heat\(i, j, u, capacity, h\) must take 1 indices, u and 0 args"),
        (lambda: Operator(np.sin, 6), {}, TypeError, "takes a plain function"),
        (lambda: Operator(misspelt, (1, 2, 3, 1)), {}, ValueError, "one to three dimensions"),
        (lambda: Operator(misspelt, 6, diagonal=np.ones(5)), {}, ValueError, "diagonal has shape"),
        (lambda: Operator(misspelt, 6), {}, TypeError, "function misspelt does not compile"),
        (lambda: Operator(misspelt, 6), {"M": "jacobi"}, ValueError, "give the Operator its diagonal="),
        (lambda: Operator(misspelt, 6), {"M": "amg"}, ValueError, r"entries of A.*AMG\(matrix\)"),
        (lambda: Operator(misspelt, 6), {"method": "sor"}, ValueError, "needs the entries of A"),
        (lambda: Operator(misspelt, 6), {"method": "chebyshev"}, ValueError, "give bounds="),
        (lambda: aslinearoperator(np.eye(6)), {"mode": "persistent"}, ValueError, "cannot call a Python matvec"),
        (lambda: aslinearoperator(np.ones((6, 5))), {}, ValueError, "must be square"),
    ],
)
def test_refusals(make, options, error, words):
    with pytest.raises(error, match=words):
        itersolve.solve(make(), np.ones(6), device="cpu", **options)


def test_a_row_function_that_raises_gives_nan(where):
    def picky(i, u):
        if i == 3 and u[i] != 0:
            raise ValueError("not this row")
        return 2 * u[i]

    A = Operator(picky, shape=(9,), dtype=np.float64)
    for x0 in (None, np.full(9, 0.5)):  # but for that row, the second is the answer
        result = itersolve.solve(A, np.ones(9), x0=x0, method="cg", warn=False, device=where)
        assert result.status is itersolve.Status.NON_FINITE
