"""A solve that is added to a capture which another library has under way."""

import gc
import threading
import weakref
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda

import itersolve
from itersolve import ConvergenceWarning, Solver, Status, gallery
from itersolve.gpu import bulk_upload, driver, foreign_capture
from itersolve.gpu.device import get_device
from itersolve.gpu.graphs import DriverGraph, Executable
from itersolve.gpu.stream import LEGACY_STREAM, Stream
from tests.interrupts import interrupt, places_in
from tests.judge import line, random_vector
from tests.loops.test_solves import assert_solves, each_kind, one_solve

A, B = line(4, 9.0), random_vector(4)


class Foreign:
    """A library that captures in the strictest mode, as PyTorch does, and keeps only the executable."""

    def __init__(self):
        self.gpu = get_device(0)
        with self.gpu.context:
            self._stream = Stream(self.gpu)
        self.stream = SimpleNamespace(ptr=int(self._stream.handle))

    @contextmanager
    def capturing(self):
        gc.collect(1)  # the tests collect seldom, so what is young may be all that JAX or CuPy left in earlier ones
        with self.gpu.context:
            strict = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
            driver.call("testing", "cuStreamBeginCapture", self._stream.handle, strict)
            try:
                yield self.stream
            finally:
                captured = driver.call("testing", "cuStreamEndCapture", self._stream.handle)
            with DriverGraph(self.gpu, captured) as graph:
                self._executable = Executable(graph, self._stream)

    def replay(self):
        with self.gpu.context:
            self._stream.follow(LEGACY_STREAM)  # Numba's upload may return before the entries have arrived
            self._executable.enqueue(self._stream)
            self._stream.wait("testing")

    def delete_graph(self):
        self._executable.close()


@pytest.fixture
def foreign(cooperative):
    yield (library := Foreign())
    library._stream.close()
    vars(library).clear()
    gc.collect()
    foreign_capture.end_due_leases()


def overwrite(array, entries):
    array.entries.__setitem__(..., entries) if hasattr(array, "entries") else array.copy_to_device(entries)


@each_kind
def test_each_replay_reads_and_writes_the_arrays(foreign, to_device, kind):
    b, x, values = map(to_device, (B, np.zeros(4), A.data))
    options = {"method": "cg", "M": "jacobi", "mode": kind, "history": True, "device": "cuda"}
    with Solver(A, **options) as solver:
        with foreign.capturing() as stream:
            recorded = solver.record(b, out=x, values=values, stream=stream)
            with pytest.raises(ValueError, match="after the capture has ended"):
                recorded.result()
        with pytest.raises(ValueError, match="replay the graph first"):
            recorded.result()
        for factor in (2, 3):
            overwrite(values, factor * A.data)
            overwrite(b, B + factor)
            foreign.replay()
            result, expected = recorded.result(), itersolve.solve(factor * A, B + factor, **options)
            np.testing.assert_array_equal(x.copy_to_host(), expected.x)
            np.testing.assert_array_equal(result.history, expected.history)
            assert result.x is x and (result.attempts, result.residual) == (expected.attempts, expected.residual)
            assert_solves(factor * A, B, solver.solve(B).x)
        overwrite(values, np.nan * A.data)
        foreign.replay()
        with pytest.warns(ConvergenceWarning, match="NON_FINITE"):
            assert recorded.result().status is Status.NON_FINITE


def test_the_graph_outlives_the_solver_the_recording_and_the_callers_arrays(foreign, to_device):
    b, x, values = map(to_device, (B, np.zeros(4), 2 * A.data))
    with Solver(A, method="cg", M="jacobi", device="cuda") as solver, foreign.capturing() as stream:
        solver.record(b, out=x, values=values, stream=stream)
    del solver, b, values
    gc.collect()
    assert itersolve.solve(5 * A, -B, method="cg", M="jacobi", device="cuda").converged  # it would reuse freed memory
    foreign.replay()
    assert_solves(2 * A, B, x)


def test_an_update_is_refused_until_the_graph_is_gone(foreign, to_device):
    b, x, values = map(to_device, (B, np.zeros(4), A.data))
    with Solver(A, method="cg", device="cuda") as solver:
        with foreign.capturing() as stream:
            recorded = solver.record(b, out=x, stream=stream)
            with pytest.raises(ValueError, match="record the solve with values first"):
                solver.record(b, out=x, values=values, stream=stream)
        with pytest.raises(ValueError, match="recorded in a graph, which an update would not reach"):
            solver.update(2 * A)
        foreign.replay()
        assert_solves(A, B, x)
        foreign.delete_graph()
        solver.update(2 * A)
        assert_solves(2 * A, B, solver.solve(B).x)
        assert recorded.result().converged


def test_the_last_replays_values_outlive_the_graph_and_a_rebuilt_preconditioner(foreign, to_device):
    b, x, values = map(to_device, (B, np.zeros(4), 2 * A.data))
    with Solver(A, method="cg", M="jacobi", device="cuda") as solver:
        with foreign.capturing() as stream:
            solver.record(b, out=x, values=values, stream=stream)
        foreign.replay()
        solver.solve(B)
        solver._chain.replace_operator(solver._chain.A, "rebuild")  # as that solve does with stale multigrid
        overwrite(values, 7 * A.data)
        foreign.replay()
        foreign.delete_graph()
        solver._embedding._is_recorded(patience=5)
        assert_solves(7 * A, B, one_solve(solver, B)[0])


def test_calls_that_wait_name_record_and_leave_the_capture_usable(foreign, to_device):
    b, x = to_device(B), to_device(np.zeros(4))
    with Solver(A, method="cg", device="cuda", stream=foreign.stream) as solver:
        solver.solve(b)
        with foreign.capturing() as stream:
            for call in (
                lambda: solver.solve(b, out=x),
                lambda: solver.submit(b),
                lambda: solver.solve_many(B[None]),
                lambda: solver.update(A),
                lambda: itersolve.solve(A, b, stream=stream),
            ):
                with pytest.raises(ValueError, match=r"being captured.*solver\.record\("):
                    call()
            with pytest.raises(TypeError, match="b must be an array on the GPU"):
                solver.record(B, out=x)
            solver.record(b, out=x)
        foreign.replay()
    assert_solves(A, B, x)


def test_record_sets_off_no_finaliser_of_older_garbage(foreign, to_device):
    """One that frees GPU memory or unloads a kernel could end the capture."""
    b, x, values = map(to_device, (B, np.zeros(4), 2 * A.data))
    usual = gc.get_threshold()
    with Solver(A, method="cg", M="jacobi", device="cuda") as solver:
        solver.solve(b, out=x)
        with foreign.capturing() as stream:
            garbage = Mock()
            garbage.itself, finaliser = garbage, weakref.finalize(garbage, int)
            gc.collect(0)
            del garbage
            try:
                gc.set_threshold(400, 1)
                recorded = solver.record(b, out=x, values=values, stream=stream)
                assert finaliser.alive and gc.isenabled()
                assert gc.get_count()[0] < 400
            finally:
                gc.set_threshold(*usual)
        foreign.replay()
        assert recorded.result().converged


def test_ctrl_c_in_record_leaves_the_collector_on(simulated):
    b, x, library = simulated.to_device(B), simulated.to_device(np.zeros(4)), Foreign()
    with Solver(A, method="cg", unroll=1, device="cuda") as solver, library._stream:
        with library.capturing() as stream:
            record = partial(solver.record, b, out=x, stream=stream)
            places = places_in(record, ("gpu/deferred_frees",))
            assert places
            for place in places:
                assert interrupt(record, place) is not None and gc.isenabled(), place
        library.delete_graph()


def test_the_threads_that_upload_a_large_x0_leave_the_capture_valid(foreign, to_device, monkeypatch):
    b, x = to_device(B), to_device(np.zeros(4))

    class First(threading.Thread):
        """Takes all the pieces before the caller can."""

        def start(self):
            super().start()
            self.join()

    with Solver(A, method="cg", x0=np.ones(4), device="cuda") as solver:
        monkeypatch.setattr(bulk_upload, "PIECE_BYTES", 8)
        monkeypatch.setattr(bulk_upload, "threading", SimpleNamespace(Thread=First))
        monkeypatch.setattr(bulk_upload, "threads_asked_for", lambda: 2)
        with foreign.capturing() as stream:
            solver.record(b, out=x, stream=stream)
        foreign.replay()
    assert_solves(A, B, x)


def test_numba_frees_nothing_when_record_drops_what_a_deleted_graph_held(foreign, to_device, monkeypatch):
    b, x, events = to_device(B), to_device(np.zeros(4)), []

    @contextmanager
    def defer_cleanup():
        events.append("defers")
        yield
        events.append("frees")

    with Solver(A, method="cg", device="cuda") as solver, monkeypatch.context() as patch:
        patch.setitem(foreign_capture._leased, Mock(end_if_due=lambda: events.append("drops")), None)
        patch.setattr(cuda, "is_available", lambda: True)
        patch.setattr(cuda, "defer_cleanup", defer_cleanup)
        with foreign.capturing() as stream:
            solver.record(b, out=x, stream=stream)
    assert events == ["defers", "drops", "frees"]


def test_record_needs_a_capture_and_a_gpu(foreign, to_device):
    b, x = to_device(B), to_device(np.zeros(4))
    with Solver(A, device="cuda") as solver:
        for stream, words in ((None, "the current stream is not"), (foreign.stream, "that stream is not")):
            with pytest.raises(ValueError, match=words):
                solver.record(b, out=x, stream=stream)
    with pytest.raises(ValueError, match="this one is on the CPU"):
        Solver(A, device="cpu").record(b, out=x)


@contextmanager
def in_pytorch(replays):
    torch = pytest.importorskip("torch")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        yield None
    replays.append(graph.replay)


@contextmanager
def in_cupy(replays):
    """On a blocking stream, beside a PyTorch whose current stream is the default one."""
    pytest.importorskip("torch").cuda.init()
    with pytest.importorskip("cupy").cuda.Stream() as stream:
        stream.begin_capture()
        yield None
        graph = stream.end_capture()
    replays.append(lambda: graph.launch())


@contextmanager
def in_cuda_core(replays):
    import cupy
    from cuda.core import Device

    Device().set_current()
    builder, stream = Device().create_graph_builder().begin_building(), Device().create_stream()
    with cupy.cuda.Stream.from_external(builder.stream):
        yield builder.stream
    graph = builder.end_building().complete()
    replays.append(lambda: (graph.launch(stream), stream.sync()))


@pytest.mark.gpu
@pytest.mark.parametrize("M", ["jacobi", "amg"])
@pytest.mark.parametrize("capturing", [in_pytorch, in_cupy, in_cuda_core])
def test_in_other_libraries_captures(capturing, M):
    library = pytest.importorskip("torch" if capturing is in_pytorch else "cupy")
    on_gpu = (lambda array: library.asarray(array, device="cuda")) if capturing is in_pytorch else library.asarray
    A, b, replays = gallery.poisson2d(128), random_vector(128**2), []
    given, x, values, total = map(on_gpu, (b, 0 * b, A.data / 2, 0 * b))
    values *= 2  # these load the library's kernels
    total += x
    with Solver(A, method="cg", M=M, device="cuda") as solver:
        gc.collect()
        with capturing(replays) as stream:
            values *= 2
            for call in (
                lambda: solver.solve(given, out=x),
                lambda: solver.solve(b),
                lambda: itersolve.solve(A, given),
            ):
                with pytest.raises(ValueError, match=r"solver\.record\("):
                    call()
            recorded = solver.record(given, out=x, values=values, stream=stream)
            total += x
        for _ in range(2):
            replays[0]()
        assert recorded.result().converged
        assert_solves(4 * A, b, np.array(x.tolist()))
        assert_solves(A, 0.75 * b, np.array(total.tolist()))
        assert_solves(4 * A, b, solver.solve(b).x)
        replays.clear()
        gc.collect()
        solver.update(A)
