"""Whole calls on the families of a million rows or so."""

from functools import partial

import itersolve
from cases import RTOL
from sections.bench import Row, Table, check_result, check_solution, device_copies, host_copies, upload
from sections.families import SIZES
from sections.real import attempts_of

MILLION_ROWS = ("poisson2d", "anisotropic2d", "triangles2d", "convection2d", "network")


def whole_solves(bench):
    columns = ["problem", "rows", "ms", "its set-up", "attempts"]
    return [Table("## `solve(A, b)` from CuPy data", columns, _family_rows(bench, SIZES, _whole_solve))]


def drop_in_cg(bench):
    title = f"## SciPy's interface from CuPy data: `cg(A, b, rtol={RTOL:g})`"
    columns = ["problem", "`itersolve.scipy.cg`, ms", "CuPy's `cg`, ms"]
    return [Table(title, columns, [Row("heat3d", _both_cgs, bench.family("heat3d"))])]


def from_the_host(bench):
    columns = ["problem", "device", "ms", "uploading `A` and `b` with CuPy, ms"]
    return [Table("## `solve(A, b)` from host data", columns, [Row("heat3d", _host_solve, bench.family("heat3d"))])]


def updates(bench):
    title = "## `update(A)` from CuPy data, with the same pattern and new values"
    return [Table(title, ["problem", "rows", "entries", "ms"], _family_rows(bench, MILLION_ROWS, _update))]


def _family_rows(bench, names, measure):
    families = map(bench.family, names)
    return [Row(family.problem, measure, family) for family in families]


def _whole_solve(bench, A, b):
    timing = bench.time(itersolve.solve, device_copies(A, b))
    check_solution(A, b, timing.result.x, timing.scale)
    return [f"{len(b):,}", timing.ms, timing.set_up_ms, attempts_of(timing.result)]


def _both_cgs(bench, A, b):
    from cupyx.scipy.sparse import linalg

    cells, copies = [], device_copies(A, b)
    for cg in (itersolve.scipy.cg, linalg.cg):
        timing = bench.time(partial(cg, rtol=RTOL), copies)
        check_solution(A, b, timing.result[0], timing.scale)
        cells.append(timing.ms)
    return cells


def _host_solve(bench, A, b):
    copies = host_copies(A, b)
    solving = bench.time(itersolve.solve, copies)
    check_solution(A, b, solving.result.x, solving.scale)
    uploading = bench.time(lambda A, b: (upload(A), upload(b)), copies)
    return [solving.result.device, solving.ms, uploading.ms]


def _update(bench, A, b):
    copies = device_copies(A, b)
    with itersolve.Solver(upload(2 * A), warn=False) as solver:
        on_device = upload(b)
        solver.solve(on_device, maxiter=1)  # a solver in a time loop has its graphs already
        timing = bench.time(lambda A, _: solver.update(A), copies)
        check_result(A, b, solver.solve(on_device), timing.scale)
    return [f"{len(b):,}", f"{A.nnz:,}", timing.ms]
