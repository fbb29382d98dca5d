"""Solvers in several threads, one solver from several, and forks and exits while they work."""

import gc
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import numpy as np
import pytest

import itersolve
from itersolve.gpu.capture import Capture
from itersolve.gpu.device import get_device
from itersolve.gpu.stream import Stream
from itersolve.support import cache
from tests.judge import check, line, random_vector, solved

CG = {"method": "cg", "M": "jacobi"}


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def at_once(*functions):
    barrier = threading.Barrier(len(functions))

    def call(function):
        barrier.wait()
        return function()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(call, functions))


def test_solvers_are_made_and_run_in_several_threads(where):
    modes = [mode for mode, available in itersolve.capabilities(where).modes.items() if available]

    def work(mode):
        return [solved(line(n, 3.0), random_vector(n), device=where, mode=mode, **CG) for n in range(20, 30)]

    for results in at_once(*(lambda mode=mode: work(mode) for mode in modes * 2)):
        assert min(min(result.timings.values()) for result in results) >= 0


def test_threads_that_open_a_gpu_together_share_it(simulated):
    def slowly(index):
        time.sleep(0.01)
        return 0, index

    simulated.cuDeviceGet = simulated.cuDevicePrimaryCtxRetain = slowly
    assert len(set(at_once(*[lambda: get_device(0).context] * 4))) == 1


def test_threads_that_need_the_same_code_compile_it_once(monkeypatch, tmp_path):
    monkeypatch.setenv("ITERSOLVE_CACHE", str(tmp_path))
    before, own_seconds = cache.totals.compilations, cache.this_thread.seconds
    assert at_once(*[lambda: cache.compiled("key", lambda: time.sleep(0.02) or b"code")] * 4) == [b"code"] * 4
    assert (cache.totals.compilations, cache.this_thread.seconds) == (before + 1, own_seconds)


def test_one_solver_runs_one_call_at_a_time(where):
    matrices, b = (line(40, 3.0), line(40, 5.0)), random_vector(40)
    with itersolve.Solver(matrices[0], device=where, **CG) as solver:
        allowed = {solver.solve(b).x.tobytes()}
        solver.update(matrices[1])
        allowed.add(solver.solve(b).x.tobytes())
        found = at_once(
            lambda: [solver.solve(b).x for _ in range(100)],
            lambda: [solver.solve(2 * b).x / 2 for _ in range(100)],
            lambda: [solver.submit(-b).result().x * -1 for _ in range(50)],
            lambda: [solver.update(matrices[k % 2]) for k in range(10)],
            lambda: [solver.update(values=matrices[k % 2].data) for k in range(50)],
        )
    assert {x.tobytes() for solutions in found[:3] for x in solutions} <= allowed


def test_close_may_race_with_solves_and_with_itself(where):
    A, b = line(40, 3.0), random_vector(40)

    def solve_until_closed(solver):
        with pytest.raises((ValueError, CancelledError), match=r"is closed|was cancelled"):
            while True:
                check(solver.solve(b), A, b)

    def close_soon(solver, delay):
        time.sleep(delay)
        solver.close()

    for delay in np.linspace(0, 0.01, 10):
        solver = itersolve.Solver(A, device=where, **CG)
        at_once(*[lambda s=solver: solve_until_closed(s), lambda s=solver, d=delay: close_soon(s, d)] * 2)


@pytest.mark.parametrize("submitted", [False, True])
def test_a_call_from_within_a_solve_is_refused_instead_of_waiting_for_itself(submitted):
    def matvec(x, out):
        solver.solve(x)

    solver = itersolve.Solver(itersolve.Operator.from_matvec(matvec, 4), method="cg", device="cpu")
    with pytest.raises(ValueError, match="in the middle of the call that this one came from"):
        solver.submit(np.ones(4)).result(30) if submitted else solver.solve(np.ones(4))


def test_garbage_waits_for_the_last_capture_to_end(card):
    gpu = get_device(0)
    cycle = [itersolve.Solver(line(4), device="cuda", mode="explicit", **CG)]
    cycle.append(cycle)
    with gpu.context, Stream(gpu) as one, Stream(gpu) as other:
        first = Capture(gpu, one.handle).__enter__()
        with Capture(gpu, other.handle):
            first.__exit__(None)
            assert not gc.isenabled()
            del cycle
            gc.collect()
    assert gc.isenabled()
    assert not gpu.context._put_off


def test_an_exception_during_a_solvers_capture(card, monkeypatch):
    def fail(*args):
        raise KeyError

    A, b, options = line(4, 30.0), np.ones(4), {"device": "cuda", "mode": "captured", "unroll": 2, **CG}
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr("itersolve.gpu.launch.Launch.enqueue", fail)
        itersolve.Solver(A, **options)
    assert gc.isenabled()
    solved(A, b, **options)


START = """
import faulthandler, os, signal, sys, threading, time, numpy as np, itersolve
from concurrent.futures import CancelledError
faulthandler.enable()
A, b = itersolve.gallery.poisson2d(7), np.ones(49)
options = dict(method="jacobi", warn=False)
"""
FORKS = """
def in_child(function):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        function()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0, function

def refused(call, error):
    try:
        call()
    except error:
        return
    sys.exit(1)

def background(function, *args, **keywords):
    threading.Thread(target=function, args=args, kwargs=keywords, daemon=True).start()
    time.sleep(0.1)

solver = itersolve.Solver(A, device="cpu", **options)
x = solver.solve(b).x
def solve(): assert np.array_equal(solver.solve(b).x, x)
def set_up_and_solve(): assert itersolve.solve(A, b, device="cpu", **options).converged

def slow_compilation():
    with itersolve.support.interrupts.compiler_lock:
        time.sleep(0.3)
background(slow_compilation)
in_child(set_up_and_solve)

go_on = threading.Event()
class Slow:
    def __init__(self, array): self.array = array
    def __array__(self, *args, **keywords): return go_on.wait() and self.array
background(solver.solve, Slow(b))
in_child(solve)
go_on.set(); solve(); go_on.clear()

def endless(x, out): time.sleep(0.01); out[:] = A @ x
slow = itersolve.Solver(itersolve.Operator.from_matvec(endless, 49, diagonal=400.0), device="cpu", **options)
handle = slow.submit(b, maxiter=10**9)
in_child(lambda: (refused(handle.result, CancelledError), slow.solve(b, maxiter=1)))
assert not handle.done()

background(solver.update, values=Slow(A.data))
in_child(lambda: refused(solve, ValueError))
go_on.set(); solve()
"""
QUEUED = """
from scipy.sparse import diags_array
A, b = diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(20_000, 20_000), format="csr"), np.ones(20_000)
modes = [mode for mode, available in itersolve.capabilities("cuda").modes.items() if available]
solvers = [itersolve.Solver(A, device="cuda", mode=mode, maxiter=10**12, **options) for mode in modes]
for solver in solvers:
    solver.solve(b, maxiter=2)
handles = [solver.submit(b) for solver in solvers]
"""


def run(program):
    command = [sys.executable, "-W", "ignore:This process", "-c", START + program]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_other_threads_compile_solve_and_update():
    run(FORKS)


@pytest.mark.gpu
def test_exit_with_work_queued_in_every_mode():
    run(QUEUED)


def test_a_call_from_within_a_submitted_solve_is_refused_while_another_thread_waits():
    def matvec(x, out):
        time.sleep(0.2)  # by now close() holds the lock
        solver.explain()

    solver = itersolve.Solver(itersolve.Operator.from_matvec(matvec, 4), method="cg", device="cpu")
    handle = solver.submit(np.ones(4))
    time.sleep(0.05)
    (closing := threading.Thread(target=solver.close, daemon=True)).start()
    closing.join(10)
    assert not closing.is_alive()
    assert handle.done()
