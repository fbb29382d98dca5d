"""Loop against the same loop written with Numba launches, and the effect of unroll: python benchmarks/loop.py"""

import itertools
import warnings

import numpy as np
from numba import cuda

from gpu_tools import gpu_modes, print_machine
from itersolve import Loop, Param
from markdown_tables import print_heading, print_row
from timing import median_seconds

N, BLOCK = 16_384, 256
GRID = N // BLOCK
COUNTS = (3, 10, 30, 100, 2000)


@cuda.jit
def smooth(x, x_new):
    i = cuda.grid(1)
    if 0 < i < x.size - 1:
        x_new[i] = 0.5 * (x[i - 1] + x[i + 1])


@cuda.jit
def relax(x, x_new):
    i = cuda.grid(1)
    if i < x.size:
        x[i] = 0.5 * (x[i] + x_new[i])


@cuda.jit
def check(count, last, stop):
    count[0] += 1
    if count[0] == last:
        count[0], stop[0] = 0, 1


def arrays():
    return cuda.to_device(np.random.default_rng(0).random(N)), cuda.to_device(np.zeros(N))


def by_hand(x, x_new, count, stop, last):
    stop.copy_to_device(np.zeros(1, np.int32))
    while True:
        smooth[GRID, BLOCK](x, x_new)
        relax[GRID, BLOCK](x, x_new)
        check[1, 1](count, last, stop)
        if stop.copy_to_host()[0]:
            return


def make_loop(x, x_new, count, **options):
    loop = Loop(**options)
    loop.add(smooth, GRID, BLOCK, args=(x, x_new))
    loop.add(relax, GRID, BLOCK, args=(x, x_new))
    loop.add(check, 1, 1, args=(count, Param("last"), loop.stop))
    return loop


def print_times(label, run, repeats):
    seconds = [median_seconds(lambda last=last: run(last), repeats) for last in COUNTS]
    print_row(*label, *(f"{1e6 * s:,.0f}" for s in seconds), f"{1e6 * seconds[-1] / COUNTS[-1]:.2f}")


def main():
    warnings.filterwarnings("ignore", "Grid size")
    print_machine()
    count, stop = cuda.to_device(np.zeros(1, np.int64)), cuda.to_device(np.zeros(1, np.int32))
    title = "Three small kernels: µs for a whole warm run of so many iterations"
    print_heading(title, "mode", "unroll", *COUNTS, "µs per iteration")
    expected, x_new = arrays()
    by_hand(expected, x_new, count, stop, 33)
    timed = arrays()
    print_times(("Numba launches", ""), lambda last: by_hand(*timed, count, stop, last), repeats=3)
    graph_modes = [mode for mode in gpu_modes() if mode not in ("plain", "persistent")]
    for mode, unroll in [("plain", "auto"), *itertools.product(graph_modes, ("auto", 1, 8, 64))]:
        x, x_new = arrays()
        with make_loop(x, x_new, count, mode=mode, unroll=unroll) as loop:
            if loop.run({"last": 33}).iterations != 33 or (x.copy_to_host() != expected.copy_to_host()).any():
                raise AssertionError(f"{mode} differs from the loop written by hand")
            print_times((mode, "" if mode == "plain" else unroll), lambda last: loop.run({"last": last}), repeats=11)

    fresh = itertools.cycle([arrays() for _ in range(9)])  # more than a loop keeps graphs for
    with make_loop(Param("x"), Param("x_new"), count) as loop:
        seconds = median_seconds(lambda: loop.run(dict(zip(("x", "x_new"), next(fresh), strict=True), last=3)))
        print(f"\nA run of 3 iterations on new arrays, which builds its graph: {1e6 * seconds:,.0f} µs")


if __name__ == "__main__":
    main()
