"""What the scenarios share. Each rank makes the whole of a small matrix, so that it can judge the answer."""

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI

import itersolve
from itersolve.mpi import DistributedMatrix
from tests.judge import norm, true_residual

WORLD = MPI.COMM_WORLD
RANK, SIZE, LAST = WORLD.rank, WORLD.size, WORLD.size - 1
FIELDS = (
    "converged status iterations residual inconsistency method preconditioner mode device launches timings attempts"
)


def shares(rows, uneven=False, node=1):
    """This rank's. If they are uneven, the second of three or more has none."""
    weights = np.arange(SIZE, 0, -1.0) ** 2 * (np.arange(SIZE) != (1 if SIZE > 2 else -1)) if uneven else np.ones(SIZE)
    bounds = node * np.rint(np.append(0, np.cumsum(weights)) / weights.sum() * (rows // node)).astype(int)
    return slice(bounds[RANK], bounds[RANK + 1])


def distributed(whole, uneven=False, node=1):
    own = shares(whole.shape[0], uneven, node)
    return DistributedMatrix(sp.csr_array(whole)[own]), own


def serial_iterations(*given, **options):
    return WORLD.bcast(itersolve.solve(*given, **options).iterations if RANK == 0 else None)


def check(A, whole, b, result, rtol=1e-8):
    """The verdict is true of the whole x, and every rank has the same."""
    x = A.gather_vector(result.x)
    assert result.x.shape == (len(A.local_rows),)
    assert result.converged
    assert true_residual(whole, b, x) <= rtol * norm(b)
    np.testing.assert_allclose(result.residual, true_residual(whole, b, x), rtol=1e-2, atol=1e-14 * norm(b))
    fields = [getattr(result, name) for name in FIELDS.split()] + [result.history is None or result.history.tobytes()]
    assert WORLD.allgather(fields) == [fields] * SIZE
    return x
