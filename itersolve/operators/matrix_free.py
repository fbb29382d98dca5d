"""A user's `Operator`, as a solve uses it."""

import math
from dataclasses import dataclass

import numpy as np

from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import External, Size, Space
from itersolve.compiler.matrix import Argument, Matrix, RowWriter
from itersolve.compiler.opaque import Opaque
from itersolve.compiler.rectangular_call import RectangularCall
from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.memory import on_host
from itersolve.gpu.transfer import to_host
from itersolve.operators.function import Operator
from itersolve.operators.linear_operator import LinearOperator
from itersolve.sparse.diagonal import Diagonal
from itersolve.support.dtypes import DType, HostArray, working_dtype


@dataclass(eq=False)
class RowFunction(Matrix):
    callee: External
    extents: tuple[Size, ...]
    out_extents: tuple[Size, ...] | None  # if they are others
    args: tuple[Argument, ...]

    def __str__(self) -> str:
        return f"the function {self.callee.function.__name__} on {' × '.join(map(str, self.extents))}"

    @property
    def nbytes(self) -> int:
        return sum(math.prod(arg.extents) * arg.array.dtype.itemsize for arg in self.args)

    @property
    def row_lengths(self) -> tuple[float, int]:
        return 1, 1

    def write_row(self, row: RowWriter) -> None:
        if self.out_extents is None:
            row.add_call(self.callee, self.extents, self.args)
        else:
            RectangularCall(row, self.extents).add_call(self.callee, self.out_extents, self.args)

    def multiply(self, vector: HostArray) -> HostArray:
        """In plain Python, so only for small systems."""
        arrays = (arg.array for arg in self.args)
        args = [(to_host(array) if isinstance(array, DeviceArray) else on_host(array))[()] for array in arrays]
        u = vector.reshape(self.extents)
        return np.array(
            [self.callee.function(*index, u, *args) for index in np.ndindex(self.out_extents or self.extents)]
        )


class MatrixFreeOperator(LinearOperator):
    has_entries = False

    def __init__(self, operator: Operator, hermitian: bool | None, name: str, space: Space, queue: Queue) -> None:
        super().__init__(name, operator.shape, operator.dtype, space, queue, hermitian)
        self.operator, self.is_opaque = operator, operator._function is None
        self.hermitian = operator._hermitian if hermitian is None else hermitian
        self.has_diagonal = operator._diagonal is not None
        self.has_positive_diagonal = operator._diagonal is None or bool((operator._diagonal.real > 0).all())

    def _diagonal(self) -> Diagonal:
        given = self.operator._diagonal
        assert given is not None
        return Diagonal.given(self.queue, self.queue.take(given, working_dtype(given.dtype), borrow=True))

    def _store(self, dtype: DType) -> Matrix:
        return traceable(self.operator, self.name, self.space, self.space)


def traceable(operator: Operator, name: str, rows: Space, columns: Space) -> Matrix:
    common = name, rows, columns, operator.dtype
    if operator._function is None:
        return Opaque(*common, operator._matvec, operator.shape, operator.out_shape, operator._library)
    args = tuple(Argument(arg, tuple(map(Size, arg.shape))) for arg in operator._args)
    out_extents = None if rows is columns else tuple(map(Size, operator.out_shape))
    return RowFunction(*common, External(operator._function), tuple(map(Size, operator.shape)), out_extents, args)
