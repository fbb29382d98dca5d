"""Times the import and the first solve of a new process, and prints them as JSON: first_solve.py DEVICE [M]"""

import json
import sys
import time

SIDE = 128


def main(device, M="auto"):
    started = time.perf_counter()
    import itersolve

    import_seconds = time.perf_counter() - started
    A = itersolve.gallery.poisson2d(SIDE)
    b = A.sum(axis=1)
    started = time.perf_counter()
    x = itersolve.solve(A, b, M=M, device=device).x
    solve_seconds = time.perf_counter() - started
    residual = float(((b - A @ x) ** 2).sum() / (b**2).sum()) ** 0.5
    print(json.dumps({"import_seconds": import_seconds, "solve_seconds": solve_seconds, "residual": residual}))


if __name__ == "__main__":
    main(*sys.argv[1:])
