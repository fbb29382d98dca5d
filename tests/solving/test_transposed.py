"""`trans=`: the right system is solved and judged, whatever the type, the method, the rung and the updates."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, eigsh

from itersolve import ConvergenceWarning, Operator, Solver, Status, gallery
from itersolve.methods import Chebyshev
from itersolve.solving import batch_prices, target
from itersolve.solving.candidates import METHODS
from itersolve.sparse import adjoint, block_matrix
from tests.devices import never_compiled, slow_but_for
from tests.judge import check, line, random_vector, true_residual
from tests.matrices import canonical, on_device, scattered, system
from tests.solving.test_interrupts import each_interrupt
from tests.solving.test_ladder import cyclic, free_grid, rungs
from tests.solving.test_record import foreign, overwrite  # noqa: F401 - a fixture
from tests.solving.test_stays_on_device import Traffic


def turned(A, trans):
    return {"N": A, "T": A.T, "H": A.conj().T}[trans]


def lopsided(rows, dtype=np.float64, seed=0):
    """Dominated by its diagonal. Not even its pattern is symmetric."""
    couplings = canonical(scattered(rows, dtype, seed, per_row=2)) / 100
    sizes = abs(couplings).sum(axis=0) + abs(couplings).sum(axis=1) + 1
    return canonical(couplings + sp.diags_array(sizes * (1 + 0.5j if np.dtype(dtype).kind == "c" else 1))).astype(dtype)


def solved_by(solver, A, b, trans, **options):
    result = check(solver.solve(b, trans=trans, **options), turned(A, trans), b, options.get("rtol"))
    assert result.converged
    return result


def counted(monkeypatch, owner, name):
    """A list that grows at each call."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: calls.append(None) or function(*args, **options))
    return calls


@pytest.fixture
def engines(monkeypatch):
    return counted(monkeypatch, target.Target, "engine")


@never_compiled
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_each_type(where, dtype):
    A, b = lopsided(30, dtype), random_vector(30, dtype)
    with Solver(A, device=where) as solver:
        for trans in "THNT":
            assert solved_by(solver, A, b, trans).x.dtype == dtype
        A.data *= 1 + random_vector(A.nnz, dtype) / 10
        solver.update(values=A.data)
        for trans in "HNT":
            solved_by(solver, A, b, trans)
            batch = solver.solve_many(np.stack([b, 2 * b]), trans=trans)
            np.testing.assert_allclose(turned(A, trans) @ batch.x.T, np.stack([b, 2 * b]).T, atol=1e-3)


@never_compiled
@pytest.mark.parametrize("method", METHODS)
def test_each_method(where, method):
    """Those that need symmetry get a matrix that lacks only a little, which the verdict must still see."""
    A, b = line(12, 4.0) + 1e-4 * sp.eye_array(12, k=1), random_vector(12)
    with Solver(A, method=Chebyshev((2, 6)) if method == "chebyshev" else method, device=where) as solver:
        assert true_residual(A, b, solved_by(solver, A, b, "T").x) > 1e-6


@never_compiled
@pytest.mark.parametrize("storage", ["table", "diagonals", "csr", "long rows", "dense", "unsorted coo"])
def test_each_storage(where, storage):
    A, b = system(storage)
    A = sp.triu(A, format=A.format) if sp.issparse(A) else np.triu(A)
    with Solver(A, device=where) as solver:
        solved_by(solver, A, b, "T")


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["plain", "explicit", "captured", "conditional", "tail", "persistent"])
@pytest.mark.parametrize("M", ["amg", "ilu"])
def test_each_mode(mode, M):
    A, b = gallery.convection2d(100), random_vector(10_000)
    with Solver(A, M=M, mode=mode, device="cuda") as solver:
        first, again = (solved_by(solver, A, b, "T") for _ in range(2))
    assert first.mode == mode
    np.testing.assert_array_equal(first.x, again.x)


def test_with_multigrid_an_update_only_gathers_values(where, engines, monkeypatch):
    A, b = gallery.convection2d(60), random_vector(3600)
    sorts = [counted(monkeypatch, module, "transposed") for module in (adjoint, block_matrix)]
    with Solver(A, M="amg", device=where) as solver:
        for step in range(4):
            if step == 2:  # the first update may change the storage
                before = len(engines), *map(len, sorts)
            forward = solved_by(solver, A, b, "N")
            assert solved_by(solver, A, b, "T").iterations <= 1.3 * forward.iterations
            A.data *= np.repeat(1 + random_vector(3600, seed=step) / 100, np.diff(A.indptr))
            solver.update(values=A.data)
    assert (len(engines), *map(len, sorts)) == before


@pytest.mark.parametrize("M", slow_but_for(["jacobi", "block_jacobi", "chebyshev"], "jacobi"))
def test_both_graphs_outlast_updates_and_no_entry_visits_the_host(card, to_device, engines, monkeypatch, M):
    rows, traffic = 100_000 if card else 7, Traffic(monkeypatch)
    A, b = lopsided(rows, "complex128"), random_vector(rows, "complex128")
    with Solver(on_device(A, to_device), M=M, unroll=1, mode="explicit", rtol=1e-2) as solver:
        for step in range(2):
            A.data *= 1 + random_vector(A.nnz, seed=step) / 10
            solver.update(values=to_device(A.data))
            x = to_device(np.zeros_like(b))
            result = solver.solve(to_device(b), x, out=x, trans="T")
            assert result.converged and true_residual(A.T, b, x.copy_to_host()) == pytest.approx(result.residual)
    assert len(engines) == 2
    assert traffic.total < 100_000


@pytest.mark.slow
def test_multigrids_graphs_outlast_an_update_on_a_simulated_gpu(simulated, engines, monkeypatch):
    monkeypatch.setattr("itersolve.preconditioners.amg.hierarchy.COARSEST_ON_GPU", 10)
    monkeypatch.setattr("itersolve.preconditioners.amg.preconditioner.MOST_ROWS_INVERTED", 10)
    A, b = gallery.convection2d(6), random_vector(36)
    with Solver(A, M="amg", unroll=1, maxiter=1, warn=False, device="cuda") as solver:
        first = check(solver.solve(b, trans="T"), A.T, b)
        solver.update(values=4 * A.data)
        np.testing.assert_allclose(4 * solver.solve(b, trans="T").x, first.x, rtol=1e-5)
    assert first.x.any() and len(engines) == 2


@pytest.mark.parametrize("policy", ["refresh", "keep", "rebuild"])
@pytest.mark.parametrize("M", slow_but_for(["chebyshev", "lu"], "chebyshev"))
@never_compiled
def test_updates_of_each_kind(where, policy, M):
    A, b = lopsided(14), random_vector(14)
    with Solver(A, M=M, device=where) as solver:
        for new in (1.5 * A, A + lopsided(14, seed=1) / 9, A.T.toarray(), A + A.T, A):
            solver.update(new, M=policy)
            solved_by(solver, new, b, "T")
        solver.update(values=np.full(A.nnz, 3.0) * A.data, M=policy)
        solver.update(M="rebuild")
        solved_by(solver, 3 * A, b, "H")
        solved_by(solver, 3 * A, b, "N")


def test_values_that_a_graph_has_brought(foreign, to_device):  # noqa: F811
    A, b = lopsided(4), random_vector(4)
    given, x, values = map(to_device, (b, np.zeros(4), A.data))
    with Solver(A, method="bicgstab", M="jacobi", unroll=1, rtol=0.01, device="cuda") as solver:
        solved_by(solver, A, b, "T", rtol=0.01)
        with foreign.capturing() as stream:
            solver.record(given, out=x, values=values, stream=stream)
        overwrite(values, 3 * A.data)
        foreign.replay()
        solved_by(solver, 3 * A, b, "T", rtol=0.01)
        foreign.delete_graph()


@never_compiled
def test_a_hermitian_matrix_uses_the_same_engine(where, engines):
    A, b = canonical((half := lopsided(14, "complex128")) + half.conj().T), random_vector(14, "complex128")
    with Solver(A, M="ssor", device=where) as solver:
        np.testing.assert_array_equal(solved_by(solver, A, b, "H").x, solved_by(solver, A, b, "N").x)
        solved_by(solver, A, b, "T")
    assert len(engines) == 1


@never_compiled
@pytest.mark.parametrize(("asymmetry", "hermitian"), [(1e-14, None), (1e-3, True)])
def test_the_verdict_does_not_rest_on_a_near_or_claimed_symmetry(where, asymmetry, hermitian):
    A, b = line(14, 4.0) + asymmetry * sp.eye_array(14, k=1), random_vector(14)
    with Solver(A, hermitian=hermitian, device=where) as solver:
        assert solved_by(solver, A, b, "T", rtol=1e-15).method == "cg"


def test_it_escalates_for_both_directions(where):
    A, b = cyclic(3000), random_vector(3000)
    for first, second in ("TN", "NT"):
        with Solver(A, device=where) as solver:
            assert rungs(solved_by(solver, A, b, first)) == ["jacobi", "lu"]
            assert rungs(solved_by(solver, A, b, second)) == ["lu"]
            solver.update(values=2 * A.data)
            solved_by(solver, 2 * A, b, "T")


@never_compiled
def test_small_columns_are_solved_as_small_rows_are(where):
    A, x = lopsided(14) @ sp.diags_array(np.logspace(0, -12, 14)), random_vector(14)
    with Solver(A, device=where) as solver:
        np.testing.assert_allclose(solved_by(solver, A, A.T @ x, "T").x, x, atol=1e-5)


@never_compiled
@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("M", ["auto", "lu"])
def test_the_null_space_is_what_b_must_lack(where, is_shared, M):
    """With scaled rows, the constants are no longer null vectors of the transpose."""
    circulation = sp.eye_array(16, k=1) + sp.eye_array(16, k=-15) - sp.eye_array(16)
    A = sp.diags_array(np.linspace(1, 1 if is_shared else 3, 16)) @ (free_grid(4) - circulation)
    b = random_vector(16) + 1
    with Solver(A, M=M, nullspace="constant", device=where) as solver:
        result = solver.solve(b, trans="T")
    assert result.converged and result.inconsistency == pytest.approx(4 * abs(b.mean()))
    assert true_residual(A.T, b - b.mean(), result.x) == pytest.approx(result.residual, abs=1e-14)
    assert not is_shared or abs(result.x.sum()) < 1e-12


@never_compiled
@pytest.mark.parametrize("M", ["jacobi", "ssor"])
@pytest.mark.parametrize("in_blocks", [True, False])
def test_a_batch_with_values_of_its_own(where, M, in_blocks, monkeypatch):
    monkeypatch.setattr(batch_prices, "blocks_win", lambda *args: in_blocks)
    check_batches(where, M, 14)


@pytest.mark.slow
def test_one_block_per_system_on_a_simulated_gpu(simulated, monkeypatch):
    monkeypatch.setattr(batch_prices, "blocks_win", lambda *args: True)
    check_batches("cuda", "jacobi", 4)


def check_batches(device, M, rows):
    """The solver's own matrix is Hermitian at first, and the batch's are not."""
    A = canonical((half := lopsided(rows, "complex128")) + half.conj().T)
    values = np.stack([A.data * (1 + random_vector(A.nnz, "complex128", seed) / 10) for seed in (1, 2)])
    B = np.stack([random_vector(rows, "complex128", seed) for seed in (3, 4)])
    matrices = [sp.csr_array((data, A.indices, A.indptr), A.shape) for data in values]
    with Solver(A, M=M, rtol=1e-3, device=device) as solver:
        results = [(solver.solve_many(B, values=values, trans="T"), [each.T for each in matrices])]
        solver.update(values=values[0])
        results.append((solver.solve_many(B, x0=B / 9, trans="H"), [matrices[0].conj().T] * 2))
    for result, systems in results:
        assert result.converged.all()
        np.testing.assert_allclose(list(map(true_residual, systems, B, result.x)), result.residual, rtol=1e-6)


def upwind(i, u, speed):
    return (2 + speed) * u[i] - (speed * u[i - 1] if i > 0 else 0.0)


def downwind(i, u, speed):
    return (2 + speed) * u[i] - (speed * u[i + 1] if i < 13 else 0.0)


@never_compiled
def test_a_row_function_and_new_args(where):
    b = random_vector(14)
    with Solver(Operator(upwind, 14, args=(1.0,), adjoint=downwind, diagonal=3.0), device=where) as solver:
        for speed in (1.0, 2.0):
            solver.update(args=(speed,))
            A = sp.diags_array([2 + speed, -speed], offsets=[0, -1], shape=(14, 14))
            result = solver.solve(b, trans="T")
            assert result.converged and true_residual(A.T, b, result.x) < 1e-7


def test_linear_operators_as_A_and_M(uncompiled):
    A, b = lopsided(14, "complex128"), random_vector(14, "complex128")
    with Solver(aslinearoperator(A), M=aslinearoperator(np.linalg.inv(A.toarray())), device="cpu") as solver:
        result = solver.solve(b, trans="T")
    assert result.iterations == 1 and true_residual(A.T, b, result.x) < 1e-12


@pytest.mark.parametrize("lacking", ["A", "M"])
def test_an_operator_without_an_adjoint_is_refused(uncompiled, lacking):
    A, b = lopsided(14), random_vector(14)
    bare = LinearOperator(A.shape, A.dot, dtype=float)
    with Solver(bare if lacking == "A" else A, M=bare if lacking == "M" else None, device="cpu") as solver:
        for solve in (lambda: solver.solve(b, trans="T"), lambda: solver.solve_many(b[None], trans="H")):
            with pytest.raises(ValueError, match=f"the adjoint of {lacking}.*adjoint="):
                solve()
        assert solver.solve(b).converged


def test_submit_the_solvers_guess_bad_letters_and_warnings(uncompiled):
    A, b = lopsided(14, "complex128"), random_vector(14, "complex128")
    with Solver(A, x0=b, device="cpu") as solver:
        x = check(solver.submit(b, trans="T").result(), A.T, b).x
        assert solver.solve(b, x, trans="T").iterations == 0
        with pytest.warns(ConvergenceWarning, match='transposed solve .trans="T".*MAX_ITERATIONS'):
            assert not solver.solve(b, trans="T", maxiter=0).x.any()
        with pytest.warns(ConvergenceWarning, match='transposed solve .trans="H".*1 of 1 systems'):
            assert solver.solve_many(b[None], trans="H", maxiter=1).status[0] is Status.MAX_ITERATIONS
        with pytest.raises(ValueError, match="unknown trans 't': choose from 'N', 'T', 'H'"):
            solver.solve(b, trans="t")
        with pytest.raises(TypeError, match="trans must be one of"):
            solver.solve_many(b[None], trans=True)


def test_ctrl_c_while_it_follows_an_update(uncompiled):
    A, b, factors = lopsided(4), random_vector(4), iter(range(1, 1000))
    with Solver(A, M="jacobi", device="cpu") as solver:

        def action():
            solver.update(values=next(factors) * A.data)
            solver.solve(b, trans="T")

        for _ in each_interrupt(action, "cpu"):
            solved_by(solver, sp.csr_array(solver._chain.A.matrix.on_host), b, "T")


@pytest.mark.parametrize("M", ["amg", "lu"])
def test_old_adjoints_and_a_dropped_solver_are_freed_at_once(uncompiled, M):
    A, b = gallery.convection2d(24), random_vector(576)
    gc.disable()
    try:
        solver, seen = Solver(A, M=M, maxiter=0, warn=False, device="cpu"), []
        for _ in range(2):
            solver.update(values=A.data)
            solver.solve(b, trans="T")
            seen.append([weakref.ref(solver._chain.latest.A), weakref.ref(solver._chain.latest.M)])
        assert [each() for each in seen[0]] == [None, None]
        gc.collect()  # tracing leaves frames behind, which refer to the solver
        del solver
        assert [each() for each in seen[1]] == [None, None]
    finally:
        gc.enable()


@never_compiled
def test_as_a_linear_operator(where):
    A, X = lopsided(14, "complex128"), random_vector(28, "complex128").reshape(14, 2)
    with Solver(A, x0=np.full(14, 1e12), device=where) as solver:
        inverse = solver.as_linear_operator()
        assert isinstance(inverse, LinearOperator) and (inverse.shape, inverse.dtype) == (A.shape, A.dtype)
        for given in (X[:, 0], X[:, :1], X, X.real):
            for matrix, operator in ((A, inverse), (A.conj().T, inverse.H), (A.T, inverse.T)):
                np.testing.assert_allclose(matrix @ (operator @ given), given, atol=1e-6)


def test_eigenvalues_by_shift_and_invert(where):
    A = gallery.poisson2d(30)
    with Solver(A, M="jacobi", rtol=1e-12, device=where) as solver:
        (smallest,) = eigsh(A, 1, sigma=0, OPinv=solver.as_linear_operator(), v0=np.ones(900))[0]
    assert smallest == pytest.approx(A[0, 0] * (1 - np.cos(np.pi / 31)), rel=1e-9)


def test_a_failure_inside_a_linear_operator_always_warns(uncompiled):
    inverse = Solver(lopsided(14), maxiter=1, warn=False, device="cpu").as_linear_operator()
    for apply, shape in ((inverse.matvec, 14), (inverse.rmatvec, 14), (inverse.matmat, (14, 2))):
        with pytest.warns(ConvergenceWarning):
            apply(np.ones(shape))


@pytest.mark.gpu
def test_cupys_data_gets_cupys_linear_operator():
    cupy = pytest.importorskip("cupy")
    from cupyx.scipy import sparse
    from cupyx.scipy.sparse import linalg

    A, X = lopsided(1000, "complex128"), random_vector(3000, "complex128").reshape(1000, 3)
    with Solver(sparse.csr_matrix(sp.csr_matrix(A))) as solver:
        inverse = solver.as_linear_operator()
        assert isinstance(inverse, linalg.LinearOperator)
        for given in (X[:, 0], X):
            for matrix, operator in ((A, inverse), (A.conj().T, inverse.H)):
                np.testing.assert_allclose(matrix @ (operator @ cupy.asarray(given)).get(), given, atol=1e-6)
        np.testing.assert_allclose(A.T @ solver.solve_many(cupy.asarray(X).T, trans="T").x.get().T, X, atol=1e-6)
