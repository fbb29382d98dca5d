"""Small arrays share slabs, large ones are uploaded in pieces, and solvers pass their streams on."""

import numpy as np
import pytest

import itersolve
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.gpu import bulk_upload, memory
from itersolve.gpu.device import get_device
from tests.judge import check
from tests.matrices import scaled, system, values_of


@pytest.fixture
def slabs(card, monkeypatch):
    monkeypatch.setattr(memory, "SEPARATE_ALLOCATIONS", False)


def test_arrays_never_overlap_and_zeros_are_zeros(slabs):
    queue, sizes = GpuQueue(get_device(0)), [0, 1, 33, 20_000, 20_000, 20_000, 7, 20_000, 30_000, 5]
    filled = [queue.take(np.full(size, k + 1.0), np.dtype(float)) for k, size in enumerate(sizes)]
    for k, size in enumerate(sizes):
        assert not queue.read(queue.zeros(size, np.dtype(float))).any()
        np.testing.assert_array_equal(queue.read(filled[k]), np.full(size, k + 1.0))
    queue.close()


@pytest.mark.parametrize("storage", ["table", "csr"])
def test_updates_hold_a_bounded_number_of_slabs(simulated, monkeypatch, storage):
    monkeypatch.setattr(memory, "SEPARATE_ALLOCATIONS", False)
    (A, b), held = system(storage), []
    with itersolve.Solver(A, device="cuda", rtol=1e-3) as solver:
        for step in range(1, 41):
            solver.update(values=values_of(scaled(A, step)))
            held.append(len(simulated.allocations))
        assert check(solver.solve(b), scaled(A, 40), b, 1e-3).converged
    assert max(held[20:]) <= max(held[:20])
    assert not simulated.allocations


def test_a_stream_serves_one_queue_at_a_time(card):
    first = GpuQueue(get_device(0))
    first.close()
    first.close()
    second, third = GpuQueue(get_device(0)), GpuQueue(get_device(0))
    assert second.stream is first.stream is not third.stream


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_upload_arrives_whole(card, monkeypatch, order):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    if not card:
        monkeypatch.setattr(bulk_upload, "PIECE_BYTES", 256)
    given = np.asarray(np.random.default_rng(0).random((3001, 1003) if card else (31, 13)), order=order)
    queue = GpuQueue(get_device(0))
    np.testing.assert_array_equal(queue.read(queue.take(given, given.dtype)), given.ravel())
    queue.close()


def test_a_failure_in_any_thread_of_an_upload_is_raised(simulated, monkeypatch):
    def refuse(*arguments):
        raise MemoryError("no pinned memory")

    monkeypatch.setenv("NUMBA_NUM_THREADS", "3")
    monkeypatch.setattr(bulk_upload, "PIECE_BYTES", 256)
    monkeypatch.setattr(bulk_upload, "MappedWords", refuse)
    with pytest.raises(MemoryError, match="no pinned memory"):
        itersolve.solve(np.eye(20), np.ones(20), device="cuda")
