"""LSMR on a tomography problem, beside CuPy's. Without a GPU, beside SciPy's."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

import itersolve
from sections.bench import SCALES, Row, Table, upload
from solvers.tomography import projection_matrix

SIZES = ((96, 120), (256, 360))  # pixels along a side, and angles
DAMP, NOISE = 1.0, 0.1
# The cost of an iteration is the difference between two calls that are cut short, so no set-up counts for either side.
FEW, MANY = 20, 220
NEVER_MET = {"atol": 0.0, "btol": 0.0, "conlim": 0.0}


def beside_cupy(bench):
    sizes = [(12, 15)] if bench.tiny else SIZES if bench.gpu else SIZES[:1]
    peer = "CuPy" if bench.gpu else "SciPy"
    columns = ["pixels, angles", "entries", "µs per iteration: `lstsq`", "`scipy.lsmr`", peer, "speed-up"]
    columns += ["ms for a whole call: `scipy.lsmr`", peer, "iterations", peer]
    rows = [Row(f"{m} × {m}, {k}", partial(_measure, side=m, angles=k), needs_gpu=False) for m, k in sizes]
    return [Table(f"## LSMR on parallel-beam tomography, with damp={DAMP:g}", columns, rows)]


def _measure(bench, side, angles):
    if bench.gpu:
        from cupyx.scipy.sparse import linalg
    else:
        from scipy.sparse import linalg
    (A, b), peer = _problem(side, angles), linalg.lsmr
    copies = [(scale * A, b.copy()) for scale in SCALES[:2]]
    copies = [tuple(map(upload, copy)) for copy in copies] if bench.gpu else copies

    def own(A, b, maxiter):
        return itersolve.lstsq(A, b, damp=DAMP, rtol=0.0, maxiter=maxiter, warn=False).iterations

    def iterations_of(lsmr):
        return lambda A, b, maxiter: int(lsmr(A, b, damp=DAMP, maxiter=maxiter, **NEVER_MET)[2])

    each = [_per_iteration(bench, call, copies) for call in (own, *map(iterations_of, (itersolve.scipy.lsmr, peer)))]
    wholes = [bench.time(partial(lsmr, damp=DAMP), copies) for lsmr in (itersolve.scipy.lsmr, peer)]
    _check(wholes[0].scale * A, b, wholes[0].result[0])
    cells = [f"{A.nnz:,}", *(f"{1e6 * seconds:,.1f}" for seconds in each), f"{each[2] / each[1]:.1f}"]
    return [*cells, *(timing.ms for timing in wholes), *(int(timing.result[2]) for timing in wholes)]


def _problem(side, angles):
    """A disc with a denser one inside it, and noise on its projections."""
    A = projection_matrix(np.pi * np.arange(angles) / angles, side)
    y, x = np.indices((side, side)) / side - 0.5
    image = 1.0 * (np.hypot(x, y) < 0.4) + (np.hypot(x - 0.1, y) < 0.1)
    return A, A @ image.ravel() + NOISE * np.random.default_rng(0).standard_normal(A.shape[0])


def _per_iteration(bench, call, copies):
    few, many = (bench.time(partial(call, maxiter=limit), copies) for limit in ((2, 20) if bench.tiny else (FEW, MANY)))
    return (many.seconds - few.seconds) / (many.result - few.result)


def _check(A, b, x):
    """SciPy's rules allow about 1e-6 of ‖A‖ ‖r‖, which is far below this."""
    x = x.get() if hasattr(x, "get") else x
    if not (share := np.linalg.norm(A.T @ (b - A @ x) - DAMP**2 * x) / np.linalg.norm(A.T @ b)) <= 1e-5:
        raise AssertionError(f"the normal residual is {share:.2e} of ‖Aᴴ b‖")
