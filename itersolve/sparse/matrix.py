"""A matrix as data, on the CPU or on a GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Singles, Values, Words, atomic_max, inf
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array, GpuArray
from itersolve.sparse.limits import check_entries
from itersolve.sparse.pattern import Pattern, find_difference, survey
from itersolve.sparse.search import locate, position_of, system_of
from itersolve.support.dtypes import INDEX, DType

HostMatrix = Any  # a canonical SciPy CSR array, which has no annotations, or a C-contiguous 2-D array


@dataclass(eq=False)
class SparseMatrix:
    """Values on a pattern, which may be a dense one. A batch has the values of several systems, one after another."""

    pattern: Pattern
    values: Array
    systems: int = 1
    is_used_once: bool = False  # so a slow choice of storage may not pay

    def __post_init__(self) -> None:
        self.stacked(self.values)

    @classmethod
    def from_host(cls, matrix: HostMatrix, name: str) -> SparseMatrix:
        """Of a canonical matrix that the library has made. It shares the values."""
        if isinstance(matrix, np.ndarray):
            return cls(Pattern.dense(HOST, (matrix.shape[0], matrix.shape[1])), matrix.reshape(-1))
        check_entries(matrix.nnz, name)
        found = survey(HOST, matrix.shape, matrix.indptr.astype(INDEX), matrix.indices.astype(INDEX))
        assert found.is_canonical and not found.is_malformed
        return cls(found.pattern, matrix.data)

    @property
    def queue(self) -> Queue:
        return self.pattern.queue

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    def stacked(self, array: Array) -> Array:
        """Marks an array as having a part for each of this matrix's systems."""
        if self.systems > 1 and isinstance(array, GpuArray):
            array.systems = self.systems
        return array

    def astype(self, dtype: DType) -> SparseMatrix:
        return self if dtype == self.dtype else replace(self, values=converted(self.queue, self.values, dtype))

    @cached_property
    def on_host(self) -> HostMatrix:
        """For SciPy and NumPy. It must not be changed: on the CPU it is the same memory."""
        from scipy.sparse import csr_array

        read, pattern = self.queue.read, self.pattern
        if pattern.is_dense:
            return read(self.values).reshape(self.shape)
        starts, columns = read(pattern.starts), read(pattern.columns)
        if pattern.entries < 2**31:
            return csr_array((read(self.values), columns.view(np.int32), starts.view(np.int32)), self.shape)
        return csr_array((read(self.values), columns.astype(np.int64), starts.astype(np.int64)), self.shape)

    @cached_property
    def first_non_finite(self) -> int | None:
        """Its position among the values."""
        return first_non_finite(self.queue, self.values)

    def equals(self, other: SparseMatrix) -> bool:
        """Whether it has the same pattern, as one object, and the same values to the bit."""
        if self.pattern is not other.pattern or (self.dtype, self.systems) != (other.dtype, other.systems):
            return False
        own, others, differs = self.values.view(INDEX), other.values.view(INDEX), self.queue.report(1)
        self.queue.run(find_difference, own.size, own, others, differs)
        return not self.queue.read(differs)[0]

    def on_pattern(self, pattern: Pattern) -> SparseMatrix | None:
        """The same matrix with zeros where that has more entries. None if it lacks any."""
        own, queue = self.pattern, self.queue
        if own is pattern or (own.is_dense and pattern.is_dense):
            return replace(self, pattern=pattern)
        if own.entries > pattern.entries:
            return None
        values, is_missing = queue.zeros(self.systems * pattern.entries, self.dtype), queue.report(1)
        sizes = self.shape[0], own.entries, pattern.entries, self.systems
        queue.run(embed, self.values.size, *own.indices, *pattern.indices, *sizes, self.values, values, is_missing)
        return None if queue.read(is_missing)[0] else replace(self, pattern=pattern, values=values)


def converted(queue: Queue, values: Array, dtype: DType) -> Array:
    """Itself, if it has that type."""
    if values.dtype == dtype:
        return values
    queue.run(convert, values.size, values, result := queue.empty(values.size, dtype))
    return result


def first_non_finite(queue: Queue, values: Array) -> int | None:
    queue.run(find_non_finite, values.size, values, values.size, report := queue.report(1))
    from_the_end = int(queue.read(report)[0])
    return values.size - from_the_end if from_the_end else None


@SetUpKernel
def convert(first: int, end: int, step: int, values: Values, result: Singles) -> None:
    for k in range(first, end, step):
        result[k] = values[k]


@SetUpKernel
def find_non_finite(first: int, end: int, step: int, values: Values, size: int, from_the_end: Words) -> None:
    for k in range(first, end, step):
        if not (abs(values[k].real) < inf and abs(values[k].imag) < inf):
            atomic_max(from_the_end, 0, size - k)
            return


@SetUpKernel
def embed(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    width: int,
    new_starts: Indices,
    new_columns: Indices,
    new_width: int,
    rows: int,
    entries: int,
    new_entries: int,
    systems: int,
    values: Values,
    new_values: Values,
    is_missing: Words,
) -> None:
    row = 0
    for item in range(first, end, step):
        system = system_of(item, entries, systems)
        row, column = locate(starts, columns, width, rows, item - system * entries, row)
        position = position_of(new_starts, new_columns, new_width, row, column)
        if position < 0:
            is_missing[0] = 1
            return
        new_values[system * new_entries + position] = values[item]
