"""A caller's `A` or `M`: looked at first, to choose the device, and then made a linear operator there."""

import math

from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Space
from itersolve.gpu.arrays import DeviceArray
from itersolve.operators.function import Operator, as_operator
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.operators.matrix_free import MatrixFreeOperator
from itersolve.sparse.importing import check_finite, import_matrix
from itersolve.sparse.raw import RawMatrix, raw_matrix

Given = Operator | RawMatrix


def as_given_operator(given: object, name: str, *, any_shape: bool = False) -> Given:
    if isinstance(given, RawMatrix):
        return given
    return as_operator(given, name, any_shape=any_shape) or raw_matrix(given, name, any_shape=any_shape)


def shape_of_x(given: Given) -> tuple[int, ...]:
    return given.shape if isinstance(given, Operator) else given.shape[1:]


def shape_of_b(given: Given) -> tuple[int, ...]:
    return given.out_shape if isinstance(given, Operator) else given.shape[:1]


def rows_of(given: Given) -> int:
    return math.prod(shape_of_b(given))


def device_arrays(given: Given) -> list[DeviceArray]:
    arrays = given._args if isinstance(given, Operator) else given.arrays
    return [array for array in arrays if isinstance(array, DeviceArray)]


def is_opaque(given: Given) -> bool:
    return isinstance(given, Operator) and given._function is None


def linear_operator(given: Given, name: str, space: Space, queue: Queue) -> LinearOperator:
    """With its own copy of a matrix."""
    if isinstance(given, Operator):
        return MatrixFreeOperator(given, None, name, space, queue)
    matrix, _ = import_matrix(given, queue, given.dtype)
    check_finite(matrix, name)
    return MatrixOperator(matrix, None, name, space)
