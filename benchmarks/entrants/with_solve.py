"""A one-off itersolve.solve on host data, so that the set-up and the copies are timed too."""

from contextlib import contextmanager

import itersolve
from cases import RTOL
from entrants import Prepared
from entrants.with_solver import choices


@contextmanager
def prepare(case, A, b, device):
    chosen = {}

    def solve():
        result = itersolve.solve(A, b, rtol=RTOL, device=device)
        chosen.update(choices(result))
        return result.x, result.iterations

    yield Prepared(solve, solve, lambda: chosen)
