"""PyAMG's smoothed aggregation, as the preconditioner of its own Krylov method."""

from contextlib import contextmanager
from functools import partial

import pyamg

from cases import RTOL
from entrants import Prepared
from entrants.with_scipy import counted


@contextmanager
def prepare(case, A, b):
    levels = pyamg.smoothed_aggregation_solver(A)
    solve = partial(levels.solve, b, tol=RTOL, maxiter=case.maxiter, accel=case.method, return_info=True)
    yield Prepared(lambda: counted(solve), solve)
