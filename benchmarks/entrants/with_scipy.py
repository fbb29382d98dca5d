"""SciPy's sparse solvers."""

from contextlib import contextmanager
from functools import partial

from scipy.sparse import linalg

from cases import RTOL
from entrants import Prepared


@contextmanager
def prepare(case, A, b):
    solve = bound(linalg, case, A, b, 1 / A.diagonal())
    yield Prepared(lambda: counted(solve), solve)


def bound(linalg, case, A, b, inverse_diagonal):
    """The case's call of SciPy's `linalg`, or of a module with the same interface."""
    # Scaling a vector is quicker than a product with a sparse diagonal matrix.
    M = linalg.LinearOperator(A.shape, matvec=lambda r: inverse_diagonal * r, dtype=A.dtype) if case.M else None
    return partial(getattr(linalg, case.method), A, b, rtol=RTOL, maxiter=case.maxiter, M=M)


def counted(solve):
    calls = []
    x, _ = solve(callback=lambda _: calls.append(None))
    return x, len(calls)
