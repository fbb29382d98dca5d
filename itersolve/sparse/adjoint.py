"""The conjugate transpose of a matrix, on its own device. A pattern is sorted once, and later values are gathered."""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.pattern import Pattern, survey
from itersolve.sparse.search import system_of
from itersolve.sparse.sorting import POSITION_MASK
from itersolve.sparse.transposing import transposed
from itersolve.support.dtypes import INDEX


class _Transpose(NamedTuple):
    pattern: Pattern | None  # None for a symmetric one, which would otherwise keep itself alive
    sources: Array  # the position that each of its entries has in the other


def adjoint(matrix: SparseMatrix) -> SparseMatrix:
    """Of each system. Matrices that share a pattern have adjoints that share one."""
    queue, pattern, systems = matrix.queue, matrix.pattern, matrix.systems
    rows, width = pattern.shape
    if pattern.is_dense:
        turned = pattern if rows == width else Pattern.dense(queue, (width, rows))
        return SparseMatrix(turned, adjoint_blocks(queue, matrix.values, rows, width), systems)
    own, sources = pattern.derived(_Transpose, lambda: _transpose(pattern))
    values = queue.empty(matrix.values.size, matrix.dtype)
    queue.run(gather_conjugates, values.size, sources, pattern.entries, systems, matrix.values, values)
    return SparseMatrix(own or pattern, values, systems)


def adjoint_blocks(queue: Queue, values: Array, height: int, width: int) -> Array:
    """Of dense matrices that follow one another. With blocks of 1 × 1, it is a conjugated copy."""
    queue.run(turn_blocks, values.size, height, width, values, turned := queue.empty(values.size, values.dtype))
    return turned


def _transpose(pattern: Pattern) -> _Transpose:
    queue, (rows, width), (starts, keys, _) = pattern.queue, pattern.shape, transposed(pattern)
    columns, sources = queue.empty(pattern.entries, INDEX), queue.empty(pattern.entries, INDEX)
    queue.run(split_keys, pattern.entries, keys, columns, sources)
    if rows == width and pattern.has_indices(starts, columns):
        return _Transpose(None, sources)
    return _Transpose(survey(queue, (width, rows), starts, columns).pattern, sources)


@SetUpKernel
def split_keys(first: int, end: int, step: int, keys: Words, columns: Indices, sources: Indices) -> None:
    for k in range(first, end, step):
        columns[k], sources[k] = keys[k] >> 32, keys[k] & POSITION_MASK


@SetUpKernel
def gather_conjugates(
    first: int, end: int, step: int, sources: Indices, entries: int, systems: int, values: Values, gathered: Values
) -> None:
    for item in range(first, end, step):
        start = system_of(item, entries, systems) * entries
        gathered[item] = values[start + signed(sources[item - start])].conjugate()


@SetUpKernel
def turn_blocks(first: int, end: int, step: int, height: int, width: int, values: Values, turned: Values) -> None:
    for item in range(first, end, step):
        place = item % (height * width)
        turned[item] = values[item - place + place % height * width + place // height].conjugate()
