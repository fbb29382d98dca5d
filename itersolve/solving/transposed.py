"""`trans=`. Every transposed solve is one with `Aᴴ`: for a complex matrix, `Aᵀ x = b` is `Aᴴ x̄ = b̄`."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.queue import Queue
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.memory import GpuArray
from itersolve.gpu.transfer import from_host, read_into, to_host
from itersolve.operators.linear_operator import LinearOperator
from itersolve.solving.request import Request
from itersolve.solving.vectors import new_solution
from itersolve.sparse.adjoint import adjoint_blocks
from itersolve.support.checks import check_name


class Trans(NamedTuple):
    letter: str

    @classmethod
    def checked(cls, trans: object) -> Trans:
        return cls(check_name("trans", trans, ("N", "T", "H")))

    @property
    def is_transposed(self) -> bool:
        return self.letter != "N"

    @property
    def context(self) -> str:
        """What a warning begins with."""
        return f'In the transposed solve (trans="{self.letter}"): ' * self.is_transposed

    def restated(self, request: Request, A: LinearOperator) -> Request:
        """As one for `A` or `Aᴴ`, with the same `x`. Call `finish` once that is solved."""
        if not self.is_transposed:
            return request

        def conjugated(vector: Vector) -> Vector:
            if not self._conjugates(A) or vector.dtype.kind != "c":
                return vector
            _conjugate(A.queue, vector, copy := new_solution(vector, vector.dtype), request.stream)
            return copy

        x0 = None if request.x0 is None else conjugated(request.x0)
        return replace(request, b=conjugated(request.b), x0=x0, is_adjoint=True)

    def finish(self, request: Request, A: LinearOperator) -> None:
        if self._conjugates(A):
            _conjugate(A.queue, request.x, request.x, request.stream)

    def _conjugates(self, A: LinearOperator) -> bool:
        return self.letter == "T" and A.dtype.kind == "c"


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
