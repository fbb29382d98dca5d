"""One solve of a small system, where the fixed costs decide."""

from functools import partial

from scipy.sparse import linalg

import itersolve
from cases import RTOL
from itersolve import gallery
from sections.bench import NO_GPU, Row, Table, check_solution, device_copies, host_copies
from sections.families import right_hand_side

SIDE = 32
SPARSE_SIDES = (8, 16, 32, 64, 128, 256)
DENSE_ROWS = (64, 256, 1024, 2048, 4096)


def one_small_solve(bench):
    columns = ["problem", "GPU, CuPy data", "GPU, host data", "CPU", "SciPy's `cg`"]
    generators = (gallery.poisson2d, gallery.triangles2d)
    rows = [Row(generate.__name__, partial(_small, generate=generate), needs_gpu=False) for generate in generators]
    return [Table(f"## One `solve(A, b)` of {SIDE**2:,} rows, ms", columns, rows)]


def by_device(bench):
    def table(kind, generate, axes, sizes):
        rows = [
            Row(f"{size**axes:,}", partial(_each_device, generate=generate, size=size), needs_gpu=False)
            for size in (sizes[:1] if bench.tiny else sizes)
        ]
        title = f"## One `solve(A, b)` of {kind} host data (`{generate.__name__}`) on each device, ms"
        return Table(title, ["rows", "CPU", "GPU", "`auto` takes"], rows)

    return [
        table("sparse", gallery.poisson2d, 2, SPARSE_SIDES),
        table("dense", gallery.diagonally_dominant, 1, DENSE_ROWS),
    ]


def _small(bench, generate):
    A, b = generate(SIDE), right_hand_side(SIDE**2)
    on_gpu = [_solve_ms(bench, A, b, bench.gpu, copies) for copies in (device_copies, host_copies)]
    scipys = bench.time(partial(linalg.cg, rtol=RTOL), host_copies(A, b))
    check_solution(A, b, scipys.result[0], scipys.scale)
    return [*on_gpu, _solve_ms(bench, A, b, "cpu", host_copies), scipys.ms]


def _each_device(bench, generate, size):
    A = generate(size)
    b = right_hand_side(A.shape[0])
    times = [_solve_ms(bench, A, b, device, host_copies) for device in ("cpu", bench.gpu)]
    return [*times, itersolve.solve(A, b).device]


def _solve_ms(bench, A, b, device, make_copies):
    if device is None:
        return NO_GPU
    timing = bench.time(partial(itersolve.solve, device=device), make_copies(A, b))
    check_solution(A, b, timing.result.x, timing.scale)
    return timing.ms
