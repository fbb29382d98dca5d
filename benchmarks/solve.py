"""The cost of an iteration of solve() in each mode: python benchmarks/solve.py"""

from gpu_tools import gpu_modes, print_machine, time_solve
from itersolve import Error, gallery
from markdown_tables import print_heading, print_row
from problems import MATRICES, finite_elements, random_vector, real_matrix


def print_each_mode(label, A, b, **options):
    cells, counts = [], set()
    for mode in gpu_modes():
        try:
            seconds, result = time_solve(A, b, mode=mode, **options)
        except (ValueError, Error):
            if mode != "persistent":  # the one mode that may refuse a problem
                raise
            cells.append("cannot run")
            continue
        cells.append(f"{1e6 * seconds / result.iterations:.1f}")
        if mode == "persistent":  # it adds in another order
            cells[-1] += f" ({result.iterations:,} iterations)"
        else:
            counts.add(result.iterations)
    (iterations,) = counts
    print_row(label, f"{A.shape[0]:,}", f"{iterations:,}", *cells)


def main():
    print_machine()
    print_heading("µs per iteration", "problem", "rows", "iterations", *gpu_modes())
    for side in (32, 128, 512, 1024):
        print_each_mode("CG, 2-D Poisson", gallery.poisson2d(side), random_vector(side**2), method="cg")
    for side in (512, 1024):  # either side of where `auto` leaves the persistent mode
        print_each_mode("CG, finite elements", finite_elements(side), random_vector(side**2), method="cg", maxiter=300)
    for n, maxiter in ((512, None), (8192, 300)):
        A = gallery.diagonally_dominant(n)
        print_each_mode("Jacobi, dense", A, random_vector(n), method="jacobi", maxiter=maxiter)
    if MATRICES.exists():
        A = real_matrix("sherman5")
        print_each_mode("BiCGSTAB with Jacobi scaling, sherman5", A, A.sum(axis=1), method="bicgstab", M="jacobi")


if __name__ == "__main__":
    main()
