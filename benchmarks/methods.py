"""Multigrid and GMRES on the GPU: python benchmarks/methods.py"""

import numpy as np
import pyamg

from gpu_tools import print_machine, time_solve
from itersolve import gallery
from itersolve.preconditioners import AMG
from markdown_tables import print_heading, print_row
from problems import MATRICES, random_vector, real_matrix


def timed(A, b, **options):
    seconds, result = time_solve(A, b, **options)
    if not result.converged:
        raise AssertionError(f"not converged: {result}")
    return seconds, result


def multigrid():
    print_heading("CG with multigrid", "problem", "rows", "iterations", "solve, ms", "set-up, s")
    elasticity, modes = pyamg.gallery.linear_elasticity((100, 100))
    problems = [
        *((f"2-D Poisson, {m}²", lambda m=m: gallery.poisson2d(m), "amg") for m in (128, 1024, 2048)),
        ("3-D Poisson, 128³", lambda: gallery.poisson3d(128), "amg"),
        ("2-D elasticity, with rigid-body modes", lambda: elasticity, AMG(near_nullspace=modes, blocksize=2)),
    ]
    for name, make, M in problems:
        A = make()
        seconds, result = timed(A, random_vector(A.shape[0]), method="cg", M=M)
        print_row(name, f"{A.shape[0]:,}", result.iterations, f"{1e3 * seconds:.2f}", f"{result.timings['setup']:.1f}")


def gmres():
    print_heading("GMRES(30) with Jacobi scaling", "matrix", "inner steps", "solve, ms", "µs per step")
    for name in ("sherman5", "orsirr_1"):
        A = real_matrix(name)
        seconds, result = timed(A, A @ np.ones(A.shape[0]), method="gmres", M="jacobi")
        print_row(name, result.iterations, f"{1e3 * seconds:.2f}", f"{1e6 * seconds / result.iterations:.1f}")


if __name__ == "__main__":
    print_machine()
    if MATRICES.exists():
        gmres()
    multigrid()
