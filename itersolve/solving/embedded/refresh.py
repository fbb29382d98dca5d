"""A second copy of a solver's matrix and preconditioner, which a graph gives new values in place."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from itersolve.backends.cuda.queue import GpuQueue
from itersolve.gpu.memory import GpuArray
from itersolve.gpu.stream import Event, Stream
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.sparse.coordinates import ValueOrder
from itersolve.sparse.matrix import SparseMatrix


def check_refreshable(compiled: CompiledSolve, order: ValueOrder) -> None:
    A, candidate = compiled.A, compiled.candidate
    assert isinstance(A, MatrixOperator)
    if A.matrix.pattern is not order.pattern:
        raise ValueError("values= are for the solver's first pattern, which update(A) has replaced: make a new Solver")
    if candidate.method._looks_at_values:
        raise ValueError(
            f"{candidate.method._name} estimates eigenvalues on the host, so a graph cannot give it new values: "
            "give it bounds="
        )
    used = candidate.preconditioner
    if used is not None and (reason := used._why_not_refreshed_in_a_graph(compiled.M, A)):
        raise ValueError(
            f"values= cannot refresh {candidate.preconditioner_name or candidate.method._name} inside a graph, because "
            f'{reason}. Use M="jacobi", "block_jacobi" or "amg", or call update(values=...) between launches'
        )


class Refresh:
    """The tape's kernels work out all that depends on `values`. Running them a second time changes nothing."""

    is_in_a_running_loop = False

    def __init__(self, compiled: CompiledSolve, order: ValueOrder) -> None:
        check_refreshable(compiled, order)
        old, queue = compiled.A, compiled.A.queue
        assert isinstance(old, MatrixOperator) and isinstance(queue, GpuQueue)
        self.order, self.candidate, self.precision = order, compiled.candidate, compiled.precision
        self.values, self.has_run = queue.take(old.matrix.values, old.dtype), queue.report(1)
        self.A = old.with_matrix(SparseMatrix(order.pattern, self.values), is_checked=False)
        # What the method was chosen by stands. If new values break it, the solve fails and says so.
        self.A.hermitian, self.A.has_positive_diagonal = old.hermitian, old.has_positive_diagonal
        with queue.taping() as self.tape:
            _ = self.A.stored(compiled.dtype), self.A.row_sizes
            self.M = compiled.candidate.set_up(self.A, compiled.dtype, compiled.M)
        for array in self.tape.arrays:  # some are the solver's too, whose updates must not move them
            array.holders.add(id(self))
        self.lock = threading.RLock()
        with queue.gpu.context:
            self._last_use = Event(queue.gpu)
            queue.stream.mark(self._last_use)

    def check_not_running(self) -> None:
        if self.is_in_a_running_loop:
            raise ValueError("a Loop that is running shares this solver's values: wait for it, or use another Solver")

    def follow_last_use(self, stream: Stream) -> None:
        """Hold the lock."""
        self.check_not_running()
        with stream.device.context:
            stream.follow_mark(self._last_use)

    @contextmanager
    def turn(self, stream: Stream) -> Iterator[None]:
        """What is queued in the block runs after all earlier uses, on any stream, and before all later ones."""
        with self.lock:
            self.follow_last_use(stream)
            yield
            stream.mark(self._last_use)

    def forget_runs(self) -> None:
        queue = self.A.queue
        assert isinstance(queue, GpuQueue) and isinstance(self.has_run, GpuArray)
        with queue.gpu.context:
            queue.stream.zero(self.has_run.address, 8)
        queue.wait()
