"""Times solves across ranks, and prints Markdown tables.

mpiexec -n 2 python benchmarks/ranks.py cpu   # against one rank and, if petsc4py is installed, PETSc with hypre
mpiexec -n 1 python benchmarks/ranks.py gpu   # what the distributed path costs beside the serial one
"""

import argparse
import os
from functools import partial
from importlib.util import find_spec

import numpy as np
from mpi4py import MPI

import itersolve
from itersolve import gallery
from itersolve.mpi import DistributedMatrix
from markdown_tables import print_heading, print_row
from sections.bench import check_solution, milliseconds
from sections.families import right_hand_side
from sections.multigrid_on_cpu import solve_with_hypre
from slabs import array_library, poisson_rows, sleep_until_all_are_here, timed

WORLD, SELF = MPI.COMM_WORLD, MPI.COMM_SELF
MILLION_ROWS = {"poisson2d": 1024, "triangles2d": 1024, "poisson3d": 100, "reservoir3d": 100}
LARGE_GRIDS = [(4096, 4096), (256, 256, 256)]
TINY_SIDE, JACOBI_ITERATIONS = 12, 300
SETTINGS = {
    f"Jacobi, up to {JACOBI_ITERATIONS} iterations": {"M": "jacobi", "maxiter": JACOBI_ITERATIONS, "warn": False},
    "multigrid": {"M": "amg"},
}


def on_cpus(tiny, repeats):
    os.environ["NUMBA_NUM_THREADS"] = "1"
    if WORLD.rank == 0:
        columns = ["serial", "1 rank", f"{WORLD.size} ranks", "speed-up", "uncoupled", "iterations", "PETSc with hypre"]
        print_heading("## The whole call with CG and one thread a rank, ms", "problem", "M", *columns)
    for name, side in MILLION_ROWS.items():
        whole = getattr(gallery, name)(TINY_SIDE if tiny else side)
        b = right_hand_side(whole.shape[0])
        for label, options in SETTINGS.items():
            cells = _one_rank_and_all(whole, b, options | {"method": "cg", "device": "cpu"}, repeats)
            if WORLD.rank == 0:
                print_row(name, label, *cells)


def _one_rank_and_all(whole, b, options, repeats):
    """They take turns, so that a change in the machine's speed falls on all alike.

    Uncoupled, each rank solves with its diagonal block alone, all at once. That speed-up is what the machine allows.
    """
    A = DistributedMatrix.scatter(whole)
    rows, own = whole[A.local_rows.start : A.local_rows.stop], A.scatter_vector(b)
    block = rows[:, A.local_rows.start : A.local_rows.stop]
    calls = {
        "serial": (SELF, lambda: itersolve.solve(whole, b, **options)),
        "one": (SELF, lambda: itersolve.solve(DistributedMatrix(whole, SELF), b, **options)),
        "all": (WORLD, lambda: itersolve.solve(DistributedMatrix(rows), own, **options)),
        "uncoupled": (WORLD, lambda: itersolve.solve(DistributedMatrix(block, SELF), own, **options)),
    }
    if options["M"] == "amg" and find_spec("petsc4py"):
        calls["hypre"] = WORLD, partial(solve_with_hypre, rows, own, is_symmetric=True, comm=WORLD)
    seconds, results = {name: [] for name in calls}, {}
    for _ in range(repeats):
        for name, (comm, call) in calls.items():
            if comm is WORLD or WORLD.rank == 0:
                taken, results[name] = timed(call, comm, 1, is_warm=name in results)
                seconds[name].append(taken)
            sleep_until_all_are_here()
    if results["all"].converged or options["M"] == "amg":
        check_solution(whole, b, A.gather_vector(results["all"].x))
    if "hypre" in results:
        check_solution(whole, b, A.gather_vector(results["hypre"]))
    if WORLD.rank:
        return []
    if options["M"] == "jacobi":
        np.testing.assert_allclose(results["all"].residual, results["serial"].residual, rtol=0.3)
    serial, one, every, uncoupled, *hypre = (np.median(each) for each in seconds.values())
    iterations = ", ".join(str(results[name].iterations) for name in ("serial", "one", "all"))
    peer = milliseconds(hypre[0]) if hypre else "needs petsc4py" * (options["M"] == "amg")
    return [*map(milliseconds, (serial, one, every)), f"{one / every:.2f}", f"{one / uncoupled:.2f}", iterations, peer]


def on_one_gpu(tiny, repeats):
    xp = array_library()
    columns = ["serial: µs an iteration", "1 rank", "ratio", "serial: whole call, ms", "1 rank", "iterations"]
    print_heading('## CG on Poisson\'s equation with `mode="captured"`', "grid", "M", *columns)
    for shape in [(TINY_SIDE,) * 2] if tiny else LARGE_GRIDS:
        rows = poisson_rows(xp, shape, 0, int(np.prod(shape)))
        b = xp.asarray(right_hand_side(rows.shape[0]))
        for label, options in SETTINGS.items():
            options = options | {"method": "cg", "mode": "plain" if xp is np else "captured"}
            figures = [_warm_and_whole(A, rows, b, options, repeats) for A in (rows, DistributedMatrix(rows, SELF))]
            (serial, one), wholes, iterations = zip(*figures, strict=True)
            cells = [f"{1e6 * serial:,.0f}", f"{1e6 * one:,.0f}", f"{one / serial:.3f}", *map(milliseconds, wholes)]
            print_row(" × ".join(map(str, shape)), label, *cells, ", ".join(map(str, iterations)))


def _warm_and_whole(A, rows, b, options, repeats):
    with itersolve.Solver(A, **options) as solver:
        warm, result = timed(lambda: solver.solve(b), SELF, repeats)
    np.testing.assert_allclose(float((abs(b - rows @ result.x) ** 2).sum()) ** 0.5, result.residual, rtol=0.01)
    whole, _ = timed(lambda: itersolve.solve(A, b, **options), SELF, repeats)
    return warm / result.iterations, whole, result.iterations


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("--tiny", action="store_true", help="small problems, to check that everything runs")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    (on_cpus if given.device == "cpu" else on_one_gpu)(given.tiny, given.repeats)
