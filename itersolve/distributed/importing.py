"""Takes in a rank's rows, whose columns are global, and makes the next operator at an update."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import NoReturn

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words, atomic_add, signed
from itersolve.backends.queue import Queue
from itersolve.distributed.arrays import picked
from itersolve.distributed.numbering import Numbering, Partition
from itersolve.distributed.operator import DistributedOperator
from itersolve.distributed.rows import LocalRows
from itersolve.gpu.arrays import Vector
from itersolve.gpu.memory import Array
from itersolve.operators.given import Given
from itersolve.operators.linear_operator import LinearOperator
from itersolve.solving.changes import Changes, check_fits
from itersolve.sparse.block_matrix import BlockMatrix
from itersolve.sparse.coordinates import ValueOrder
from itersolve.sparse.importing import LARGEST_INDEX, import_matrix
from itersolve.sparse.inputs import not_finite
from itersolve.sparse.limits import check_rows
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.raw import RawMatrix
from itersolve.support.dtypes import INDEX, INT, DType, HostArray


@dataclass(eq=False, kw_only=True)
class RawRows(RawMatrix):
    """In CSR or COO. Its `shape` is that of the block on the diagonal, which a solver checks its vectors by."""

    partition: Partition

    @classmethod
    def of(cls, raw: RawMatrix, partition: Partition, dtype: DType, blocksize: int) -> RawRows:
        own = replace(raw, name="A", shape=(partition.own, partition.own), rounded_to=dtype, blocksize=blocksize)
        return cls(**vars(own), partition=partition)

    def with_shape(self, columns: int) -> RawMatrix:
        parts = {field.name: getattr(self, field.name) for field in fields(RawMatrix)}
        return replace(RawMatrix(**parts), shape=(self.partition.own, columns))


@dataclass(eq=False, kw_only=True)
class _Renumbered(RawMatrix):
    original: RawMatrix  # with its global columns, for the words of an error

    def refuse_as_malformed(self) -> NoReturn:
        self.original.refuse_as_malformed()


class DistributedChanges(Changes):
    _columns: Numbering  # of the first matrix

    def first(
        self, given: Given, queue: Queue, hermitian: bool | None, dtype: DType, *, borrow: bool, checks_values: bool
    ) -> LinearOperator:
        assert isinstance(given, RawRows)
        queue.expect(given.stored_values)
        local, self._order = _imported(given, queue, dtype, borrow, like=None)
        self._columns, self._takes_values = local.columns, given.values_shape is not None
        return DistributedOperator(local, hermitian, given.partition.space())

    def with_operator(self, old: LinearOperator, given: Given) -> LinearOperator:
        assert isinstance(old, DistributedOperator)
        if not isinstance(given, RawRows):
            raise TypeError("the solver's matrix is distributed, so the new A must be a DistributedMatrix too")
        if given.partition.ranks is not old.ranks or not np.array_equal(given.partition.bounds, old.local.rows.bounds):
            raise ValueError("the new A must have the solver's communicator, and the same rows on each rank")
        check_fits(given.dtype, "the new A", old.dtype)
        return old.successor(_imported(given, old.queue, old.dtype, False, old.local)[0])

    @property
    def value_order(self) -> ValueOrder:
        if not self._takes_values:
            raise ValueError("across ranks, values= needs rows that were given in CSR, CSC, COO or BSR: use update(A)")
        return super().value_order

    def with_values(
        self, old: LinearOperator, values: Vector, systems: int | None = None, is_checked: bool = True
    ) -> DistributedOperator:
        assert isinstance(old, DistributedOperator)
        matrix = self.value_order.matrix(values, old.dtype)
        new = old.successor(LocalRows(BlockMatrix(matrix.pattern, matrix.values), old.local.rows, self._columns))
        new.is_checked = is_checked and isinstance(values, np.ndarray)
        return new


def _imported(
    given: RawRows, queue: Queue, dtype: DType, borrow: bool, like: LocalRows | None
) -> tuple[LocalRows, ValueOrder]:
    """If every rank's pattern is that of `like`, all that was worked out from it is kept."""
    queue.follow(given.arrays)
    starts_or_rows, numbers = given.indices
    is_narrow = numbers.dtype == np.int32
    numbers_here = queue.take(numbers, numbers.dtype if is_narrow else INT, borrow=True)
    columns = Numbering.with_ghosts_among(given.partition, _ghosts_in(queue, numbers_here, given.partition))
    check_rows(columns.size, "with its ghosts, this rank's part of A")
    local, shared = queue.empty(numbers_here.size, INDEX), _bounds(given.partition)
    queue.run(
        number_locally, local.size, numbers_here, *shared, queue.take(columns.ghosts, INT), len(columns.ghosts), local
    )
    parts = vars(replace(given.with_shape(columns.size), indices=(starts_or_rows, local)))  # type: ignore[arg-type]
    renumbered = _Renumbered(**parts, original=given.with_shape(given.partition.total))
    may_be_alike = like is not None and np.array_equal(like.columns.ghosts, columns.ghosts)
    known = like.blocks.pattern if like is not None and may_be_alike else None
    matrix, order = import_matrix(renumbered, queue, dtype, borrow=borrow, like=known)
    _check_finite(matrix, columns)
    if like is not None:
        on_known = None if known is None else matrix.on_pattern(known)
        if all(given.partition.ranks.gathered(on_known is not None)) and on_known is not None:
            return replace(like, blocks=BlockMatrix(on_known.pattern, on_known.values)), order
    return LocalRows(BlockMatrix(matrix.pattern, matrix.values), given.partition, columns), order


def _bounds(partition: Partition) -> tuple[int, int, int]:
    return partition.first, partition.first + partition.own, partition.total


def _ghosts_in(queue: Queue, numbers: Array, partition: Partition) -> HostArray:
    """In any order, and some more than once. The first pass only counts them."""
    found = queue.empty(0, INT)
    for _ in range(2):
        queue.run(list_ghosts, numbers.size, numbers, *_bounds(partition), found.size, found, count := queue.report(1))
        if (needed := int(queue.read(count)[0])) == found.size:
            break
        found = queue.empty(needed, INT)
    return queue.read(found)


def _check_finite(matrix: SparseMatrix, columns: Numbering) -> None:
    if (position := matrix.first_non_finite) is not None:
        queue, place = matrix.queue, np.array([position])
        row = columns.partition.first + int(np.searchsorted(queue.read(matrix.pattern.starts), position, "right")) - 1
        column = columns.to_global(picked(queue, matrix.pattern.columns, place))[0]
        raise ValueError(not_finite(f"A[{row}, {column}]", picked(queue, matrix.values, place)[0]))


@SetUpKernel
def list_ghosts(
    first: int,
    end: int,
    step: int,
    columns: Words,
    low: int,
    high: int,
    total: int,
    room: int,
    ghosts: Words,
    count: Words,
) -> None:
    for k in range(first, end, step):
        column = signed(columns[k])
        if 0 <= column < low or high <= column < total:
            place = atomic_add(count, 0, 1)
            if place < room:
                ghosts[place] = column


@SetUpKernel
def number_locally(
    first: int,
    end: int,
    step: int,
    columns: Words,
    low: int,
    high: int,
    total: int,
    ghosts: Words,
    count: int,
    local: Indices,
) -> None:
    """One that is out of range stays so."""
    before = ghosts_below(ghosts, count, low)
    for k in range(first, end, step):
        column = signed(columns[k])
        if low <= column < high:
            local[k] = before + column - low
        elif 0 <= column < total:
            local[k] = ghosts_below(ghosts, count, column) + (high - low if column >= high else 0)
        else:
            local[k] = LARGEST_INDEX


def ghosts_below(ghosts: Words, count: int, column: int) -> int:
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        if ghosts[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low
