"""Every mode runs the same kernels in the same order."""

import _thread
import math
import threading
import time

import numpy as np
import pytest

import itersolve
from itersolve import gallery
from itersolve.gpu import graphs
from itersolve.methods import GMRES
from itersolve.preconditioners import AMG
from itersolve.support import cache
from tests.judge import attempt, line, random_vector, solved

GRAPH_MODES = ("explicit", "captured", "conditional", "tail")


def fingerprint(result):
    return result.status, result.iterations, result.residual, result.x.tobytes(), result.history.tobytes()


@pytest.mark.parametrize(
    ("method", "M"),
    [
        *((m, "jacobi") for m in ("jacobi", "cg", "bicgstab")),
        ("minres", "ssor"),
        ("cg", AMG(max_coarse=5)),
        (GMRES(2), None),
    ],
)
def test_modes_and_unrolls_agree_bit_for_bit(card, method, M):
    A = gallery.poisson2d(100) + 0.05 * line(10_000) if card else line(14, 9.0)
    options = {"method": method, "M": M, "maxiter": 300, "history": True, "device": "cuda"}
    b = random_vector(A.shape[0])
    expected = fingerprint(attempt(A, b, mode="plain", rtol=1e-8 if card else 1e-4, **options))
    for mode in GRAPH_MODES:
        for unroll in (1, 7, 64) if card else (1, 7):
            result = attempt(A, b, mode=mode, unroll=unroll, rtol=1e-8 if card else 1e-4, **options)
            assert fingerprint(result) == expected, (mode, unroll)
            launches = 1 if mode in ("conditional", "tail") else math.ceil(result.iterations / unroll)
            assert result.mode == mode
            assert result.launches == launches or result.method == "gmres"  # whose restarts end a trip early


@pytest.mark.slow
def test_modes_agree_across_restarts(card):
    A, b = line(200 if card else 5, 4.0).astype(np.float32), random_vector(200 if card else 5, np.float32)
    options = {"method": "cg", "rtol": 1e-12, "history": True, "device": "cuda", "unroll": 3}
    results = [attempt(A, b, mode=mode, **options) for mode in ("plain", *GRAPH_MODES)]
    assert results[0].status is itersolve.Status.STAGNATED
    assert len(set(map(fingerprint, results))) == 1


def test_plain_launches_each_kernel(card):
    result = solved(line(10, 9.0), np.ones(10), method="cg", mode="plain", device="cuda")
    assert result.launches == 2 * result.iterations + 4  # and check, start, finish, check


@pytest.mark.parametrize("method", ["jacobi", "cg", "bicgstab"])
def test_the_cpu_modes_agree_bit_for_bit(method):
    A, b = gallery.poisson2d(9), random_vector(81)
    plain, persistent = (
        solved(A, b, method=method, mode=m, history=True, device="cpu") for m in ("plain", "persistent")
    )
    assert fingerprint(plain) == fingerprint(persistent)
    assert plain.launches > plain.iterations
    assert persistent.launches == 1


def test_a_second_solve_compiles_nothing_builds_no_graph_and_leaves_the_first_x_alone(card, monkeypatch):
    A, b = line(10, 9.0), random_vector(10)
    with itersolve.Solver(A, method="cg", device="cuda", mode="captured", unroll=4) as solver:
        first = solver.solve(b)
        kept, compilations = first.x.copy(), cache.totals.compilations
        monkeypatch.delattr(graphs.DriverGraph, "__init__")
        monkeypatch.delattr(graphs.Executable, "__init__")
        other, again = solver.solve(2 * b, x0=b, rtol=1e-3, maxiter=50), solver.solve(b)
    assert cache.totals.compilations == compilations
    assert other.converged
    assert other.timings["setup"] == other.timings["compile"] == 0 < first.timings["setup"]
    np.testing.assert_array_equal(first.x, kept)
    np.testing.assert_array_equal(again.x, kept)


def test_ctrl_c_ends_a_solve_and_leaves_the_solver_usable(where):
    A, b = line(20_000), np.ones(20_000)
    for mode, available in itersolve.capabilities(where).modes.items():
        if available:
            with itersolve.Solver(A, method="jacobi", mode=mode, warn=False, device=where) as solver:
                expected = solver.solve(b, maxiter=10).x
                threading.Timer(0.1, _thread.interrupt_main).start()
                started = time.perf_counter()
                with pytest.raises(KeyboardInterrupt):
                    solver.solve(b, maxiter=10**7)
                assert time.perf_counter() - started < 10
                np.testing.assert_array_equal(solver.solve(b, maxiter=10).x, expected)


def test_compare_times_each_mode(where):
    comparison = itersolve.compare(gallery.poisson2d(20), np.ones(400), method="cg", repeats=1, device=where)
    assert [row.mode for row in comparison.rows] == [m for m, can in itersolve.capabilities(where).modes.items() if can]
    assert comparison.agree
    assert ("agree bit for bit" if where == "cpu" else "persistent on the verdict, the others bit") in str(comparison)
    for row in comparison.rows:
        assert row.speedup == comparison.rows[0].seconds / row.seconds
        assert row.microseconds_per_iteration == pytest.approx(1e6 * row.seconds / row.result.iterations)
        assert f"\n{row.mode} " in str(comparison)
    assert len(comparison.plot().patches) == len(comparison.rows)


def test_compare_notices_a_mode_that_is_one_bit_off(monkeypatch):
    solve = itersolve.Solver.solve

    def faulty(self, *args, **options):
        result = solve(self, *args, **options)
        if result.mode == "persistent":
            result.x[3] = np.nextafter(result.x[3], 0)
        return result

    monkeypatch.setattr(itersolve.Solver, "solve", faulty)
    comparison = itersolve.compare(line(9), np.ones(9), repeats=1, device="cpu")
    assert not comparison.agree
    assert "DISAGREE: persistent against plain" in str(comparison)


def test_a_failed_set_up_gives_its_memory_back(simulated):
    simulated.capacity = 5_000
    with pytest.raises(MemoryError, match=r"cuda:0 has [\d,]+ bytes free, and [\d,]+ more are needed"):
        itersolve.Solver(line(200), device="cuda")
    assert not simulated.allocations


def test_a_small_one_off_system_on_the_host_stays_there(card, to_device, monkeypatch):
    A, b = line(6, 30.0), np.ones(6)

    def device(b=b, **options):
        return itersolve.solve(A, b, method="jacobi", rtol=0.1, **options).device

    assert device() == "cpu"
    assert {device(to_device(b)), device(mode="plain"), device(unroll=2), device(device="cuda")} == {"cuda:0"}
    with itersolve.Solver(A, method="jacobi", rtol=0.1) as solver:
        assert solver.solve(b).device == "cuda:0"
    monkeypatch.setattr("itersolve.solving.target.ONE_OFF_CPU_WORK", 10)
    assert device() == "cuda:0"
