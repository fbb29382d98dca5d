"""Many right-hand sides of one matrix: what they cost beside one, and whether a batch takes its quickest route."""

from functools import partial
from unittest.mock import patch

import numpy as np

import itersolve
from itersolve import gallery
from itersolve.preconditioners import AMG
from itersolve.solving import batch, batch_prices
from sections.bench import SCALES, Row, Table, check_solution, milliseconds, upload
from sections.families import SIZES, TINY_SIZE, right_hand_side

COLUMNS, DENSE_ROWS = 16, 8192
JACOBI = {"method": "cg", "M": "jacobi"}


def _matrix(kind, size):
    return _smooth_kernel(size) if kind == "covariance" else getattr(gallery, kind)(size)


def _smooth_kernel(rows):
    """A Gaussian process's covariance with noise. Unlike a dominant matrix, it takes many iterations."""
    points = np.linspace(0, 1, rows)
    return np.exp(-((np.subtract.outer(points, points) / 0.02) ** 2)) + np.eye(rows)


def beside_one(bench):
    dense, elasticity = 12 if bench.tiny else DENSE_ROWS, bench.family("elasticity3d")
    rows = [
        Row("dense, dominant", partial(_dense, kind="diagonally_dominant", size=dense)),
        Row("dense, a covariance", partial(_dense, kind="covariance", size=dense)),
        Row("elasticity3d", _beside_one, elasticity),
        Row("elasticity3d, Jacobi", partial(_beside_one, **JACOBI), elasticity),
        Row("elasticity3d, multigrid with modes", _with_modes, elasticity),
        Row("reservoir3d, multigrid", partial(_beside_one, M="amg"), bench.family("reservoir3d")),
    ]
    columns = ["problem", "iterations", "whole call: one", str(COLUMNS), "ratio", "warm: one", str(COLUMNS), "ratio"]
    return [Table(f"## One right-hand side and {COLUMNS} columns, from CuPy data, ms", columns, rows)]


def routes(bench):
    cases = [("poisson2d", 16), ("poisson2d", 64), ("poisson2d", 128), ("triangles2d", 128), ("triangles2d", 512)]
    cases += [("poisson2d", 512), ("elasticity3d", 6), ("elasticity3d", 14), ("covariance", 128), ("covariance", 1024)]
    rows = [
        Row(f"{kind}({size}), {count}", partial(_by_route, kind=kind, size=size, count=count))
        for kind, size in ([("poisson2d", TINY_SIZE)] if bench.tiny else cases)
        for count in ((3,) if bench.tiny else (3, 16) if size == 512 else (3, 16, 256))
    ]
    columns = ["problem, right-hand sides", "one by one", "in groups", "in blocks", "as chosen", "÷ the quickest"]
    return [Table("## `solve_many` with CG and Jacobi scaling, for up to 100 iterations, ms", columns, rows)]


def _dense(bench, kind, size):
    return _beside_one(bench, _matrix(kind, size), right_hand_side(size))


def _with_modes(bench, A, b):
    modes = gallery.elasticity3d_modes(TINY_SIZE if bench.tiny else SIZES["elasticity3d"])
    return _beside_one(bench, A, b, M=AMG(near_nullspace=upload(modes), blocksize=3))


def _beside_one(bench, A, b, **options):
    B = np.random.default_rng(2).standard_normal((len(b), COLUMNS))
    matrices, cells = [scale * upload(A) for scale in SCALES], []
    with itersolve.Solver(matrices[0], **options) as solver:
        solver.solve(upload(b))  # so that the automatic choice has settled
        for call in (partial(itersolve.solve, **options), lambda _, given: solver.solve(given)):
            one, many = (bench.time(call, [(matrix, upload(given)) for matrix in matrices]) for given in (b, B))
            for k in (0, COLUMNS - 1):
                check_solution(A, B[:, k], many.result.x[:, k], 1.0 if cells else many.scale)
            if not many.result.converged.all():
                raise AssertionError(f"not all converged: {many.result}")
            cells += [one.ms, many.ms, f"{many.seconds / one.seconds:.2f}"]
    return [many.result.iterations.max(), *cells]


def _by_route(bench, kind, size, count):
    rows = (A := _matrix(kind, size)).shape[0]
    copies = [(upload(np.random.default_rng(seed).standard_normal((count, rows))),) for seed in range(len(SCALES))]
    width = min(batch_prices.WIDEST_GROUP, 1 << (count - 1).bit_length())
    with itersolve.Solver(upload(A), maxiter=100, warn=False, **JACOBI) as solver:

        def seconds_in(blocks, width):
            choices = {"blocks_win": lambda *_: blocks, "group_width": lambda *_: width}
            with patch.multiple(batch_prices, **choices):
                return bench.time(solver.solve_many, copies).seconds

        forced = [seconds_in(False, 1), seconds_in(False, width)]
        forced += [seconds_in(True, 1)] if rows <= batch.MOST_ROWS else []
        chosen = bench.time(solver.solve_many, copies).seconds
    return [*map(milliseconds, forced), *[""] * (3 - len(forced)), milliseconds(chosen), f"{chosen / min(forced):.2f}"]
