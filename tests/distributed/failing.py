"""Scenarios in which one rank fails. All must raise, name it, and be able to go on."""

import signal
import threading
import time
import warnings
from concurrent.futures import CancelledError

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import ConvergenceWarning, gallery
from itersolve.backends.cpu.queue import CpuQueue
from itersolve.methods import GMRES
from itersolve.mpi import DistributedMatrix
from itersolve.preconditioners import AMG
from tests.distributed.common import LAST, RANK, WORLD, check, distributed, shares
from tests.judge import line, random_vector

IS_LAST = RANK == LAST


class OwnGMRES(GMRES):
    pass


def raises_for_the_last(kind, words):
    return pytest.raises(kind, match=f"on rank {LAST}: .*{words}")


def bad_input(**where):
    whole, b, own = sp.csr_array(line(12, 4.0)), random_vector(12), shares(12)

    def solve(spoil=lambda rows, b: None, **options):
        rows, own_b = whole[own].copy(), b[own].copy()
        if IS_LAST:
            spoil(rows, own_b)
        return itersolve.solve(A := DistributedMatrix(rows), own_b, **options, **where), A

    with raises_for_the_last(ValueError, r"A\[11, 11\] is NaN"):
        solve(lambda rows, b: rows.data.put(-1, np.nan))
    with raises_for_the_last(ValueError, "is infinite"):
        solve(lambda rows, b: b.put(0, np.inf))
    with raises_for_the_last(ValueError, "12"):
        solve(lambda rows, b: rows.indices.put(-1, 12))
    with raises_for_the_last(ValueError, "zero or too small to invert in row 11"):
        solve(lambda rows, b: rows.data.put(-1, 0), M="jacobi")
    with raises_for_the_last(ValueError, "x0 has shape"):
        solve(x0=np.zeros(own.stop - own.start + IS_LAST))
    with pytest.raises(ValueError, match=r"b has all 12 rows, .*scatter_vector"):
        itersolve.solve(DistributedMatrix(whole[own]), b, **where)
    with raises_for_the_last(TypeError, "rows must be"):
        DistributedMatrix("rows" if IS_LAST else whole[own])
    with raises_for_the_last(ValueError, "11 columns, but the ranks have 12 rows"):
        DistributedMatrix(whole[own][:, IS_LAST:])
    with pytest.raises(ValueError, match="on rank 0: scatter needs the matrix"):
        DistributedMatrix.scatter(None)
    differing = [("rtol", (1e-8, 1e-3)), ("method", ("cg", "gmres")), ("M", ("amg", None))]
    for name, values in [*differing, ("method", (OwnGMRES(3), OwnGMRES(4)))]:
        with pytest.raises(ValueError, match=f"must make the same call, but {name} is .* on rank {LAST}"):
            solve(**{name: values[IS_LAST]})
    result, A = solve()
    check(A, whole, b, result)


def refusals(**where):
    A, own = distributed(line(12, 4.0))
    b = np.ones(12)[own]
    for options in ({"M": "ssor"}, {"M": "lu"}, {"M": "fieldsplit"}, {"M": sp.eye_array(len(b))}, {"method": "sor"}):
        with pytest.raises(ValueError, match="cannot run across ranks"):
            itersolve.solve(A, b, **options, **where)
    with pytest.raises(ValueError, match="mode 'persistent' cannot run across ranks"):
        itersolve.solve(A, b, device=where["device"], mode="persistent")
    with pytest.raises(ValueError, match="no PyAMG"):
        itersolve.solve(A, b, M=AMG(max_coarse=3), **where)
    with itersolve.Solver(A, **where) as solver:
        for call in (lambda: solver.solve(b, trans="T"), lambda: solver.submit(b), solver.as_linear_operator):
            with pytest.raises(ValueError, match="cannot run across ranks"):
                call()
        with pytest.raises(TypeError, match="must be a DistributedMatrix too"):
            solver.update(sp.eye_array(len(b)))
    for call in (itersolve.lstsq, itersolve.scipy.cg, itersolve.scipy.spsolve, itersolve.compare):
        with pytest.raises(TypeError, match="is a DistributedMatrix, which can only be the A of solve"):
            call(A, b)
    with pytest.raises(TypeError, match=r"no product.*gather_vector"):
        A @ b


def refused_updates(**where):
    """The ranks whose own part was sound must keep all that the last one keeps: its offers, and its engines."""
    for whole, method, spoil, words in (
        (line(600, 9.0), "auto", lambda values: values[1:], "values has shape"),
        (line(12, 9.0), "jacobi", lambda values: 0 * values, "too small to invert"),
    ):
        (A, own), b = distributed(whole), random_vector(whole.shape[0])
        values = sp.csr_array(whole)[own].data
        with itersolve.Solver(A, method=method, rtol=1e-2, **where) as solver:
            first = solver.solve(b[own])
            if method == "jacobi":
                solver.solve(1j * b[own])
            with raises_for_the_last(ValueError, words):
                solver.update(values=spoil(values) if IS_LAST else values)
            check(A, whole, b, result := solver.solve(b[own]), 1e-2)
        np.testing.assert_array_equal(result.x, first.x)


def no_memory_at_any_allocation(**where):
    """Each time a later one fails, until the whole solve gets through."""
    whole, b = gallery.convection2d(30), random_vector(900)
    (A, own), empty, failures = distributed(whole), CpuQueue.empty, 0
    while True:
        left = iter(range(3 * failures))

        def scarce(queue, size, dtype, left=left):
            if IS_LAST and next(left, None) is None:
                raise MemoryError("no room")
            return empty(queue, size, dtype)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(CpuQueue, "empty", scarce)
            try:
                result = itersolve.solve(A, b[own], M="amg", **where)
                break
            except MemoryError as error:
                assert str(error) == f"on rank {LAST}: no room"
                failures += 1
    assert failures > 10
    check(A, whole, b, result)


def ctrl_c_and_closing(**where):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    A, own = distributed(line(3000))
    solver, b = itersolve.Solver(A, method="jacobi", warn=False, unroll=2, **where), np.ones(3000)[own]
    for kind, stop in ((KeyboardInterrupt, lambda: signal.raise_signal(signal.SIGINT)), (CancelledError, solver.close)):
        assert solver.solve(b, maxiter=2).iterations == 2
        if IS_LAST:
            threading.Timer(0.2, stop).start()
        started = time.perf_counter()
        with raises_for_the_last(kind, ""):
            solver.solve(b, rtol=0, maxiter=10**12)
        assert time.perf_counter() - started < 30


def one_rank_warns(**where):
    A, own = distributed(line(30))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        assert not itersolve.solve(A, np.ones(30)[own], maxiter=2, **where).converged
    texts = [str(each.message) for each in caught if each.category is ConvergenceWarning]
    assert WORLD.allgather(len(texts)) == [1] + [0] * LAST
    assert not any('"lu"' in text for text in texts)
    with pytest.raises(ConvergenceWarning, match=r"on rank 0: .*MAX_ITERATIONS"):  # it is an error here
        itersolve.solve(A, np.ones(30)[own], maxiter=2, **where)
