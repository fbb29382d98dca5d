"""CuPy's sparse solvers, whose loop runs on the host."""

from contextlib import contextmanager

import cupy
from cupyx.scipy import sparse
from cupyx.scipy.sparse import linalg

from entrants import Prepared
from entrants.with_scipy import bound, counted


@contextmanager
def prepare(case, A, b):
    inverse_diagonal = cupy.asarray(1 / A.diagonal()) if case.M else None
    start = bound(linalg, case, sparse.csr_matrix(A), cupy.asarray(b), inverse_diagonal)

    def first_solve():
        x, iterations = counted(start)
        return x.get(), iterations

    def solve():
        start()
        cupy.cuda.Device().synchronize()

    yield Prepared(first_solve, solve)
