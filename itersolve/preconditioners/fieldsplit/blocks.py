"""Cuts a matrix into the blocks `[[A00, A01], [A10, A11]]` of two fields, on its own device."""

from __future__ import annotations

import weakref
from functools import cached_property
from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, signed
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.preconditioners.fieldsplit.fields import Field, Partition, place_in
from itersolve.preconditioners.fieldsplit.schur import SchurDiagonal
from itersolve.sparse.coordinates import ValueOrder, compressed, sort_coordinates
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.search import row_of
from itersolve.support.dtypes import INDEX


class Blocks(NamedTuple):
    leading: MatrixOperator
    schur: MatrixOperator  # close to the Schur complement times its sign
    sign: int
    is_schur_diagonal: bool
    layout: Layout
    whole: SparseMatrix

    def coupling(self) -> SparseMatrix:
        """A01."""
        return self.layout.coupling.matrix(self.whole.values, self.whole.dtype)


class Layout:
    """Where a pattern's entries go. Each block is sorted out when it is first needed, and kept for the next values."""

    def __init__(self, pattern: Pattern, partition: Partition) -> None:
        self.pattern, self._partition = pattern, partition

    @cached_property
    def leading(self) -> ValueOrder:
        return self._block(self._partition.first, self._partition.first)

    @cached_property
    def coupling(self) -> ValueOrder:
        return self._block(self._partition.first, self._partition.second)

    @cached_property
    def schur(self) -> Pattern:
        second = self._partition.second
        return self._block(second, second, added_diagonal=second.space.size).pattern

    def _block(self, rows: Field, columns: Field, added_diagonal: int = 0) -> ValueOrder:
        pattern, queue, shape = self.pattern, self.pattern.queue, (rows.space.size, columns.space.size)
        coordinates = [queue.empty(pattern.entries + added_diagonal, INDEX) for _ in range(2)]
        whole = pattern.starts, pattern.columns, pattern.shape[0], pattern.entries, self._partition.places
        queue.run(locate_in_block, coordinates[0].size, *whole, rows.offset, columns.offset, *shape, *coordinates)
        order = sort_coordinates(queue, shape, coordinates, may_be_padded=True)
        assert order is not None
        return order


class Splitter:
    """It keeps the latest matrix's blocks: choosing a method asks for them, and then the set-up does."""

    def __init__(self, partition: Partition, given_schur: MatrixOperator | None) -> None:
        self.partition, self.given_schur = partition, given_schur
        self._latest: tuple[weakref.ref[LinearOperator], Blocks] | None = None

    def blocks(self, A: LinearOperator) -> Blocks:
        assert isinstance(A, MatrixOperator)
        if self._latest is None or self._latest[0]() is not A:
            with A.queue.busy():
                self._latest = weakref.ref(A), self._split(A, self._latest and self._latest[1])
        return self._latest[1]

    def _split(self, A: MatrixOperator, old: Blocks | None) -> Blocks:
        partition, whole = self.partition, compressed(A.matrix) if A.matrix.pattern.is_dense else A.matrix
        layout = old.layout if old and old.layout.pattern is whole.pattern else Layout(whole.pattern, partition)

        def operator(matrix: SparseMatrix, name: str, field: Field, before: MatrixOperator | None) -> MatrixOperator:
            block = MatrixOperator(matrix, None, name, field.space) if before is None else before.with_matrix(matrix)
            if A.hermitian:  # a block's own entries may be too small to excuse the rounding of the whole
                block.hermitian = True
            return block

        leading = layout.leading.matrix(whole.values, whole.dtype)
        diagonal = SchurDiagonal.of(whole, partition)
        if (schur := self.given_schur) is not None:
            is_diagonal = schur.matrix.pattern.entries <= schur.rows
        else:
            approximation, is_diagonal = diagonal.approximation(whole, partition, layout.schur), diagonal.is_all
            schur = operator(approximation, "S", partition.second, old.schur if old else None)
        first = operator(leading, "A00", partition.first, old.leading if old else None)
        return Blocks(first, schur, diagonal.sign, is_diagonal, layout, whole)


@SetUpKernel
def locate_in_block(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    rows: int,
    entries: int,
    places: Indices,
    row_offset: int,
    column_offset: int,
    height: int,
    width: int,
    block_rows: Indices,
    block_columns: Indices,
) -> None:
    """Entries outside the block become padding. Items after the last entry are the block's diagonal."""
    row = 0
    for k in range(first, end, step):
        i = j = k - entries
        if k < entries:
            row = row_of(starts, rows, k, row)
            i = place_in(places, row_offset, height, row)
            j = place_in(places, column_offset, width, signed(columns[k]))
        block_rows[k], block_columns[k] = (i, j) if i >= 0 and j >= 0 else (height, 0)
