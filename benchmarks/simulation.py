"""What a time loop pays, with its data in CuPy arrays: python benchmarks/simulation.py"""

import resource

import cupy
import numpy as np

import itersolve
from gpu_tools import print_machine
from itersolve import Operator, gallery
from markdown_tables import print_heading, print_row
from problems import random_vector
from timing import median_seconds


def laplace(i, j, u):
    value = 4 * u[i, j]
    if i > 0:
        value -= u[i - 1, j]
    if j > 0:
        value -= u[i, j - 1]
    if i + 1 < u.shape[0]:
        value -= u[i + 1, j]
    if j + 1 < u.shape[1]:
        value -= u[i, j + 1]
    return value


def confirm(A, B, X):
    """Each row of X solves its system to its own tolerance."""
    B, X = (np.atleast_2d(array.get()) for array in (B, X))
    if not (np.linalg.norm(B - X @ A.T, axis=1) <= 1.001e-8 * np.linalg.norm(B, axis=1)).all():
        raise AssertionError("a solution misses its tolerance")


def time_steps():
    A = gallery.poisson2d(128)
    b, x, values = cupy.asarray(random_vector(128**2)), cupy.zeros(128**2), cupy.asarray(A.data)
    with itersolve.Solver(A, method="cg", M="jacobi") as solver:
        solver.solve(b, out=x)
        confirm(A, b, x)
        seconds = median_seconds(lambda: solver.solve(b, x0=x, out=x), 201)
        print_row("A solve with out= whose x0 is the answer, 16,384 rows", f"{1e6 * seconds:.0f} µs")
        print_row(
            "update(values=) with Jacobi scaling",
            f"{1e6 * median_seconds(lambda: solver.update(values=values), 201):.0f} µs",
        )

        def memory_after(steps):
            for step in range(steps):
                solver.update(values=values * (1 + 1e-7 * (step % 2)))
                solver.solve(b, x0=x, out=x, maxiter=2, warn=False)
            return -cupy.cuda.runtime.memGetInfo()[0], 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        growth = -np.subtract(memory_after(100), memory_after(10_000))
        print_row(
            "Growth over 10,000 steps of update and solve", f"{growth[0]:,} device bytes, {growth[1]:,} host bytes"
        )


def matrix_free():
    b = cupy.asarray(random_vector(1024**2).reshape(1024, 1024))
    with itersolve.Solver(Operator(laplace, b.shape, hermitian=True), method="cg") as solver:
        result = solver.solve(b)
        seconds = median_seconds(lambda: solver.solve(b))
    confirm(gallery.poisson2d(1024), b.ravel(), result.x.ravel())
    print_row("Matrix-free CG on a 1024² stencil", f"{1e6 * seconds / result.iterations:.1f} µs per iteration")


def batches():
    for side in (32, 8):
        A, B = gallery.poisson2d(side), cupy.asarray(random_vector(8192 * side**2).reshape(8192, -1))
        with itersolve.Solver(A, method="cg") as solver:
            confirm(A, B, solver.solve_many(B).x)
            seconds = median_seconds(lambda solver=solver, B=B: solver.solve_many(B))
        print_row(f"8,192 Poisson systems of {side**2:,} rows", f"{1e3 * seconds:.2f} ms")
    dense = cupy.tile(cupy.asarray(A.toarray()), (8192, 1, 1))
    seconds = median_seconds(lambda: (cupy.linalg.solve(dense, B[..., None]), cupy.cuda.Device().synchronize()))
    print_row("The same by CuPy's batched dense LU", f"{1e3 * seconds:.2f} ms")
    seconds = median_seconds(lambda: itersolve.solve_many(dense, B, method="cg"))
    print_row("The same dense matrices by solve_many, with its set-up", f"{1e3 * seconds:.2f} ms")


if __name__ == "__main__":
    print_machine()
    print_heading("In a simulation", "case", "cost")
    time_steps()
    matrix_free()
    batches()
