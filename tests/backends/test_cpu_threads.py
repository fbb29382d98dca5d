"""The CPU's threads change how long a solve takes, and nothing else."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import itersolve
from itersolve import gallery
from itersolve.backends.cpu import chunks, processors, rounds, writer
from itersolve.backends.cpu.thread_pool import thread_pool
from itersolve.compiler import plan_cache
from itersolve.support.recent import Recent
from tests.devices import slow_but_for

SIDE = 150
POISSON = gallery.poisson2d(SIDE)
B = np.random.default_rng(0).standard_normal(SIDE**2)
SHUFFLE = np.argsort(B)


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "4")


def threads_by_rows(solver):
    stages = re.findall(r"^step \d+: ([\d,]+) rows.*; (one|\d+) thread", solver.explain(), re.MULTILINE)
    return [(int(rows.replace(",", "")), 1 if threads == "one" else int(threads)) for rows, threads in stages]


def laplace(i, j, u):
    total = 4 * u[i, j] - (u[i - 1, j] if i else 0) - (u[i, j - 1] if j else 0)
    return total - (u[i + 1, j] if i + 1 < u.shape[0] else 0) - (u[i, j + 1] if j + 1 < u.shape[1] else 0)


CASES = {
    "cg": lambda: (POISSON, B, {"method": "cg"}),
    "csr": lambda: (POISSON[SHUFFLE][:, SHUFFLE], B, {"method": "cg"}),
    "multigrid": lambda: (POISSON, B, {"method": "cg", "M": "amg"}),
    "sweeps": lambda: (POISSON, B, {"method": "cg", "M": "ssor"}),
    "gmres": lambda: (POISSON * (1 + 0.1j), B, {"method": "gmres"}),
    "single precision": lambda: (POISSON.astype("f"), B.astype("f"), {"method": "bicgstab", "M": "jacobi"}),
    "dense": lambda: (gallery.poisson2d(25).toarray(), B[:625], {"method": "cg"}),
    "row function": lambda: (itersolve.Operator(laplace, (SIDE, SIDE)), B.reshape(SIDE, SIDE), {"method": "cg"}),
}


@pytest.mark.parametrize("case", slow_but_for(CASES, "cg", "csr", "row function"))
def test_the_bits_are_the_same_for_any_threads_mode_and_rounds(case, monkeypatch):
    A, b, options = CASES[case]()
    results = []
    for threads, mode in [(1, "persistent"), (2, "persistent"), (3, "plain"), (7, "persistent"), (2, "plain")]:
        monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
        if len(results) == 3:
            monkeypatch.setattr(rounds, "ROUND_BYTES", 200_000)
        solver = itersolve.Solver(A, device="cpu", mode=mode, maxiter=70, warn=False, history=True, **options)
        results.append(solver.solve(b))
        assert min(threads, 2) <= max(count for _, count in threads_by_rows(solver)) <= threads
    first = results[0]
    for result in results:
        assert result.x.tobytes() == first.x.tobytes()
        assert np.array_equal(result.history, first.history)
    residual = np.linalg.norm(b.ravel() - (POISSON if case == "row function" else A) @ first.x.ravel())
    assert residual < 0.1 * np.linalg.norm(b)
    assert first.residual == pytest.approx(residual, rel=1e-3)


@pytest.mark.parametrize("method", ["cg", "gmres"])
def test_many_chunks_take_the_steps_that_one_does(method, monkeypatch):
    def history():
        return itersolve.solve(POISSON, B, method=method, device="cpu", maxiter=50, warn=False, history=True).history

    chunked = history()
    monkeypatch.setattr(chunks, "MOST_CHUNKS", 1)
    np.testing.assert_allclose(chunked, history(), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kinds", [1, 3, None], ids=["constant", "table", "diagonals"])
@pytest.mark.parametrize(("n", "reach"), [(64, 1), (333, 2), (2500, 11)])
def test_tiles_of_diagonals_give_the_bits_of_single_rows(n, reach, kinds, dtype, monkeypatch):
    """Jacobi's iterates depend on no sum but the first norm, and the signs in this `b` make that exact."""
    rng = np.random.default_rng(n)
    offsets = np.r_[0, rng.choice(np.arange(1, n), 2 * reach, replace=False)]
    values = rng.random((kinds or n, len(offsets))) + 4 * reach * (offsets == 0)
    rows, columns = np.arange(n).repeat(len(offsets)), (np.arange(n)[:, None] + offsets) % n
    A = sparse.csr_array((values[rng.integers(len(values), size=n) if kinds else ...].ravel(), (rows, columns.ravel())))
    b = rng.choice([-1, 1], n).astype(dtype)

    def solve():
        solver = itersolve.Solver(A.astype(dtype), method="jacobi", device="cpu", maxiter=5, warn=False)
        return solver.solve(b), "multiply_diagonals" in solver.explain()

    tiled, has_tiles = solve()
    monkeypatch.setattr(writer.CpuWriter, "_product", writer.StageWriter._product)
    monkeypatch.setattr(plan_cache, "plans", Recent(1))  # a plan keeps its source, and no other test may get this one
    single, still_has_tiles = solve()
    assert (has_tiles, still_has_tiles) == (True, False)
    assert tiled.x.tobytes() == single.x.tobytes()
    assert tiled.residual == pytest.approx(single.residual, rel=1e-14, abs=0)


def test_each_level_goes_by_its_own_size():
    stages = threads_by_rows(itersolve.Solver(POISSON, method="cg", M="amg", device="cpu"))
    assert {threads for rows, threads in stages if rows == SIDE**2} == {4}
    assert min(stages)[1] == 1
    assert threads_by_rows(itersolve.Solver(gallery.poisson2d(32), method="cg", device="cpu")) == [(1024, 1)] * 2


@pytest.mark.parametrize(
    ("numba", "openmp", "expected"),
    [("3", "5", 3), ("", "5", 5), ("many", "6,2", 6), ("0", "-1", 12), ("", "", 12), ("9999", "", 64)],
)
def test_the_environment_sets_the_limit(numba, openmp, expected, monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_NUM_THREADS", numba)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr("itersolve.support.processors._MEMBERSHIPS", tmp_path / "absent")
    assert processors.thread_limit() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 2),
        ("0::/not/visible", {"cpu.max": "50000 100000"}, 1),
        ("1:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 12),
        ("nonsense", {}, 12),
    ],
)
def test_a_quota_lowers_the_limit(membership, files, expected, monkeypatch, tmp_path):
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
    monkeypatch.setattr("itersolve.support.processors._MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr("itersolve.support.processors._CGROUPS", tmp_path)
    assert processors.thread_limit() == expected


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs each thread's clock")
def test_workers_work_during_a_solve_and_sleep_after_it():
    def seconds():
        workers = [thread for thread in threading.enumerate() if thread.name == "itersolve worker"]
        return sum(time.clock_gettime(time.pthread_getcpuclockid(worker.ident)) for worker in workers)

    solver = itersolve.Solver(POISSON, method="cg", device="cpu")
    for _ in range(2):
        before = seconds()
        solver.solve(B)
        time.sleep(0.2)
        after = seconds()
        time.sleep(0.2)
        assert after > before
        assert seconds() - after < 1e-3


def test_solvers_in_several_threads_share_the_workers_while_those_come_and_go():
    solvers = [itersolve.Solver(POISSON, method="cg", device="cpu", mode=mode) for mode in ["plain", "persistent"] * 2]
    expected = solvers[0].solve(B).x
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(solver.solve, B) for solver in solvers * 2]
        while not futures[-1].done():
            thread_pool().dismiss()
            time.sleep(0.02)
    assert all(np.array_equal(future.result().x, expected) for future in futures)


@pytest.mark.parametrize("how", ["cancel", "Ctrl-C"])
def test_a_solve_stops_soon_and_the_next_is_right(how):
    solver = itersolve.Solver(POISSON, method="jacobi", device="cpu", warn=False)
    expected = solver.solve(B, maxiter=20).x
    if how == "cancel":
        handle = solver.submit(B, rtol=0, maxiter=10**9)
        time.sleep(0.1)
        asked = time.perf_counter()
        assert handle.cancel()
    else:
        asked = time.perf_counter() + 0.1
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            solver.solve(B, rtol=0, maxiter=10**9)
    assert time.perf_counter() - asked < 0.5  # 25 ms on an idle machine
    assert np.array_equal(solver.solve(B, maxiter=20).x, expected)


START = """
import os, sys, threading, time, numpy as np, itersolve
A, b = itersolve.gallery.poisson2d(150), np.ones(150**2)
solver = itersolve.Solver(A, method="cg", device="cpu")
x = solver.solve(b).x
def endless(): return itersolve.Solver(A, method="jacobi", device="cpu", rtol=0, maxiter=10**9, warn=False)
"""
FORK = """
if (child := os.fork()) == 0:
    sys.exit(not (np.array_equal(solver.solve(b).x, x) and threading.active_count() == 4))
assert os.waitpid(child, 0)[1] == 0 and np.array_equal(solver.solve(b).x, x)
"""
BACKGROUND = "threading.Thread(target=endless().solve, args=(b,), daemon=True).start(); time.sleep(0.1)"
ENDINGS = {
    "fork": FORK,
    "fork during a solve": BACKGROUND + FORK,
    "exit with work submitted": "handle = endless().submit(b); time.sleep(0.1)",
    "exit during a solve": BACKGROUND,
    "solve at exit": "import atexit; atexit.register(solver.solve, b)",
}


def run(program):
    command = [sys.executable, "-W", "ignore:This process", "-c", START + program]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_process_ends_cleanly(ending):
    if "fork" in ending and not hasattr(os, "fork"):
        pytest.skip("needs fork")
    run(ENDINGS[ending])


def test_a_warm_start_with_threads_does_not_import_numba():
    run("")
    run("assert threading.active_count() == 4 and 'numba' not in sys.modules")
