"""Many right-hand sides in a group: one pass over the matrix for all, and a verdict for each."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import Status, gallery
from itersolve.backends.cuda.group.writer import GroupWriter
from itersolve.backends.cuda.shape import lanes_of, shape_of
from itersolve.gpu.kernels import kernel_code
from itersolve.methods import GMRES
from itersolve.solving import batch_prices
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.target import Target
from tests.backends.test_cubins import H100, plan_of
from tests.devices import never_compiled, slow_but_for
from tests.judge import line, random_vector
from tests.methods.test_conformance import SAMPLE, preconditioner, system
from tests.plans import plans_in_place_of_engines
from tests.solving.test_solve_many import check_each, right_hand_sides
from tests.sparse.test_storage import arrow


@pytest.fixture
def in_groups_of(monkeypatch):
    """Sends every batch that way, and fails if a system is solved alone."""

    def choose(width):
        monkeypatch.setattr(batch_prices, "blocks_win", lambda *args: False)
        monkeypatch.setattr(batch_prices, "group_width", lambda *args: width)

    return choose


def in_a_group(solver, B, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(CompiledSolve, "start")
        return solver.solve_many(B, **options)


def as_each_alone(A, B, result, rtol, **options):
    check_each(result, [A] * len(B), B, rtol)
    for k, b in enumerate(B):
        alone = itersolve.solve(A, b, rtol=rtol, **options)
        assert result.status[k] is alone.status
        if options["device"] == "cpu":
            assert result.iterations[k] == alone.iterations
            np.testing.assert_array_equal(result.x[k], alone.x)
        else:
            assert result.iterations[k] == pytest.approx(alone.iterations, abs=2, rel=0.2)


@never_compiled
@pytest.mark.parametrize(("method", "M", "dtype", "storage"), SAMPLE)
def test_the_conformance_table(where, in_groups_of, method, M, dtype, storage):
    if storage not in ("sparse", "dense") or M == "operator":
        pytest.skip("only stored matrices are shared")
    in_groups_of(2 if where == "cpu" else 16)
    A, _ = system(method, dtype, storage, side=3 if where == "cpu" else 12)
    B = right_hand_sides(3 if where == "cpu" else 19, A.shape[0], dtype).astype(dtype)
    options = {"method": method, "M": preconditioner(M, A), "device": where}
    with itersolve.Solver(A, rtol=1e-4, **options) as solver:
        result = in_a_group(solver, B)
    assert result.converged.all()
    as_each_alone(A, B[:3], result, 1e-4, **options)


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
    A, B = make(n), right_hand_sides(count, n)
    guesses = np.zeros_like(B)
    guesses[1] = 0.9 * B[1] / A.diagonal()  # so that it ends a step before the others
    for width in (2, 16) if wide_warp else (4,):
        in_groups_of(width)
        with itersolve.Solver(A, method=method, M=M, rtol=rtol, device="cuda", mode="plain") as solver:
            result = in_a_group(solver, B, x0=guesses)
            backwards = in_a_group(solver, to_device(B[::-1]), x0=guesses[::-1])
        assert result.converged.all()
        check_each(result, [A] * count, B, rtol)
        np.testing.assert_array_equal(backwards.x.copy_to_host()[::-1], result.x)
