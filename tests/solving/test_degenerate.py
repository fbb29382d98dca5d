"""Systems with no rows or one, and device data that is not finite."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
import itersolve.scipy
from itersolve import Operator, Status
from tests.judge import line
from tests.operators.test_operators import heat

GPU_MODES = ("plain", "explicit", "captured", "conditional", "tail", "persistent")
METHODS = ("auto", "jacobi", "gauss_seidel", "sor", "chebyshev", "cg", "pipelined_cg", "minres", "bicgstab", "gmres")
PRECONDITIONERS = ("jacobi", "block_jacobi", "ssor", "chebyshev", "amg")
A, B = line(6, 4.0), np.ones(6)


def solves_twice_the_identity(n, form=sp.csr_array, **options):
    result = itersolve.solve(form(2 * np.eye(n)), np.ones(n), **options)
    assert result.converged, options
    assert result.x == pytest.approx(np.full(n, 0.5))


@pytest.mark.parametrize("n", [0, 1])
def test_empty_and_one_by_one_systems_with_every_method_and_preconditioner(simulated, n):
    """The simulator compiles nothing, and checks every address."""
    for method in METHODS:
        solves_twice_the_identity(n, method=method, device="cuda", mode="plain")
    for M in (*PRECONDITIONERS, np.eye(n)):
        solves_twice_the_identity(n, np.array, method="cg", M=M, device="cuda", mode="plain")


@pytest.mark.parametrize("n", [0, 1])
def test_empty_and_one_by_one_systems_in_every_mode(cooperative, n):
    for mode in GPU_MODES:
        solves_twice_the_identity(n, method="cg", device="cuda", mode=mode)


@pytest.mark.parametrize("n", [0, 1])
def test_empty_and_one_by_one_systems_on_the_cpu(n):
    for mode in ("plain", "persistent"):
        solves_twice_the_identity(n, method="cg", device="cpu", mode=mode)
    assert itersolve.scipy.cg(sp.eye_array(n), np.ones(n))[1] == 0


@pytest.mark.parametrize("n", [0, 1])
def test_empty_and_one_by_one_systems_in_updates_and_batches(card, n):
    with itersolve.Solver(sp.csr_array(np.eye(n)), method="cg", device="cuda", unroll=1) as solver:
        solver.update(sp.csr_array(3 * np.eye(n)))
        solver.update(values=np.full(n, 2.0))
        assert solver.solve(np.ones(n)).x == pytest.approx(np.full(n, 0.5))
        assert solver.solve_many(np.ones((2, n))).x == pytest.approx(np.full((2, n), 0.5))


def spoilt(array, value):
    array = array.copy()
    array.flat[3] = value
    return array


def check_non_finite(result):
    assert (result.status, result.converged) == (Status.NON_FINITE, False)
    assert np.isfinite(result.x if isinstance(result.x, np.ndarray) else result.x.copy_to_host()).all()


@pytest.mark.parametrize("mode", [*GPU_MODES, "on the CPU"])
def test_nan_in_device_vectors_and_values_gives_non_finite(cooperative, to_device, mode):
    options = {"mode": mode, "device": "cuda"} if mode in GPU_MODES else {"device": "cpu"}
    with itersolve.Solver(A, method="cg", M="jacobi", warn=False, **options) as solver:
        for value in np.nan, -np.inf:
            check_non_finite(solver.solve(to_device(spoilt(B, value))))
            check_non_finite(solver.solve(B, to_device(spoilt(B, value))))
        for value in np.nan, -np.inf:
            solver.update(values=to_device(spoilt(A.data, value)))
            check_non_finite(solver.solve(B))
        solver.update(values=to_device(A.data))
        assert solver.solve(B).converged


@pytest.mark.parametrize("mode", GPU_MODES)
def test_nan_in_an_operators_device_args_gives_non_finite(cooperative, to_device, mode):
    capacity = to_device(spoilt(np.ones((2, 3)), np.nan))
    operator = Operator(heat, (2, 3), args=(capacity, 1.0))
    check_non_finite(itersolve.solve(operator, B, method="cg", mode=mode, warn=False))


def test_nan_in_a_batch_fails_only_its_own_system(card, to_device):
    with itersolve.Solver(A, method="cg", device="cuda", unroll=1, warn=False) as solver:
        for name, good in ("B", B), ("x0", B), ("values", A.data):
            given = {"B": np.array([B, B]), name: to_device(np.array([spoilt(good, np.nan), good]))}
            assert solver.solve_many(**given).status.tolist() == [Status.NON_FINITE, Status.CONVERGED]


@pytest.mark.parametrize(("method", "M"), [("sor", None), ("chebyshev", None), *(("cg", M) for M in PRECONDITIONERS)])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_nan_in_values_that_the_host_sets_up_gives_non_finite(simulated, method, M):
    with itersolve.Solver(A, method=method, M=M, device="cuda", mode="plain", warn=False) as solver:
        for value in np.nan, np.inf:
            solver.update(values=simulated.to_device(spoilt(A.data, value)))
            check_non_finite(solver.solve(B))
        solver.update(values=simulated.to_device(A.data))
        assert solver.solve(B, rtol=0.01).converged
