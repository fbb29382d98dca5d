"""How each mode copes with a few rows that hold most of the entries."""

from functools import partial

import itersolve
from problems import with_long_rows
from sections.bench import SCALES, Row, Table, check_result, upload
from sections.families import right_hand_side

MODES = ("auto", "persistent", "conditional")
ROWS, LONG_SHARE, ITERATIONS = 100_000, 0.04, 500


def by_mode(bench):
    size = 1000 if bench.tiny else ROWS
    title = (
        f"## CG with Jacobi scaling on {size:,} rows, of which {LONG_SHARE:.0%} hold most entries, "
        f"for up to {ITERATIONS} iterations"
    )
    rows = [
        Row(f"{layout}, `{mode}`", partial(_per_iteration, size=size, scattered=layout == "scattered", mode=mode))
        for layout in ("at the start", "scattered")
        for mode in MODES
    ]
    return [Table(title, ["long rows, mode", "entries", "runs as", "iterations", "µs per iteration"], rows)]


def _per_iteration(bench, size, scattered, mode):
    A, b = with_long_rows(size, LONG_SHARE, scattered), right_hand_side(size)
    options = {"method": "cg", "M": "jacobi", "maxiter": ITERATIONS, "warn": False}
    with itersolve.Solver(A, device=bench.gpu, mode=mode, **options) as solver:
        timing = bench.time(solver.solve, [(upload(scale * b),) for scale in SCALES])
    result = timing.result
    check_result(A, timing.scale * b, result)
    return [f"{A.nnz:,}", result.mode, result.iterations, f"{1e6 * timing.seconds / result.iterations:.1f}"]
