"""A least-squares problem: its arguments checked, and then `A` and its adjoint on the device where it is solved."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Space
from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.foreign_capture import capturing_stream
from itersolve.gpu.libraries import dtype_held
from itersolve.gpu.stream import stream_handle
from itersolve.operators.function import Operator
from itersolve.operators.given import Given, as_given_operator, is_opaque, shape_of_b, shape_of_x
from itersolve.operators.matrix_free import traceable
from itersolve.solving.request import Precision
from itersolve.solving.set_up_clock import SetUpClock
from itersolve.solving.target import Target, choose_target, cpu_answers_sooner, where_the_data_is
from itersolve.sparse.adjoint import adjoint
from itersolve.sparse.importing import check_finite, import_matrix
from itersolve.sparse.inputs import check_shape, checked_array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.noise import noise
from itersolve.sparse.storage import stored_matrix
from itersolve.sparse.usual_kernels import least_squares_kernels
from itersolve.support.compilations import get_ready_if_cache_is_empty
from itersolve.support.dtypes import DType, in_precision_of, working_dtype
from itersolve.support.interrupts import relaying_interrupts


class Arguments:
    """Nothing has been copied yet."""

    def __init__(self, A: Any, b: Any, x0: Any, M: Given | None = None, least_dtype: DType | None = None) -> None:
        self.A, self.M = as_given_operator(A, "A", any_shape=True), M
        b_shape, x_shape = shape_of_b(self.A), shape_of_x(self.A)
        self.rows, self.columns = math.prod(b_shape), math.prod(x_shape)
        self.like, self.b = b, checked_array(b, "b")
        if len(b_shape) == 1 and self.b.shape[:1] == b_shape and self.b.shape[1:] not in ((), (1,)):
            raise ValueError(f"b has shape {self.b.shape}, but least squares takes one right-hand side at a time")
        check_shape(self.b, "b", b_shape)
        self.x_shape = x_shape if self.b.shape == b_shape else (self.columns, *self.b.shape[1:])
        self.x0 = None if x0 is None else checked_array(x0, "x0")
        if self.x0 is not None and self.x0.shape not in (x_shape, (self.columns,), (self.columns, 1)):
            raise ValueError(f"x0 has shape {self.x0.shape}, but A has {self.columns:,} columns: it needs {x_shape}")
        if M is not None and (size := math.prod(shape_of_x(M))) != self.columns:
            raise ValueError(
                f"M has shape {(size, size)}, but Aᴴ A, whose inverse it stands for, has {(self.columns,) * 2}"
            )
        self.vectors: list[Vector] = [self.b] if self.x0 is None else [self.b, self.x0]
        self.operators: list[Given] = [self.A] if M is None else [self.A, M]
        dtypes = [given.dtype for given in (*self.operators, *self.vectors)]
        working = working_dtype(*dtypes, *([] if least_dtype is None else [least_dtype]))
        self.precision = Precision(working, dtype_held(b, working))

    def target(self, device: object, mode: object, unroll: object, keeps_history: bool) -> Target:
        if isinstance(device, str) and device == "auto":
            device = where_the_data_is(self.operators, self.vectors, expects_b=True)
            if device == "auto" and cpu_answers_sooner(self.A, mode, unroll):
                device = "cpu"
        return choose_target(device, mode, unroll, any(map(is_opaque, self.operators)), keeps_history)

    def new_x(self) -> Vector:
        dtype = self.precision.returned
        return (
            self.b.new_like(dtype, self.x_shape) if isinstance(self.b, DeviceArray) else np.empty(self.x_shape, dtype)
        )


@dataclass
class Problem:
    given: Arguments
    target: Target
    queue: Queue
    stream: int | None
    A: Matrix
    adjoint: Matrix
    entries_of_adjoint: SparseMatrix | None
    noise: tuple[Constant, Constant] | None  # with which the loop tests an operator's adjoint


@contextmanager
def set_up(given: Arguments, target: Target, stream: object, clock: SetUpClock) -> Iterator[Problem]:
    """It borrows the matrix, and frees all that it has made when the block ends."""
    handle = stream_handle(stream)
    if (gpu := target.gpu) is not None:
        for vector in (vector for vector in given.vectors if isinstance(vector, DeviceArray)):
            vector.check_on(gpu.index)
        if capturing_stream(gpu, handle, given.like) is not None:
            raise ValueError("least squares waits for the GPU, which cannot be done while a stream is being captured")
    with relaying_interrupts(), closing(target.new_queue()) as queue:
        with clock.running():
            queue.follow([], handle)
            problem = Problem(given, target, queue, handle, *_stored(given, queue))
        yield problem


def _stored(
    given: Arguments, queue: Queue
) -> tuple[Matrix, Matrix, SparseMatrix | None, tuple[Constant, Constant] | None]:
    A, dtype, rows, columns = given.A, given.precision.working, Space(given.rows), Space(given.columns)
    if isinstance(A, Operator):
        if (AH := A._adjoint) is None:
            raise ValueError(
                "least squares multiplies by Aᴴ too: give the Operator its adjoint=, or the LinearOperator its rmatvec"
            )
        queue.expect(given.rows + given.columns)
        u, v = (Constant(noise(queue, space.size, dtype, seed), space) for seed, space in enumerate((rows, columns)))
        return traceable(A, "A", rows, columns), traceable(AH, "AH", columns, rows), None, (u, v)
    get_ready_if_cache_is_empty()
    own_dtype = in_precision_of(A.dtype, dtype)
    queue.expect(A.stored_values)
    queue.prepare(least_squares_kernels(A.format == "dense"), own_dtype)
    matrix, _ = import_matrix(A, queue, own_dtype, borrow=True)
    check_finite(matrix, "A")
    turned = adjoint(matrix)
    matrix.is_used_once = turned.is_used_once = True
    stored = stored_matrix(matrix, "A", dtype, rows, columns), stored_matrix(turned, "AH", dtype, columns, rows)
    return *stored, turned, None
