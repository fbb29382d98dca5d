"""A few iterations of every kind of kernel, for compute-sanitizer. It imports neither CuPy nor PyTorch.

    python tests/sanitize.py --fill-cache [modes]
    compute-sanitizer --tool memcheck --report-api-errors no --error-exitcode 1 python tests/sanitize.py [modes]

and the same with `--tool racecheck`. The first line compiles the kernels in parallel processes. Nothing else may use
the card during the others: a WHILE node on a shared card fails under the sanitizer. The racecheck of CUDA 13.0
crashes on the case `embedded` in a graph mode, unless it leaves out the kernels that tell the graph whether to go on:
add `--kernel-name-exclude kns=set_condition --kernel-name-exclude kns=go_on_`.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import numpy as np
import scipy.sparse as sp

import itersolve
from itersolve.backends.cuda.persistent import grid
from itersolve.gpu import memory
from itersolve.gpu.device import get_device
from itersolve.gpu.memory import DeviceMemory
from itersolve.gpu.stream import Stream
from itersolve.methods import GMRES
from itersolve.solving import batch_prices
from tests.judge import check, line, random_vector

GRAPH_MODES = ("plain", "explicit", "captured", "conditional", "tail")
MODES = (*GRAPH_MODES, "block", "grid")  # the last two are persistent
ROWS, STEPS = 601, 3  # several blocks, of which the last is not full
ONE_BLOCK_WORK = {"block": np.inf, "grid": 0}


def scattered(n):
    order = np.random.default_rng(0).permutation(n)
    return sp.csr_array(line(n, 9.0)[order][:, order]).sorted_indices()


def arrow(n):
    spokes = sp.coo_array((np.full(n, 1 / n), (np.full(n, 5), np.arange(n))), (n, n))
    return sp.csr_array(line(n, 9.0) + spokes + spokes.T)


def crowded(n):
    """A tenth of the rows hold most of the entries."""
    corner = sp.block_diag([np.full((n // 10, n // 10), 1 / n), sp.coo_array((n - n // 10,) * 2)])
    return sp.csr_array(line(n, 9.0) + corner)


class OnDevice:
    """An array on the GPU, without the second that importing Numba takes."""

    def __init__(self, array):
        with get_device(0).context:
            self._memory = DeviceMemory.holding(stream := Stream(get_device(0)), array)
            stream.wait("copying an array")
        self.__cuda_array_interface__ = array.__array_interface__ | {"data": (self._memory.address, False)}


def new_solver(A, mode, method, M="jacobi"):
    if mode in ONE_BLOCK_WORK:  # a grid of about four blocks: each one that waits slows the sanitizer
        grid.ONE_BLOCK_WORK, grid.BUSY_THREADS = ONE_BLOCK_WORK[mode], ROWS // 4
    how = {"mode": "persistent"} if mode in ONE_BLOCK_WORK else {"mode": mode, "unroll": 2}
    return itersolve.Solver(A, method=method, M=M, device="cuda", maxiter=STEPS, warn=False, **how)


def check_steps(solver, A):
    """These matrices are so dominant that each step gains a factor of about ten."""
    b = random_vector(A.shape[0])
    assert check(solver.solve(b), A, b).residual < 0.02 * np.linalg.norm(b)


def solve(A, mode, method, *explained):
    with new_solver(A, mode, method) as solver:
        assert all(words in solver.explain() for words in explained)
        check_steps(solver, A)


def update(mode):
    for A in (scattered(ROWS), line(ROWS, 9.0)):
        with new_solver(A, mode, "cg") as solver:
            solver.update(values=OnDevice(2 * A.data))
            check_steps(solver, 2 * A)


def set_up(mode):
    """Entries out of order and repeated, then on part of the stored pattern, and then dense and on another one."""
    A, first = scattered(ROWS), scattered(ROWS).tocoo()
    twice = np.random.default_rng(0).permutation(2 * A.nnz) // 2
    given = sp.coo_array((first.data[twice] / 2, [axis[twice] for axis in first.coords]), A.shape)
    with new_solver(given, mode, "bicgstab", M="block_jacobi") as solver:
        check_steps(solver, A)
        for new in (sp.triu(A, format="csc"), line(ROWS, 9.0).toarray()):
            solver.update(new)
            check_steps(solver, new)
    with new_solver(line(ROWS, 9.0).todia(), mode, "auto", M="chebyshev") as solver:
        check_steps(solver, line(ROWS, 9.0))


def solve_many(mode):
    A, B = scattered(37), random_vector(3 * 37).reshape(3, 37)
    with new_solver(A, mode, "cg") as solver:
        result = solver.solve_many(B, values=np.outer([1, 2, 3], A.data))
    true = [np.linalg.norm(b - scale * (A @ x)) for scale, b, x in zip([1, 2, 3], B, result.x, strict=True)]
    np.testing.assert_allclose(result.residual, true, rtol=1e-6)
    assert max(true) < 0.02 * np.linalg.norm(B[0])


def groups(mode):
    """Five columns, so the group is not full."""
    B = random_vector(5 * ROWS).reshape(ROWS, 5)
    for A in (scattered(ROWS), line(ROWS, 9.0).toarray() + 1e-3):
        prices = {"blocks_win": lambda *_: False, "group_width": lambda *_: 8}
        with new_solver(A, mode, "cg") as solver, mock.patch.multiple(batch_prices, **prices):
            result = solver.solve(B)
        np.testing.assert_allclose(result.residual, np.linalg.norm(B - A @ result.x, axis=0), rtol=1e-6)
        assert result.residual.max() < 0.02 * np.linalg.norm(B[:, 0])


def loop(mode):
    from tests import user_kernels as kernels

    x, x_new, sums, log = np.arange(ROWS), np.zeros(ROWS, int), np.zeros(1, int), np.zeros(2, int)
    block = min(64, get_device(0).largest_block)
    with itersolve.Loop(mode, unroll=2) as stages:
        stages.fill(sums, 0)
        stages.add(kernels.advance, -(-ROWS // block), block, args=(x, x_new, stages.iteration))
        stages.add(kernels.total, -(-ROWS // block), block, args=(x_new, sums))
        stages.add(kernels.decide, 1, 1, args=(sums, log, STEPS, stages.stop))
        stages.swap(x, x_new)
        assert stages.run(maxiter=10).iterations == STEPS
    for found, expected in zip((x, x_new, log), kernels.python_loop(np.arange(ROWS), STEPS), strict=True):
        np.testing.assert_array_equal(found, expected)


def embedded(mode):
    """The graph modes hold a WHILE node, apart from `tail`, which can hold only a persistent kernel."""
    A, (b, x) = scattered(ROWS), random_vector(2 * ROWS).reshape(2, ROWS)
    kind, outer = ("grid", mode) if mode == "tail" else (mode, mode if mode in GRAPH_MODES else "plain")
    M = "amg" if mode in ("plain", "explicit") else "jacobi"
    with new_solver(A, kind, "cg", M) as solver, itersolve.Loop(outer, unroll=2) as stages:
        stages.solve(solver, b, out=x, values=2 * A.data, rtol=0.02)
        assert stages.run(maxiter=1).solves[0].status is itersolve.Status.CONVERGED
    assert np.linalg.norm(b - 2 * A @ x) < 0.02 * np.linalg.norm(b)


CASES = {
    "csr": lambda mode: solve(scattered(ROWS), mode, "cg", "in CSR"),
    "table": lambda mode: solve(line(ROWS, 9.0), mode, "cg", "table"),
    "long_rows": lambda mode: solve(arrow(ROWS), mode, "cg", "long row"),
    "gmres": lambda mode: solve(scattered(ROWS), mode, GMRES(2), "in CSR"),
    "pipelined_cg": lambda mode: solve(scattered(ROWS), mode, "pipelined_cg", "in CSR"),
    "uneven_rows": lambda mode: solve(crowded(ROWS), mode, "cg", "in CSR", "shared out by their entries"),
    "set_up": set_up,
    "update": update,
    "solve_many": solve_many,
    "groups": groups,
    "loop": loop,
    "embedded": embedded,
}


def applies(case, mode):
    """Set-up and a batch do not depend on the mode, only a grid shares rows out, and no Loop is persistent."""
    modes = {"solve_many": ["plain"], "set_up": ["plain"], "uneven_rows": ["grid"], "loop": GRAPH_MODES}
    modes["groups"] = ["plain"]
    return mode in modes.get(case, MODES)


def fill_cache(modes, cases):
    """The graph modes share their kernels. A Loop's are never kept on disk."""
    graphs = [mode for mode in modes if mode in GRAPH_MODES]
    groups = [[mode] for mode in modes if mode in ONE_BLOCK_WORK] + [graphs] * bool(graphs)
    jobs = [(case, group) for group in groups for case in cases if any(applies(case, mode) for mode in group)]
    commands = [[sys.executable, __file__, *group, "--cases", case] for case, group in jobs if case != "loop"]
    commands.sort(key=lambda command: command[-1] == "update")  # by then, most of its kernels are there
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return int(any(list(pool.map(lambda command: subprocess.call(command, stdout=subprocess.DEVNULL), commands))))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modes", nargs="*", help=f"of {', '.join(MODES)} and persistent, which is the last two")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--fill-cache", action="store_true")
    arguments = parser.parse_args()
    modes = [part for mode in arguments.modes or MODES for part in (ONE_BLOCK_WORK if mode == "persistent" else [mode])]
    if arguments.fill_cache:
        return fill_cache(modes, arguments.cases)
    grid.LIGHT_WORK = 0  # so that even a small system's rows are shared out by their entries
    memory.SEPARATE_ALLOCATIONS = True  # or a read past one vector's end would land in the next, unnoticed
    for mode in modes:
        started, cases = time.perf_counter(), [case for case in arguments.cases if applies(case, mode)]
        for case in cases:
            CASES[case](mode)
        print(f"{mode}: {', '.join(cases)} are right ({time.perf_counter() - started:.1f} s)", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
