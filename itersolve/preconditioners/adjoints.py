"""Makes the adjoints of a set-up's parts, each once for as long as the part lives.

What an update leaves in place, such as multigrid's transfer operators, is therefore not transposed again. What it
replaces is copied even if it is its own adjoint: on a GPU, an engine keeps its graphs only if no other has that array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np

from itersolve.backends.queue import Queue
from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.gpu.memory import Array
from itersolve.operators.adjoint import adjoint_operator
from itersolve.operators.linear_operator import LinearOperator
from itersolve.sparse.adjoint import adjoint, adjoint_blocks
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.sparse.storage import stored_matrix
from itersolve.support.dtypes import DType

if TYPE_CHECKING:
    from itersolve.preconditioners.preconditioner import SetUpPreconditioner

T = TypeVar("T")


class Adjoints:
    """For one matrix, and vectors of one type."""

    def __init__(self, forward: LinearOperator, dtype: DType, old: Adjoints | None) -> None:
        """`old` is that of the matrix which this one has replaced."""
        self.forward, self.dtype = forward, dtype
        self.A: LinearOperator = adjoint_operator(forward, None if old is None else old.A)
        self._made: WeakKeyDictionary[object, Any] = WeakKeyDictionary() if old is None else old._made

    @property
    def queue(self) -> Queue:
        return self.forward.queue

    def once(self, part: object, make: Callable[[], T]) -> T:
        """What is made must not refer to the part, or neither would ever be freed."""
        if part not in self._made:
            self._made[part] = make()
        return cast(T, self._made[part])

    def preconditioner(self, M: SetUpPreconditioner) -> SetUpPreconditioner:
        return self.once(M, lambda: M.adjoint(self))

    def operator(self, operator: LinearOperator) -> LinearOperator:
        return self.A if operator is self.forward else adjoint_operator(operator)

    def matrix(self, matrix: Matrix) -> Matrix:
        """One that has no entries is taken for `A`, perhaps as it was before an update."""
        if not isinstance(matrix, StoredMatrix):
            return self.A.stored(self.dtype)
        return self.once(matrix, lambda: self._stored(matrix))

    def _stored(self, matrix: StoredMatrix) -> StoredMatrix:
        own = self.forward.stored(self.dtype)
        if isinstance(own, StoredMatrix) and matrix.source is own.source:  # A, or a rounded copy of it
            whole = cast(StoredMatrix, self.A.stored(self.dtype))
            return whole if whole.dtype == matrix.dtype else whole.rounded(matrix.dtype)
        return stored_matrix(adjoint(matrix.source), matrix.name, matrix.dtype, matrix.columns, matrix.rows)

    def diagonal(self, constant: Constant) -> Constant:
        return Constant(self.conjugated(constant.values), constant.space)

    def conjugated(self, values: Array) -> Array:
        """A copy. What was set up on the host stays there."""
        return np.conjugate(values) if isinstance(values, np.ndarray) else adjoint_blocks(self.queue, values, 1, 1)
