"""The automatic choice on matrices from applications, with `b = A @ ones`."""

import math
import time
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

import itersolve
from cases import RTOL
from problems import MATRICES
from sections.bench import Row, Table, check_solution, device_copies, host_copies, milliseconds, relative_residual

ON_A_GPU = ("1138_bus", "bcsstk18", "memplus", "wang4", "ex15", "west0479", "bayer10", "lnsp3937", "sherman2")
SINGLE_CHOICES = ("jacobi", "amg", "lu")
MOST_ITERATIONS = {"jacobi": 5000, "amg": 500, "lu": 100}
NOT_FACTORED = ("github_social",)  # SuperLU takes minutes over it


def on_a_gpu(bench):
    paths = _paths(bench)
    rows = [Row(name, partial(_whole_solve, path=paths[name])) for name in ON_A_GPU if name in paths]
    return [Table("## `solve(A, b)` of real matrices from CuPy data", ["matrix", "ms", "its set-up", "attempts"], rows)]


def on_the_cpu(bench):
    rows = [
        Row(name, partial(_beside_single_choices, path=path), needs_gpu=False, fills_cache=False)
        for name, path in _paths(bench).items()
    ]
    columns = ["matrix", "no options", *(f'`M="{M}"`' for M in SINGLE_CHOICES), "`spsolve`", "÷ the best", "attempts"]
    return [Table("## `solve(A, b)` of real matrices on the CPU, ms", columns, rows)]


def _paths(bench):
    found = sorted(path for folder in (MATRICES, MATRICES.parent / "hard") for path in folder.glob("*.mtx.gz"))
    return {path.name.removesuffix(".mtx.gz"): path for path in found if not bench.tiny or "west" in path.name}


def _system(path):
    A = sparse.csr_array(itersolve.read_matrix(path))
    A = A.astype(np.result_type(A.dtype, float))
    return A, A @ np.ones(A.shape[0])


def widened(A):
    """For a residual: on a matrix such as nos7, the rounding of `A @ x` in float64 is as large as the tolerance."""
    return A.astype(np.promote_types(A.dtype, np.longdouble))


def _whole_solve(bench, path):
    A, b = _system(path)
    timing = bench.time(itersolve.solve, device_copies(A, b))
    check_solution(widened(timing.scale * A), b, timing.result.x)
    return [timing.ms, timing.set_up_ms, attempts_of(timing.result)]


def attempts_of(result):
    return ", ".join(map(str, result.attempts))


def _beside_single_choices(bench, path):
    A, b = _system(path)
    copies = host_copies(A, b)
    automatic = bench.time(partial(itersolve.solve, device="cpu", warn=False), copies)
    check_solution(widened(automatic.scale * A), b, automatic.result.x)
    calls = [partial(_with_preconditioner, M=M) for M in SINGLE_CHOICES] + [lambda A, b: spsolve(A.tocsc(), b)]
    calls = calls[:2] if path.name.startswith(NOT_FACTORED) else calls
    seconds = [_seconds_if_it_solves(bench, call, copies) for call in calls] + [math.nan] * (4 - len(calls))
    cells = ["not run" if math.isnan(each) else "fails" if each == math.inf else milliseconds(each) for each in seconds]
    return [automatic.ms, *cells, f"{automatic.seconds / np.nanmin(seconds):.2f}", attempts_of(automatic.result)]


def _with_preconditioner(A, b, M):
    return itersolve.solve(A, b, M=M, device="cpu", maxiter=MOST_ITERATIONS[M], warn=False).x


def _seconds_if_it_solves(bench, call, copies):
    """A call of over a second is timed just once."""
    with suppress(ValueError, MemoryError), warnings.catch_warnings(action="ignore"):
        A, b = copies[0]
        if relative_residual(widened(A), b, call(A, b)) <= 1.01 * RTOL:
            started = time.perf_counter()
            call(A, b)
            once = time.perf_counter() - started
            return once if once > 1 else bench.time(call, copies).seconds
    return math.inf
