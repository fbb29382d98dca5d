"""Implicit time steps in one launch, against the Python loop round `Solver.solve`: python benchmarks/embedded.py"""

import math
import resource
import signal
import statistics
import sys
import threading
import time
import warnings
from functools import partial
from pathlib import Path

import cupy
import numpy as np
from numba import cuda

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import itersolve
from gpu_tools import pool_bytes, print_machine
from markdown_tables import print_heading, print_row
from solvers import nonlinear_heat as heat
from timing import median_seconds, sample_seconds

STEPS, TIME_STEP = 1000, 1e-4


@cuda.jit
def remember(u, before):
    row = cuda.grid(1)
    if row < u.size:
        before[row] = u[row]


class Simulation:
    """The heat equation of solvers/nonlinear_heat.py, with one kernel and one solve in a step.

    Its conductivity is that of the step before, or else it is 1 and the matrix stays.
    """

    def __init__(self, side, M, is_linear):
        A = heat.linear_step(side, TIME_STEP)
        self.side, self.solver = side, itersolve.Solver(A, method="cg", M=M)
        start = heat.first_state(heat.hot_spot(side))
        arrays = A.indptr, A.indices, A.data, start["progress"], *[start["u"]] * 3
        starts, columns, self.values, progress, self.start, self.u, self.before = map(cuda.to_device, arrays)
        self.shape = math.ceil(side**2 / heat.BLOCK), heat.BLOCK
        self.kernel = heat.assemble
        self.args = starts, columns, TIME_STEP * (side + 1) ** 2, progress, self.u, self.before, self.values
        if is_linear:
            self.kernel, self.args, self.values = remember, (self.u, self.before), None

    def loop(self, mode):
        loop = itersolve.Loop(mode)
        loop.add(self.kernel, *self.shape, args=self.args)
        loop.solve(self.solver, self.before, out=self.u, x0=self.u, values=self.values)
        return loop

    def in_one_loop(self, loop):
        self.u.copy_to_device(self.start)
        if (outcome := loop.run(maxiter=STEPS)).iterations != STEPS:
            raise AssertionError("a solve failed")
        return outcome.solves[0].iterations

    def in_python(self):
        self.u.copy_to_device(self.start)
        kernel, iterations = self.kernel[self.shape], 0
        for _ in range(STEPS):
            kernel(*self.args)
            if self.values is not None:
                self.solver.update(values=self.values)
            iterations += self.solver.solve(self.before, x0=self.u, out=self.u).iterations
        return iterations

    def seconds_per_iteration(self, counts):
        """The difference between two solves that are cut short, which leaves out all that a solve costs once."""
        b, x = cuda.to_device(np.random.default_rng(0).random(self.side**2)), self.before

        def solve(count):
            if self.solver.solve(b, out=x, rtol=0, maxiter=count, warn=False).iterations != count:
                raise AssertionError("the solve ended early")

        short, long = (median_seconds(lambda count=count: solve(count), 21) for count in counts)
        return (long - short) / (counts[1] - counts[0])


def time_steps(side, M, modes, counts, repeats, is_linear=False):
    simulation, case = Simulation(side, M, is_linear), f"{side}², {M}, {'one matrix' if is_linear else 'new values'}"
    with simulation.solver:
        iterations, expected = simulation.in_python(), simulation.u.copy_to_host()
        in_python = statistics.median(sample_seconds(simulation.in_python, repeats))
        each = simulation.seconds_per_iteration(counts)

        def report(name, seconds, iterations):
            times = (f"{1e6 * part / STEPS:,.1f}" for part in (seconds, seconds - iterations * each))
            print_row(case, name, f"{iterations / STEPS:.1f}", *times, f"{in_python / seconds:.2f}")

        report(f"Python; an iteration takes {1e6 * each:.1f} µs", in_python, iterations)
        for mode in modes:
            with simulation.loop(mode) as loop:
                iterations = simulation.in_one_loop(loop)
                np.testing.assert_allclose(simulation.u.copy_to_host(), expected, rtol=0, atol=1e-6)
                seconds = statistics.median(sample_seconds(partial(simulation.in_one_loop, loop), repeats))
            report(mode, seconds, iterations)


def seconds_after_ctrl_c(loop, params):
    sent = []
    threading.Timer(0.5, lambda: (sent.append(time.perf_counter()), signal.raise_signal(signal.SIGINT))).start()
    try:
        loop.run(params, maxiter=10**15)
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]
    raise AssertionError("the loop ended by itself")


def interrupts():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    A, (b, x) = itersolve.gallery.poisson2d(128), cupy.ones((2, 128**2))
    for kind in ("persistent", "conditional"):
        solver = itersolve.Solver(A, method=itersolve.methods.Jacobi(1e-12), mode=kind, maxiter=10**15)
        with solver, itersolve.Loop() as loop:
            loop.solve(solver, b, out=x, rtol=itersolve.Param("rtol"))
            loop.run({"rtol": 2.0}, maxiter=1)
            among_short, in_long = (1e3 * seconds_after_ctrl_c(loop, {"rtol": rtol}) for rtol in (2.0, 1e-8))
        print_row(
            f"Ctrl-C, {kind} solves", f"{among_short:.0f} ms among short ones, {in_long:.0f} ms in an endless one"
        )


def replays():
    A, b, x = heat.linear_step(128, TIME_STEP), cupy.ones(128**2), cupy.zeros(128**2)
    values = cupy.asarray(A.data)
    with itersolve.Solver(A, method="cg", M="amg") as solver, cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        recorded = solver.record(b, out=x, values=values)
        graph = stream.end_capture()

        def memory_after(count):
            for _ in range(count):
                graph.launch()
                if not recorded.result().converged:
                    raise AssertionError("a replay failed")
            used = -cupy.cuda.runtime.memGetInfo()[0], pool_bytes()
            return *used, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        device, pool, host = -np.subtract(memory_after(100), memory_after(10_000))
    print_row("Growth over 10,000 replays", f"{device:,} device bytes, {pool:,} in the pool, {host:,} on the host")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*Grid size")
    print_machine()
    columns = "iterations a step", "µs a step", "µs above the iterations", "speed-up"
    print_heading(f"{STEPS:,} implicit steps", "case", "loop", *columns)
    time_steps(128, "jacobi", ("auto",), counts=(10, 50), repeats=3, is_linear=True)
    time_steps(128, "jacobi", ("auto", "plain", "captured", "tail"), counts=(10, 50), repeats=3)
    time_steps(1024, "amg", ("auto",), counts=(4, 12), repeats=1)
    print_heading("Ending and replaying", "case", "outcome")
    interrupts()
    replays()
