"""The persistent mode on a GPU: one block or a grid, with or without room in shared memory."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from itersolve.backends.cuda import choice
from itersolve.backends.cuda.persistent import engine, grid
from itersolve.compiler import plan_cache
from itersolve.gpu.device import get_device
from itersolve.methods import FGMRES, GMRES
from itersolve.sparse.formats import long_rows
from itersolve.support import cache
from itersolve.support.recent import Recent
from tests.compiler.test_random_programs import agrees_with_numpy
from tests.judge import attempt, check, line, random_vector, solved
from tests.methods.test_conformance import HALF_SAMPLE, preconditioner, system
from tests.modes.test_modes import fingerprint

PERSISTENT = {"mode": "persistent", "device": "cuda"}


@pytest.fixture(params=["one block", "a grid"])
def blocks(cooperative, request, monkeypatch):
    monkeypatch.setattr(grid, "ONE_BLOCK_WORK", np.inf if request.param == "one block" else 0)
    monkeypatch.setattr(grid, "BUSY_THREADS", 8 if cooperative else 1)
    return request.param


@pytest.mark.parametrize(("method", "M", "dtype", "storage"), HALF_SAMPLE)
def test_every_method_and_preconditioner(request, card, blocks, method, M, dtype, storage):
    if not card:
        request.getfixturevalue("uncompiled")
    A, b = system(method, dtype, storage, side=27 if card else 4)
    options = {"method": method, "M": preconditioner(M, A), "rtol": None if card else 1e-3, "history": True}
    result, on_cpu = solved(A, b, **options, **PERSISTENT), solved(A, b, **options, device="cpu")
    assert result.mode == "persistent"
    assert abs(result.iterations - on_cpu.iterations) <= 1
    np.testing.assert_allclose(result.history[:2], on_cpu.history[:2], rtol=1e-3)


@pytest.mark.parametrize("seed", range(300, 320))
def test_random_programs(blocks, seed):
    agrees_with_numpy(seed, "cuda", "persistent")


@pytest.mark.parametrize("method", ["pipelined_cg", "bicgstab", GMRES(3), FGMRES(3)])
def test_slices_and_shared_memory_change_no_bit(card, blocks, monkeypatch, method):
    A = gallery.poisson2d(40) if card else line(13, 5.0)
    b, options = random_vector(A.shape[0]), {"method": method, "M": "jacobi", "history": True, **PERSISTENT}
    options["maxiter"] = 60 if card else 5
    monkeypatch.setattr(engine, "SLICE_NANOSECONDS", 10**12)
    whole = attempt(A, b, **options)
    assert whole.launches == 1
    monkeypatch.setattr(engine, "SLICE_NANOSECONDS", -1)
    sliced = attempt(A, b, **options)
    assert sliced.launches > whole.iterations / 3
    monkeypatch.setattr(engine, "choose_residents", lambda *arguments: [])
    assert fingerprint(whole) == fingerprint(sliced) == fingerprint(attempt(A, b, **options))


def test_vectors_that_no_other_block_reads_stay_in_shared_memory(blocks):
    with itersolve.Solver(line(40), method="cg", **PERSISTENT) as solver:
        (step,) = (row for row in solver.explain().splitlines() if row.startswith("step 1"))
    resident = set(step.partition("in shared memory: ")[2].split(", "))
    assert resident == {"p", "q", "x", "A_starts", "A_columns", "A_values"} | (
        {"r"} if blocks == "one block" else set()
    )


def test_what_does_not_fit_stays_in_device_memory(cooperative, monkeypatch):
    A, b = line(1500, 30.0), random_vector(1500)
    monkeypatch.setattr(get_device(0), "shared_bytes", 20_000)
    with itersolve.Solver(A, method="cg", rtol=0.1, **PERSISTENT) as solver:
        assert check(solver.solve(b), A, b, rtol=0.1).converged
        (step,) = (row for row in solver.explain().splitlines() if row.startswith("step 2"))
    assert len(step.partition("in shared memory: ")[2].split(", ")) == 1


def test_an_update_reaches_the_copies_in_shared_memory(blocks, to_device):
    b = random_vector(9)
    with itersolve.Solver(line(9, 30.0), method="cg", M="jacobi", **PERSISTENT) as solver:
        compilations = cache.totals.compilations
        solver.update(A := line(9, 50.0))
        assert cache.totals.compilations == compilations
        assert check(solver.solve(b), A, b).converged
        solver.update(values=to_device((A := line(9, 70.0)).data))
        assert check(solver.solve(b), A, b).converged


def test_the_kernel_profiles_itself(blocks):
    with itersolve.Solver(line(9, 30.0), method="cg", **PERSISTENT) as solver:
        iterations, profile = solver.solve(np.ones(9)).iterations, solver.profile(np.ones(9))
    counts = {"check 1": 2, "start 1": 1, "step 1": iterations, "step 2": iterations, "finish 1": 1}
    assert {stage.name: stage.count for stage in profile} == counts
    assert sum(stage.seconds for stage in profile) > 0


def test_auto_takes_it_for_small_plans_unless_a_graph_is_implied(cooperative, monkeypatch):
    def mode(**options):
        return solved(line(6, 30.0), np.ones(6), method="cg", device="cuda", rtol=0.01, **options).mode

    assert (mode(), mode(unroll=4)) == ("persistent", "conditional")
    monkeypatch.setattr(choice, "MOST_LOADS", 0)
    assert mode() == "conditional"


def test_a_device_without_cooperative_launch_says_so(simulated):
    with pytest.raises(ValueError, match="'persistent' cannot run on cuda:0: the device has no cooperative launch"):
        itersolve.Solver(line(6), **PERSISTENT)


def test_one_kernel_calls_two_row_functions(cooperative):
    def scale(i, u):
        return (2 + i) * u[i]

    def unscale(i, u):
        return u[i] / (2 + i)

    A, M = (itersolve.Operator(f, shape=(5,), dtype=np.float64, hermitian=True) for f in (scale, unscale))
    options = {"method": "bicgstab", "device": "cuda"}
    result = itersolve.solve(A, np.ones(5), M=M, **options)
    assert (result.mode, result.iterations) == ("persistent", 1)
    np.testing.assert_allclose(result.x, 1 / np.arange(2, 7), rtol=1e-6)


def test_too_many_sums_or_a_long_basis_take_a_graph(cooperative, monkeypatch):
    def mode(**options):
        with itersolve.Solver(line(70), device="cuda", **options) as solver:
            return solver.explain().partition("mode: ")[2].split()[0].strip(",")

    assert mode(method=GMRES(65)) == "conditional"
    monkeypatch.setattr(engine, "_MOST_STATIC_BYTES", 100)
    monkeypatch.setattr(plan_cache, "plans", Recent(1))  # a plan remembers whether it fits
    assert mode(method="cg") == "conditional"
    with pytest.raises(ValueError, match="more sums than fit in shared memory"):
        mode(method="cg", mode="persistent")


def stored_as(storage, n=70):
    if storage == "long rows":
        arrow = line(n, 30.0).tolil()
        arrow[40, :] = arrow[:, 40] = 0.01
        arrow[40, 40] = 30
        return arrow.tocsr()
    reach = {"3 diagonals": 1, "19 diagonals": 9}[storage]
    entries = [-0.1] * reach + [30.0] + [-0.1] * reach
    return sp.diags_array(entries, offsets=range(-reach, reach + 1), shape=(n, n), format="csr")


@pytest.mark.parametrize("storage", ["3 diagonals", "19 diagonals", "long rows"])
def test_each_format_before_and_after_its_values_vary(blocks, to_device, monkeypatch, storage):
    for name, value in {"LONG_ROW": 16, "LONG_ROW_IN_MEANS": 4, "PIECE": 16}.items():
        monkeypatch.setattr(long_rows, name, value)
    A, b = stored_as(storage), random_vector(70)
    with itersolve.Solver(A, method="pipelined_cg", rtol=1e-2, **PERSISTENT) as solver:
        assert storage in solver.explain().splitlines()[1].replace("long row ", "long rows ")
        assert check(solver.solve(b), A, b, rtol=1e-2).converged
        A = sp.csr_array(A + sp.diags_array(np.arange(70.0) / 20))
        solver.update(values=to_device(A.data))
        assert check(solver.solve(b), A, b, rtol=1e-2).converged


def picky(i, u):
    if i == 0 and u[i] != 0:
        raise ValueError("the first thread of a block")
    return 2 * u[i]


def test_a_row_function_that_raises_stops_no_thread(card, blocks):
    n = 5000 if card else 9
    result = itersolve.solve(
        itersolve.Operator(picky, shape=(n,), dtype=np.float64), np.ones(n), warn=False, **PERSISTENT
    )
    assert result.status is itersolve.Status.NON_FINITE
