"""itersolve's Solver, with the default options."""

import re
from contextlib import contextmanager

import itersolve
from cases import RTOL
from entrants import Prepared
from gpu_tools import pool_bytes, to_device, to_host


@contextmanager
def prepare(case, A, b, device, method=None, M=None):
    on_gpu, result = device == "cuda", None
    options = {"method": method or case.method, "M": case.M or M, "rtol": RTOL, "maxiter": case.maxiter}
    with itersolve.Solver(A, device=device, warn=False, **options) as solver:
        b = to_device(b) if on_gpu else b

        def first_solve():
            nonlocal result
            result = solver.solve(b)
            return to_host(result.x) if on_gpu else result.x, result.iterations

        def describe():
            held = {"held_bytes": pool_bytes()} if on_gpu else {}
            return choices(result) | explained(solver.explain()) | held

        yield Prepared(first_solve, lambda: solver.solve(b), describe)


def choices(result):
    return {name: getattr(result, name) for name in ("method", "preconditioner", "device", "mode")}


def explained(text):
    def find(pattern):
        match = re.search(pattern, text, re.MULTILINE)
        return match and match[1]

    def count(pattern):
        digits = find(pattern)
        return digits and int(digits.replace(",", ""))

    return {
        "storage": find(r"^matrix: (?:[\d,]+ × [\d,]+,? (?:in )?)?(.*)"),
        "iteration_bytes": count(r"^an iteration:.*?(\d[\d,]*) bytes"),
        "vector_bytes": count(r"^memory held:.*?(\d[\d,]*) bytes of vectors"),
    }
