"""Whole calls with the library's own multigrid, and what a solver that is kept pays."""

import gc
import importlib.util
from dataclasses import dataclass
from functools import partial

import gpu_tools
import itersolve
from entrants.with_solver import explained
from itersolve import gallery
from itersolve.preconditioners import AMG
from problems import MATRICES
from sections.bench import SCALES, Row, Table, check_solution, device_copies, upload
from sections.families import SIZES, TINY_SIZE, right_hand_side

SPE10 = MATRICES.parent / "hard" / "spe10.py"
SMALL_SIDE, LARGE_SIDE = 1024, 4096


@dataclass(frozen=True)
class Spe10:
    """The pressure system of a real reservoir, from the folder of outside data."""

    problem = "spe10"

    def generate(self):
        specification = importlib.util.spec_from_file_location("spe10", SPE10)
        specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
        A = module.spe10()
        return A, A @ right_hand_side(A.shape[0])


@dataclass(frozen=True)
class Poisson:
    side: int

    @property
    def problem(self):
        return f"poisson2d-{self.side}"

    def generate(self):
        return gallery.poisson2d(self.side), right_hand_side(self.side**2)


def whole_solves(bench):
    families = [bench.family(name) for name in SIZES] + [Spe10()] * (SPE10.exists() and not bench.tiny)
    rows = [Row(family.problem, partial(_whole_solve, name=family.problem), family) for family in families]
    columns = ["problem", "levels", "method", "iterations", "whole call", "its set-up", "warm solve", "refresh", "keep"]
    return [Table('## `solve(A, b, M="amg")` from CuPy data, and a `Solver` that is kept, ms', columns, rows)]


def growth(bench):
    sides = (25, 50) if bench.tiny else (SMALL_SIDE, LARGE_SIDE)
    columns = ["rows", "iterations", "`Solver`, ms", "peak of the pool without the vectors ÷ matrix"]
    rows = [Row(f"{side**2:,}", _set_up, Poisson(side), fills_cache=False) for side in sides]
    return [Table("## Multigrid's set-up on 2-D Poisson, from CuPy data", columns, rows)]


def _whole_solve(bench, A, b, name):
    options = {}
    if name == "elasticity3d":
        modes = gallery.elasticity3d_modes(TINY_SIZE if bench.tiny else SIZES[name])
        options = {"near_nullspace": upload(modes), "blocksize": 3}
    copies = device_copies(A, b)
    whole = bench.time(lambda A, b: itersolve.solve(A, b, M=AMG(**options)), copies)
    check_solution(A, b, whole.result.x, whole.scale)
    with itersolve.Solver(copies[0][0], M=AMG(**options)) as solver:
        levels = solver.explain().partition("\n")[0].count("→") + 1
        solver.solve(copies[0][1])
        warm = bench.time(lambda _, b: solver.solve(b), copies)
        refresh = bench.time(lambda A, _: solver.update(values=A.data), copies)
        check_solution(A, b, solver.solve(copies[0][1]).x, refresh.scale)
        solver.update(values=copies[0][0].data, M="keep")
        keep = bench.time(lambda A, _: solver.update(values=A.data, M="keep"), copies)
    result = whole.result
    outcome = [levels, result.method, result.iterations]
    return [*outcome, whole.ms, whole.set_up_ms, warm.ms, refresh.ms, keep.ms]


def _set_up(bench, A, b):
    on_device, matrix = upload(A), sum(array.nbytes for array in (A.data, A.indices, A.indptr))
    timing = bench.time(lambda A: itersolve.Solver(A, M="amg").close(), [(on_device,)] * len(SCALES))
    gc.collect()
    before = gpu_tools.pool_bytes()
    gpu_tools.reset_pool_peak()
    with itersolve.Solver(on_device, M="amg") as solver:
        result = solver.solve(upload(b))
        peak = gpu_tools.pool_peak_bytes() - before - explained(solver.explain())["vector_bytes"]
    check_solution(A, b, result.x)
    return [result.iterations, timing.ms, f"{peak / matrix:.2f}"]
