"""Many right-hand sides in a group: one pass over the matrix for all, and a verdict for each."""

import itertools
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import Status, gallery
from itersolve.backends.cpu.group import CpuGroup
from itersolve.backends.cuda.group.writer import GroupWriter
from itersolve.backends.cuda.shape import lanes_of, shape_of
from itersolve.gpu.kernels import kernel_code
from itersolve.methods import GMRES
from itersolve.preconditioners import AMG
from itersolve.solving import batch, batch_prices, escalation
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.target import Target
from tests.backends.test_cubins import H100, plan_of
from tests.devices import never_compiled, slow_but_for
from tests.judge import line, random_vector
from tests.methods.test_conformance import SAMPLE, preconditioner, system
from tests.plans import plans_in_place_of_engines
from tests.solving.test_ladder import cheap_multigrid as cheap_multigrid
from tests.solving.test_ladder import cyclic, free_grid
from tests.solving.test_ladder import without_factors as without_factors
from tests.solving.test_solve_many import check_each, right_hand_sides
from tests.sparse.test_storage import arrow


@pytest.fixture
def in_groups_of(monkeypatch):
    """Sends every batch that way."""

    def choose(width):
        monkeypatch.setattr(batch_prices, "blocks_win", lambda *args: False)
        monkeypatch.setattr(batch_prices, "group_width", lambda *args: width)

    return choose


def in_a_group(solver, B, **options):
    """Fails if a system is solved alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(CompiledSolve, "start")
        return solver.solve_many(B, **options)


def as_each_alone(A, B, result, rtol, **options):
    check_each(result, [A] * len(B), B, rtol)
    for k, b in enumerate(B[:4]):
        alone = itersolve.solve(A, b, rtol=rtol, **options)
        assert result.status[k] is alone.status
        if options["device"] == "cpu":
            assert result.iterations[k] == alone.iterations
            np.testing.assert_array_equal(result.x[k], alone.x)
        else:
            assert result.iterations[k] == pytest.approx(alone.iterations, abs=2, rel=0.2)


@never_compiled
@pytest.mark.parametrize(("method", "M", "dtype", "storage"), SAMPLE[1::2])
def test_the_conformance_table(where, in_groups_of, method, M, dtype, storage):
    in_groups_of(2 if where == "cpu" else 16)
    A, _ = system(method, dtype, storage, side=3 if where == "cpu" else 12)
    B = right_hand_sides(3 if where == "cpu" else 19, A.shape[0], dtype).astype(dtype)
    options = {"method": method, "M": preconditioner(M, A), "device": where}
    with itersolve.Solver(A, rtol=1e-4, **options) as solver:
        result = in_a_group(solver, B)
    assert result.converged.all()
    as_each_alone(A, B, result, 1e-4, **options)


@pytest.fixture
def wide_warp(card, request):
    """Enough threads in a simulated warp for several lanes of a group of four."""
    if not card:
        simulated = request.getfixturevalue("simulated")
        simulated.attributes |= {"WARP_SIZE": 8, "MAX_THREADS_PER_BLOCK": 16}
        simulated.simulator.warp_size = 8
    return card


def scattered(n):
    order = np.random.default_rng(0).permutation(n)
    return sp.csr_array(line(n, 9.0)[order][:, order]).sorted_indices()


KINDS = {
    "cg": (scattered, "cg", "jacobi"),
    "dense": (lambda n: line(n, 90.0).toarray() + 1, "bicgstab", None),
    "dense, two copies": (lambda n: line(n, 9.0 * n).toarray() + 1j, "jacobi", None),
    "diagonals": (lambda n: line(n, 9.0), "pipelined_cg", "jacobi"),
    "two copies": (scattered, "jacobi", None),
    "basis": (scattered, GMRES(2), None),
    "sweeps": (scattered, "minres", "ssor"),
    "factors": (scattered, "auto", "lu"),
}


@pytest.mark.parametrize("kind", slow_but_for(KINDS, "two copies"))
def test_each_kind_of_stage_gives_a_system_the_same_bits_in_any_place(wide_warp, in_groups_of, to_device, kind):
    make, method, M = KINDS[kind]
    n, count, rtol = (3001, 21, 1e-9) if wide_warp else (5, 3, 0.02)
    A = make(n)
    B = right_hand_sides(count, n, A.dtype)
    guesses = np.zeros_like(B)
    guesses[1] = 0.9 * B[1] / A.diagonal()  # so that it ends a step before the others
    for width in (2, 16) if wide_warp else (8,) if kind == "dense" else (4,):
        in_groups_of(width)
        with itersolve.Solver(A, method=method, M=M, rtol=rtol, device="cuda", mode="plain") as solver:
            result = in_a_group(solver, B, x0=guesses)
            backwards = in_a_group(solver, to_device(B[::-1].copy()), x0=guesses[::-1])
        assert result.converged.all()
        check_each(result, [A] * count, B, rtol)
        np.testing.assert_array_equal(backwards.x.copy_to_host()[::-1], result.x)


def test_each_system_has_its_own_verdict(where, in_groups_of):
    """Of a singular matrix: one has a solution, one has none, one is zero, and one starts at its answer."""
    in_groups_of(4)
    A, x = free_grid(6), random_vector(36)
    B, guesses = np.array([A @ x, A @ x + 1, 0 * x, A @ x, A @ x**2]), np.array([0 * x, x, x, x, 0 * x])
    with itersolve.Solver(A, method="cg", device=where, warn=False) as solver:
        result = in_a_group(solver, B, x0=guesses)
        alone = [solver.solve(b, guess) for b, guess in zip(B, guesses, strict=True)]
    assert result.converged.tolist() == [each.converged for each in alone] == [True, False, True, True, True]
    assert (result.iterations[2], result.iterations[3]) == (0, 0)
    assert not result.x[2].any()
    check_each(result, [A] * 5, B)


@pytest.mark.gpu
def test_a_nan_stays_in_its_own_system(in_groups_of):
    cupy = pytest.importorskip("cupy")
    in_groups_of(8)
    A, B = scattered(5000), right_hand_sides(6, 5000)
    with itersolve.Solver(A, device="cuda", warn=False) as solver:
        clean = in_a_group(solver, cupy.asarray(B))
        B[2, 7], B[4, 0] = np.nan, np.inf
        result = in_a_group(solver, cupy.asarray(B))
    assert np.flatnonzero(result.status == Status.NON_FINITE).tolist() == [2, 4]
    np.testing.assert_array_equal(result.x.get()[[0, 1, 3, 5]], clean.x.get()[[0, 1, 3, 5]])


def test_each_system_climbs_to_multigrid_as_it_would_alone(where, in_groups_of, cheap_multigrid):
    in_groups_of(4)
    A = gallery.poisson2d(40)
    B = right_hand_sides(5, 1600)
    B[2] = np.outer(*[np.sin(np.pi * np.arange(1, 41) / 41)] * 2).ravel()  # an eigenvector, which needs one step
    with itersolve.Solver(A, device=where) as solver:
        result = in_a_group(solver, B)
    assert itersolve.solve(A, B[1], device=where).preconditioner == "amg"
    assert result.iterations[2] == 1
    as_each_alone(A, B, result, 1e-8, device=where)


def test_systems_stay_in_step_though_they_are_looked_at_at_different_times(in_groups_of, monkeypatch):
    def run_and_count(group, *arguments, run=CpuGroup.run):
        before = [member.get("iterations") for member in group.members]
        run(group, *arguments)
        passes.append(max(member.get("iterations") - old for member, old in zip(group.members, before, strict=True)))

    in_groups_of(2)
    gaps, passes = itertools.cycle([8, 30, 50]), []
    monkeypatch.setattr(escalation, "next_look", lambda steps, *others: steps + next(gaps))
    monkeypatch.setattr(escalation, "pays", lambda *given: False)
    monkeypatch.setattr(CpuGroup, "run", run_and_count)
    with itersolve.Solver(gallery.poisson2d(40), device="cpu") as solver:
        result = in_a_group(solver, right_hand_sides(2, 1600))
    assert sum(passes) == result.iterations.max() > 100


def test_and_to_factors(where, in_groups_of):
    in_groups_of(4)
    A, B = cyclic(600), right_hand_sides(3, 600)
    with itersolve.Solver(A, device=where) as solver:
        check_each(result := in_a_group(solver, B), [A] * 3, B)
    assert result.converged.all()


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["explicit", "captured", "conditional", "tail", "persistent"])
def test_every_mode_gives_the_same_bits(in_groups_of, mode):
    in_groups_of(16)
    A, B, results = arrow(3000), right_hand_sides(16, 3000), []
    for each in ("plain", mode):
        with itersolve.Solver(A, method=GMRES(3), M="jacobi", device="cuda", mode=each) as solver:
            results.append(in_a_group(solver, B))
    check_each(results[1], [A] * 16, B)
    np.testing.assert_array_equal(results[0].x, results[1].x)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["dense", "elasticity"])
def test_large_systems_go_in_groups_by_themselves(kind, monkeypatch):
    monkeypatch.setattr(batch, "run_batch", None)
    if kind == "dense":
        A, M = gallery.diagonally_dominant(3000), "auto"
    else:
        A, M = gallery.elasticity3d(20), AMG(near_nullspace=gallery.elasticity3d_modes(20), blocksize=3)
    B = right_hand_sides(16, A.shape[0])
    with itersolve.Solver(A, M=M, device="cuda") as solver:
        check_each(result := in_a_group(solver, B), [A] * 16, B)
    assert result.converged.all()


def test_without_memory_for_a_group_the_systems_go_one_by_one(where, in_groups_of, monkeypatch):
    def no_room(*args):
        raise MemoryError

    in_groups_of(2)
    monkeypatch.setattr(Target, "group", no_room)
    A, B = line(30, 3.0), right_hand_sides(3, 30)
    check_each(result := itersolve.solve_many(A, B, device=where), [A] * 3, B)
    assert result.converged.all()


def test_closing_cancels_a_group(where, in_groups_of):
    in_groups_of(4)
    solver, B = itersolve.Solver(line(10_000), method="jacobi", device=where, warn=False), np.ones((3, 10_000))
    solver.solve_many(B, maxiter=1)
    threading.Timer(0.3, solver.close).start()
    with pytest.raises(CancelledError):
        in_a_group(solver, B, maxiter=10**12, rtol=0)


@pytest.mark.parametrize(
    ("make", "count", "blocks", "width", "on_the_cpu"),
    [
        (lambda: line(200, 3.0), 500, True, 16, 1),
        (lambda: gallery.diagonally_dominant(2048), 16, False, 16, 16),
        (lambda: gallery.diagonally_dominant(4096), 3, False, 4, 4),
        (lambda: gallery.elasticity3d(16), 16, False, 16, 16),
    ],
    ids=["small", "dense", "three", "elasticity"],
)
def test_the_route_follows_the_sizes(monkeypatch, make, count, blocks, width, on_the_cpu):
    plans = plans_in_place_of_engines(monkeypatch)
    itersolve.Solver(make(), method="cg", M="jacobi", device="cpu")
    assert batch_prices.blocks_win(*plans[0], H100, count, share_a_matrix=True) == blocks
    assert batch_prices.group_width(*plans[0], H100, count) == width
    assert batch_prices.group_width(*plans[0], None, count) == on_the_cpu


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [("cg", "amg", "float32", "sparse"), ("gmres", "lu", "complex128", "sparse"), ("cg", None, "float32", "dense")],
    ids=str,
)
def test_the_kernels_compile(cubin, monkeypatch, case):
    plan, bindings = plan_of(monkeypatch, *case)
    for stage in [*plan.sections["step"], next(stage for stage in plan.sections["check"] if stage.products)]:
        writer = GroupWriter(plan, stage, shape_of(stage, lanes_of(stage, bindings, H100, 16), H100), 16)
        for source in (writer.kernel_source(), *(dense.kernel_source for dense in writer.dense_products)):
            assert cubin(kernel_code(source, (9, 0))).startswith(b"\x7fELF")
