"""What the benchmarks across ranks share: rows that a rank makes for itself, and timing with the others asleep."""

import statistics
import time

import numpy as np
from mpi4py import MPI
from scipy import sparse

import itersolve


def array_library():
    """CuPy where there is a GPU."""
    if itersolve.capabilities().device == "cpu":
        return np
    import cupy

    return cupy


def poisson_rows(xp, shape, first, end):
    """Those rows of Poisson's equation on a grid, in CSR with global columns."""
    rows, strides = xp.arange(first, end, dtype=np.int32), [int(np.prod(shape[k + 1 :])) for k in range(len(shape))]
    positions = [rows // stride % side for stride, side in zip(strides, shape, strict=True)]
    before = [position > 0 for position in positions]
    after = [position < side - 1 for position, side in zip(positions, shape, strict=True)]
    is_stored = xp.stack([*before, xp.ones(len(rows), bool), *reversed(after)], axis=1)
    offsets = xp.asarray([*(-stride for stride in strides), 0, *reversed(strides)], np.int32)
    values = xp.broadcast_to(xp.where(offsets == 0, 2.0 * len(shape), -1.0), is_stored.shape)[is_stored]
    starts = xp.concatenate([xp.zeros(1, np.int32), xp.cumsum(is_stored.sum(axis=1), dtype=np.int32)])
    arrays, size = (values, (rows[:, None] + offsets)[is_stored], starts), (end - first, int(np.prod(shape)))
    if xp is np:
        return sparse.csr_array(arrays, shape=size)
    from cupyx.scipy.sparse import csr_matrix

    return csr_matrix(arrays, shape=size)


def sleep_until_all_are_here():
    """MPI's own barrier spins, which would slow a rank that is being timed."""
    request = MPI.COMM_WORLD.Ibarrier()
    while not request.Test():
        time.sleep(0.01)


def timed(call, comm, repeats, is_warm=False):
    """The median of the slowest rank's times, and the last result."""
    seconds, result = [], is_warm or call()
    for _ in range(repeats):
        comm.Barrier()
        started = time.perf_counter()
        result = call()
        seconds.append(comm.allreduce(time.perf_counter() - started, MPI.MAX))
    return statistics.median(seconds), result
