"""Implicit time steps of ∂u/∂t = ∇·((1 + 10 u²) ∇u) on the unit square, whose edge is held at zero.

The whole simulation is one launch. Each iteration of the Loop is a Picard step: it assembles the matrix from the latest
temperature, refreshes the preconditioner and solves. When that no longer changes anything, the next time step begins.
"""

import math
import sys
from typing import Any

import numpy as np
import scipy.sparse as sp
from numba import config, cuda
from numpy.typing import ArrayLike, NDArray

import itersolve

Floats = NDArray[np.float64]
Integers = NDArray[np.int32]

SIMULATED = bool(config.ENABLE_CUDASIM)
BLOCK = 4 if SIMULATED else 256
STEPS_DONE, IS_UNSETTLED, BEGINS_STEP = range(3)  # the words of `progress`


@cuda.jit(device=True)
def conductivity(left: float, right: float) -> float:
    """Between two neighbours."""
    return 1 + 2.5 * (left + right) ** 2


@cuda.jit
def assemble(
    starts: Integers, columns: Integers, ratio: float, progress: Integers, u: Floats, before: Floats, values: Floats
) -> None:
    """One row of I + Δt K(u), in the order of the pattern's `data`. `ratio` is Δt / h²."""
    row = cuda.grid(1)
    if row >= u.size:
        return
    if progress[BEGINS_STEP]:
        before[row] = u[row]
    neighbours_on_the_edge = 5 - (starts[row + 1] - starts[row])
    diagonal, diagonal_at = 1 + neighbours_on_the_edge * ratio * conductivity(u[row], 0.0), 0
    for k in range(starts[row], starts[row + 1]):
        if columns[k] == row:
            diagonal_at = k
        else:
            coupling = ratio * conductivity(u[row], u[columns[k]])
            values[k], diagonal = -coupling, diagonal + coupling
    values[diagonal_at] = diagonal


@cuda.jit
def watch(u: Floats, u_new: Floats, tol: float, progress: Integers) -> None:
    row = cuda.grid(1)
    if row < u.size and abs(u_new[row] - u[row]) > tol:
        progress[IS_UNSETTLED] = 1


@cuda.jit
def advance(progress: Integers, steps: int, stop: Integers) -> None:
    progress[BEGINS_STEP], progress[IS_UNSETTLED] = 1 - progress[IS_UNSETTLED], 0
    progress[STEPS_DONE] += progress[BEGINS_STEP]
    if progress[STEPS_DONE] == steps:
        stop[0] = 1


def linear_step(side: int, time_step: float) -> Any:
    """The matrix for a conductivity of 1. It gives the solver its pattern, and multigrid its aggregates."""
    return sp.csr_array(sp.eye_array(side**2) + time_step * (side + 1) ** 2 * itersolve.gallery.poisson2d(side))


def heat_loop(solver: itersolve.Solver, side: int, time_step: float, mode: str = "auto") -> itersolve.Loop:
    """Run it with the arrays of `first_state`, and a number of "steps" and a "tol"."""
    A, grid = linear_step(side, time_step), math.ceil(side**2 / BLOCK)
    starts, columns, values, before = map(cuda.to_device, (A.indptr, A.indices, A.data, np.zeros(side**2)))
    u, u_new, progress = map(itersolve.Param, ("u", "u_new", "progress"))
    loop, ratio = itersolve.Loop(mode), time_step * (side + 1) ** 2
    loop.add(assemble, grid, BLOCK, args=(starts, columns, ratio, progress, u, before, values))
    loop.solve(solver, before, out=u_new, x0=u, values=values)
    loop.add(watch, grid, BLOCK, args=(u, u_new, itersolve.Param("tol", float), progress))
    loop.add(advance, 1, 1, args=(progress, itersolve.Param("steps"), loop.stop))
    loop.swap(u, u_new)
    return loop


def first_state(start: Floats) -> dict[str, Any]:
    return {"u": start.flatten(), "u_new": np.zeros(start.size), "progress": np.array([0, 0, 1], np.int32)}


def simulate_nonlinear_heat(
    start: ArrayLike, time_step: float, steps: int, *, tol: float = 1e-8, M: str = "amg", mode: str = "auto"
) -> tuple[Floats, Any]:
    """The temperature at the inner points after so many backward Euler steps, and the Loop's outcome."""
    u = np.array(start, np.float64)
    if u.ndim != 2 or not 0 < u.shape[0] == u.shape[1] or not np.isfinite(u).all():
        raise ValueError("start must be a finite, square 2-D array")
    if not (time_step > 0 and steps >= 1):
        raise ValueError("time_step and steps must be positive")
    side, state = len(u), first_state(u)
    with (
        itersolve.Solver(linear_step(side, time_step), method="cg", M=M, rtol=1e-10) as solver,
        heat_loop(solver, side, time_step, mode) as loop,
    ):
        outcome = loop.run(state | {"steps": steps, "tol": tol}, maxiter=100 * steps)
    if not outcome.stopped:
        raise RuntimeError(f"time step {state['progress'][STEPS_DONE] + 1} did not converge: try a smaller time_step")
    return state["u"].reshape(u.shape), outcome


def hot_spot(side: int) -> Floats:
    x, y = np.meshgrid(*[np.arange(1, side + 1) / (side + 1)] * 2)
    return np.exp(-((x - 0.4) ** 2 + (y - 0.5) ** 2) / 0.02)


def main() -> None:
    if not SIMULATED and (reason := itersolve.capabilities().no_gpu_reason):
        sys.exit(f"This needs a GPU or NUMBA_ENABLE_CUDASIM=1, but {reason}")
    side, steps, tol = (3, 2, 1e-2) if SIMULATED else (256, 100, 1e-8)
    u, outcome = simulate_nonlinear_heat(start := hot_spot(side), 1e-4, steps, tol=tol)
    print(f"In {steps} time steps on {side} × {side} points, the peak fell from {start.max():.4f} to {u.max():.4f}")
    print(f"Picard steps: {outcome.iterations}; CG's: {outcome.solves[0].iterations}; launches: {outcome.launches}")


if __name__ == "__main__":
    main()
