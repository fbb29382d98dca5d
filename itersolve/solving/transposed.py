"""`trans=`. Every transposed solve is one with `Aᴴ`: for a complex matrix, `Aᵀ x = b` is `Aᴴ x̄ = b̄`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.queue import Queue
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.memory import GpuArray
from itersolve.gpu.transfer import from_host, read_into, to_host
from itersolve.operators.adjoint import AdjointMatrix, adjoint_operator
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.solving.changes import Changes
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.ladder import Course, Ladder
from itersolve.solving.request import Precision, Request, SolveOutcome
from itersolve.solving.vectors import new_solution
from itersolve.sparse.adjoint import adjoint_blocks
from itersolve.support.checks import check_name
from itersolve.support.handles import Cancellation


def checked_trans(trans: object) -> str:
    return check_name("trans", trans, ("N", "T", "H"))


def warning_context(trans: str) -> str:
    return "" if trans == "N" else f'In the transposed solve (trans="{trans}"): '


def needs_conjugates(trans: str, A: LinearOperator) -> bool:
    return trans == "T" and A.dtype.kind == "c"


def with_conjugates(request: Request, queue: Queue) -> Request:
    """With copies of `b` and `x0`. Its solution is left for `conjugate_solution`."""

    def conjugated(vector: Vector) -> Vector:
        if vector.dtype.kind != "c":
            return vector
        _conjugate(queue, vector, copy := new_solution(vector, vector.dtype), request.stream)
        return copy

    return replace(request, b=conjugated(request.b), x0=None if request.x0 is None else conjugated(request.x0))


def conjugate_solution(request: Request, queue: Queue) -> None:
    _conjugate(queue, request.x, request.x, request.stream)


def _conjugate(queue: Queue, source: Vector, target: Vector, stream: int | None) -> None:
    """Both are on the host, or both on a GPU."""
    if isinstance(source, np.ndarray):
        assert isinstance(target, np.ndarray)
        np.conjugate(source, out=target)
        return
    assert isinstance(target, DeviceArray)
    queue.follow([source, target], stream)
    if isinstance(queue, GpuQueue):
        conjugates = adjoint_blocks(queue, queue.take(source, source.dtype, borrow=True), 1, 1)
        assert isinstance(conjugates, GpuArray)
        with queue.gpu.context:
            read_into(queue.stream, conjugates.address, source.dtype, target)
    else:
        from_host(target, to_host(source).conj())


class AdjointChain(FallbackChain):
    """A chain as a batch of transposed solves sees it. It owns nothing, and lasts for one call."""

    def __init__(self, forward: FallbackChain) -> None:
        options = forward.nullspace, forward.method, forward.M, forward.target, forward.clock
        super().__init__(adjoint_operator(forward.A), *options)
        self._forward, self.candidates = forward, forward.candidates

    def compiled(self, number: int, precision: Precision, weighs: bool = False) -> CompiledSolve:
        self.latest = self._forward.compiled_for_adjoint(number, precision, weighs)
        return self.latest

    def start(
        self, request: Request, cancellation: Cancellation, number: int = 0, may_rebuild: bool = False
    ) -> Callable[[], list[SolveOutcome]]:
        return self._forward.start(replace(request, is_adjoint=True), cancellation, number, may_rebuild)


class AdjointLadder(Ladder):
    """The same for a ladder. The operators that it gives and takes are adjoints."""

    def __init__(self, forward: Ladder) -> None:
        self._forward = forward
        self._follow()

    def _follow(self) -> None:
        self.first, self.escalates = AdjointChain(self._forward.first), self._forward.escalates
        self.running = AdjointChain(self._forward.chain)

    @property
    def chain(self) -> FallbackChain:
        return self.running

    def for_operator(self, A: LinearOperator) -> Ladder:
        return AdjointLadder(self._forward.for_operator(adjoint_operator(A)))

    def start(
        self, request: Request, cancellation: Cancellation, is_in_batch: bool = False, number: int = 0
    ) -> Callable[[], Course]:
        return self._forward.start(replace(request, is_adjoint=True), cancellation, is_in_batch, number)

    def replace_operator(self, A: LinearOperator, policy: str) -> None:
        self._forward.replace_operator(adjoint_operator(A), policy)
        self._follow()

    def abort(self) -> None:
        self._forward.abort()

    def close(self) -> None:
        self._forward.close()


class AdjointChanges(Changes):
    """It takes values in the order of `A`, and makes adjoints of them."""

    def __init__(self, forward: Changes) -> None:
        vars(self).update(vars(forward))

    def with_values(
        self, old: LinearOperator, values: Vector, systems: int | None = None, is_checked: bool = True
    ) -> MatrixOperator:
        return AdjointMatrix(super().with_values(adjoint_operator(old), values, systems, is_checked), old)
