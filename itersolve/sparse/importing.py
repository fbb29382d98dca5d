"""Checks a caller's matrix, and makes it canonical, on the device where it will be used."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words
from itersolve.backends.queue import Queue
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.memory import Array
from itersolve.sparse.coordinates import ValueOrder, coordinates_of_diagonals, expanded, sort_coordinates
from itersolve.sparse.inputs import not_finite
from itersolve.sparse.limits import check_rows
from itersolve.sparse.matrix import HostMatrix, SparseMatrix
from itersolve.sparse.pattern import Pattern, survey
from itersolve.sparse.raw import RawMatrix, raw_matrix
from itersolve.sparse.shift import shifted
from itersolve.support.dtypes import INDEX, INT, DType

LARGEST_INDEX = 2**32 - 1  # it is out of range for any matrix


def import_matrix(
    raw: RawMatrix, queue: Queue, dtype: DType, *, borrow: bool = False, like: Pattern | None = None
) -> tuple[SparseMatrix, ValueOrder]:
    """With `borrow`, it may use the caller's memory. `like` is a pattern that it probably has."""
    check_rows(raw.shape[1], f"the adjoint of {raw.name}")
    queue.follow(raw.arrays)
    order = _value_order(raw, queue, borrow, like)
    order.pattern.blocksize = max(raw.blocksize, order.pattern.blocksize)
    matrix = order.matrix(raw.values, dtype, borrow=borrow)
    return shifted(matrix, raw.shift) if raw.shift else matrix, order


def check_finite(matrix: SparseMatrix, name: str) -> None:
    if (position := matrix.first_non_finite) is None:
        return
    pattern, read = matrix.pattern, matrix.queue.read
    if pattern.is_dense:
        row, column = divmod(position, pattern.width)
    else:
        row, column = int(np.searchsorted(read(pattern.starts), position, "right")) - 1, read(pattern.columns)[position]
    raise ValueError(not_finite(f"{name}[{row}, {column}]", read(matrix.values)[position]))


def checked_matrix(A: object, name: str) -> HostMatrix:
    """A copy, for SciPy or NumPy, of a square matrix of finite numbers."""
    raw = raw_matrix(A, name)
    matrix, _ = import_matrix(raw, HOST, raw.dtype)
    check_finite(matrix, name)
    return matrix.on_host


def _value_order(raw: RawMatrix, queue: Queue, borrow: bool, like: Pattern | None) -> ValueOrder:
    shape = raw.values_shape or raw.values.shape
    if raw.format == "dense":
        return ValueOrder(like if like is not None and like.is_dense else Pattern.dense(queue, raw.shape), shape)
    if raw.format == "dia":
        offsets = queue.take(raw.indices[0], INT, borrow=True)
        coordinates = coordinates_of_diagonals(queue, offsets, raw.values.shape[1], raw.shape)
    elif raw.format == "coo":
        coordinates = [_as_indices(queue, array) for array in raw.indices]
    else:
        starts, inner = (_as_indices(queue, array) for array in raw.indices)
        if like is not None and raw.format == "csr" and like.has_indices(starts, inner):
            return ValueOrder(like, shape)
        compressed = raw.shape if raw.format == "csr" else (raw.shape[1], raw.shape[0])
        is_malformed, is_canonical, pattern = survey(queue, compressed, starts, inner, raw.may_be_padded)
        if is_malformed:
            raw.refuse_as_malformed()
        if is_canonical and raw.format == "csr":
            if not borrow:
                pattern.starts, pattern.columns = queue.own(starts), queue.own(inner)
            return ValueOrder(pattern, shape)
        coordinates = [expanded(queue, starts, inner.size), inner][:: 1 if raw.format == "csr" else -1]
        del starts, inner, pattern
    order = sort_coordinates(queue, raw.shape, coordinates, raw.may_be_padded or raw.format == "dia")
    if order is None:
        raw.refuse_as_malformed()
    return replace(order, shape=shape)


def _as_indices(queue: Queue, given: Vector) -> Array:
    """Unsigned, with 32 bits. An index that was negative, or too large for that, is still out of range.

    They may be in the caller's memory.
    """
    if given.dtype.itemsize == 4 and given.dtype.isnative and given.dtype.kind in "iu":
        return queue.take(
            given.as_type(INDEX) if isinstance(given, DeviceArray) else given.view(INDEX), INDEX, borrow=True
        )
    wide = queue.take(given, INT, borrow=True)
    narrow = queue.empty(wide.size, INDEX)
    queue.run(narrow_indices, wide.size, wide, narrow)
    return narrow


@SetUpKernel
def narrow_indices(first: int, end: int, step: int, wide: Words, narrow: Indices) -> None:
    for k in range(first, end, step):
        narrow[k] = wide[k] if 0 <= wide[k] <= LARGEST_INDEX else LARGEST_INDEX
