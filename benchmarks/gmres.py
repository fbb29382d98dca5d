"""GMRES on the GPU: python benchmarks/gmres.py"""

import numpy as np

from gpu_tools import print_machine, time_solve
from markdown_tables import print_heading, print_row
from problems import real_matrix


def timed(A, b, **options):
    seconds, result = time_solve(A, b, **options)
    if not result.converged:
        raise AssertionError(f"not converged: {result}")
    return seconds, result


def gmres():
    print_heading("GMRES(30) with Jacobi scaling", "matrix", "inner steps", "solve, ms", "µs per step")
    for name in ("sherman5", "orsirr_1"):
        A = real_matrix(name)
        seconds, result = timed(A, A @ np.ones(A.shape[0]), method="gmres", M="jacobi")
        print_row(name, result.iterations, f"{1e3 * seconds:.2f}", f"{1e6 * seconds / result.iterations:.1f}")


if __name__ == "__main__":
    print_machine()
    gmres()
