"""`LU` and `ILU` inside a solve."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from itersolve.backends.cpu.queue import HOST
from itersolve.compiler.nodes import Kind
from itersolve.compiler.state import Program, Variables
from itersolve.gpu.kernels import kernel_code
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.preconditioners.lu import analysis, incomplete, preconditioner, prices
from itersolve.preconditioners.lu.minimum_degree import MinimumDegree
from itersolve.preconditioners.lu.preconditioner import ILU, LU
from tests.backends.test_cubins import stage_source
from tests.devices import slow_but_for, wide
from tests.judge import attempt, check, line, random_vector, solved
from tests.plans import imported, plan_and_bindings
from tests.preconditioners.test_lu_factorisation import (
    csr,
    neumann,
    random_matrix,
    saddle_point,
    shuffled_rows,
    with_empty_row,
)

TYPES = ["float64", "float32", "complex128", "complex64"]


def unsymmetric(side, dtype="float64"):
    A = gallery.convection2d(side)
    return shuffled_rows(A + 0.3j * sp.eye_array(side**2) if np.dtype(dtype).kind == "c" else A).astype(dtype)


def side_for(where):
    """A GPU gets more rows than it works on at once."""
    return 150 if where == "cuda" else 7


def set_up(M, A, dtype="float64"):
    return M._set_up(MatrixOperator(imported(A, HOST)), np.dtype(dtype))


@wide
@pytest.mark.parametrize("dtype", slow_but_for(TYPES, "float64", "float32"))
@pytest.mark.parametrize("is_dense", [False, True], ids=["sparse", "dense"])
def test_lu_solves_at_once(where, dtype, is_dense):
    A = unsymmetric(min(side_for(where), 35), dtype).toarray() if is_dense else unsymmetric(side_for(where), dtype)
    b = A @ random_vector(A.shape[0], dtype)
    result = solved(A, b, M=LU(), method="gmres", device=where)
    assert result.iterations <= 2 and result.x.dtype == dtype
    assert np.array_equal(result.x, solved(A, b, M=LU(), method="gmres", device=where).x)


@wide
def test_real_factors_take_a_complex_right_hand_side(where):
    A = unsymmetric(side_for(where))
    assert solved(A, A @ random_vector(A.shape[0], complex), M=LU(), method="gmres", device=where).iterations == 1


@wide
@pytest.mark.parametrize("dense_rows", slow_but_for([0, 300], 0))
def test_cg_takes_lu_with_thousands_of_levels(where, dense_rows):
    A = line(dense_rows, 2.5).toarray() if dense_rows else line(30_000 if where == "cuda" else 3000, 2.5)
    assert solved(A, random_vector(A.shape[0]), M=LU(), method="cg", device=where).iterations == 1


SINGULAR = {
    "neumann": neumann,
    "neumann in float32": lambda side: (neumann(side) / 0.3).astype(np.float32),
    "empty row": lambda side: with_empty_row(unsymmetric(side)),
    "dense": lambda side: with_empty_row(unsymmetric(min(side, 20))).toarray(),
}


@wide
@pytest.mark.parametrize("name", SINGULAR)
def test_a_singular_system_is_solved_with_a_modest_x(where, name):
    A = SINGULAR[name](min(side_for(where), 60))
    x = random_vector(A.shape[0], A.dtype)
    result = solved(A, A @ x, M=LU(), method="gmres", device=where)
    assert result.iterations <= 4 and abs(result.x).max() < 100


@wide
def test_an_inconsistent_system_fails_honestly(where):
    assert not attempt(neumann(6), np.ones(36), M=LU(), method="gmres", maxiter=40, device=where).converged


@wide
@pytest.mark.parametrize("M", [LU(), ILU()], ids=["lu", "ilu"])
@pytest.mark.parametrize(
    "A", [sp.eye_array(1) * 2, sp.eye_array(4) * 3, np.eye(1) * 2], ids=["one", "diagonal", "dense"]
)
def test_empty_triangles(where, M, A):
    assert solved(A, np.ones(A.shape[0]), M=M, method="gmres", device=where).iterations == 1


@wide
@pytest.mark.parametrize("dtype", slow_but_for(TYPES, "float64"))
def test_ilu_needs_few_iterations_with_a_zero_diagonal(where, dtype):
    A = unsymmetric(side_for(where), dtype)
    b = A @ random_vector(A.shape[0], dtype)
    assert solved(A, b, M=ILU(), method="gmres", device=where).iterations <= 15


@wide
@pytest.mark.parametrize("M", [LU(), ILU(drop_tol=0)], ids=["lu", "ilu"])
def test_an_update_reuses_the_ordering(where, M, monkeypatch):
    A, b = unsymmetric(7), random_vector(49)
    with itersolve.Solver(A, M=M, method="gmres", device=where) as solver:
        solver.solve(b)
        for module in (analysis, incomplete):
            monkeypatch.setattr(module, "MinimumDegree", lambda _: pytest.fail("it was ordered again"))
        changed = A.copy()
        changed.data *= np.random.default_rng(0).uniform(0.8, 1.2, A.nnz)
        solver.update(changed)
        assert check(solver.solve(b), changed, b).iterations == 1
        monkeypatch.setattr(analysis, "MinimumDegree", MinimumDegree)
        monkeypatch.setattr(incomplete, "MinimumDegree", MinimumDegree)
        solver.update(other := csr(A.T))
        assert check(solver.solve(b), other, b).iterations == 1


@pytest.mark.parametrize("A", [unsymmetric(6), unsymmetric(5).toarray()], ids=["sparse", "dense"])
def test_in_numpy_it_is_the_inverse_in_the_precision_of_the_vector(A):
    M, x = set_up(LU(), A), random_vector(A.shape[0])
    assert M.is_costly and "entries" in M.description
    assert M @ (A @ x) == pytest.approx(x)
    assert (M @ x.astype(np.float32)).dtype == np.float32


def test_ilu_drops_what_it_is_told_to():
    A = gallery.poisson3d(9)
    coarse, bounded, usual, complete = (
        incomplete.incomplete_factors(A, *options).entries for options in [(0.1, 10), (1e-4, 2), (1e-4, 10), (0, 1e9)]
    )
    assert max(coarse, bounded) < 2.5 * A.nnz < usual < complete


@pytest.mark.parametrize("A", [saddle_point(8), neumann(8), csr(np.ones((4, 4)))], ids=["saddle", "neumann", "ones"])
def test_ilu_is_stable_where_pivots_vanish(A, capfd):
    b = A @ random_vector(A.shape[0])
    assert np.linalg.norm(b - A @ (set_up(ILU(), A) @ b)) < 0.1 * np.linalg.norm(b)
    assert capfd.readouterr() == ("", "")


def test_ilu_sends_a_structurally_singular_matrix_to_lu():
    with pytest.raises(ValueError, match=r'singular whatever its values.*M="lu"'):
        set_up(ILU(), with_empty_row(line(20)))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"drop_tol": -1}, ValueError),
        ({"drop_tol": 1}, ValueError),
        ({"drop_tol": "0"}, TypeError),
        ({"fill_factor": 0.5}, ValueError),
        ({"fill_factor": np.nan}, ValueError),
    ],
)
def test_ilu_checks_its_arguments(options, error):
    with pytest.raises(error, match=next(iter(options))):
        ILU(**options)


@pytest.mark.parametrize(
    ("M", "A", "reason"),
    [(ILU(), line(9), "drops different entries"), (LU(), line(9, -3), "not positive"), (LU(), unsymmetric(3), "Herm")],
)
def test_what_is_not_definite_says_why(M, A, reason):
    assert reason in M._as_definite(MatrixOperator(imported(A, HOST)))


@pytest.mark.parametrize("M", [LU(), ILU()], ids=["lu", "ilu"])
def test_an_operator_is_refused(M):
    with pytest.raises(ValueError, match="LU needs the entries of A"):
        itersolve.solve(itersolve.Operator.from_matvec(lambda x: x, 5), np.ones(5), M=M, method="gmres", device="cpu")


def test_a_refusal_gives_the_fill_and_advice(monkeypatch):
    A = gallery.poisson3d(12)
    monkeypatch.setattr(preconditioner, "_MOST_SECONDS", 0.01)
    with pytest.raises(ValueError, match=r'about \S+ entries.*hours.*M="amg"'):
        set_up(LU(), A)
    monkeypatch.setattr(prices, "total_memory", lambda: 2_000_000)
    with pytest.raises(MemoryError, match=r'about \S+ entries.*room for.*M="amg"'):
        set_up(LU(), A)
    with pytest.raises(MemoryError, match="lower fill_factor"):
        set_up(ILU(), A)


@pytest.mark.slow
@pytest.mark.parametrize("A", [unsymmetric(3), unsymmetric(3).toarray()], ids=["sparse", "dense"])
def test_the_gpu_code_runs_in_the_simulator(simulated, A):
    assert solved(A, random_vector(9), M=LU(), method="gmres", device="cuda").iterations == 1


def test_ilu_with_no_tolerance_and_no_room_leaves_the_heap_intact():
    for seed in range(20):
        A = random_matrix(24, 0.33, seed)
        A.data = np.sign(A.data - 0.3)
        assert incomplete.incomplete_factors(csr(A + sp.eye_array(24) / 2), 0, 1).entries < 2 * A.nnz


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_the_stages_of_dense_factors_compile_for_a_gpu(cubin, dtype):
    M = set_up(LU(), unsymmetric(3, dtype).toarray(), dtype)

    def body(state):
        c = Variables(state)
        c.x = M @ c.x

    kinds = {"x": Kind(np.dtype(dtype), M.into_lower.columns)}
    plan, bindings = plan_and_bindings(Program(np.dtype(dtype), {"body": body}, kinds, ("x",)))
    assert sum(stage.is_in_order for stage in plan.stages) == 2
    for stage in plan.stages:
        assert cubin(kernel_code(stage_source(plan, stage, bindings), (9, 0))).startswith(b"\x7fELF")
