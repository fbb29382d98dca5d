"""A distributed matrix as the `A` of a solve. All that it tells is about the whole, and the same on every rank."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TypeVar

import numpy as np

from itersolve.compiler.halo import DistributedSpace
from itersolve.compiler.matrix import Matrix
from itersolve.distributed.arrays import picked
from itersolve.distributed.parted import PartedRows
from itersolve.distributed.rows import LocalRows
from itersolve.distributed.stored import WithHalo
from itersolve.gpu.arrays import Vector
from itersolve.gpu.memory import Array
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.sparse.diagonal import sign_of_diagonal
from itersolve.sparse.formats.csr import CsrMatrix
from itersolve.sparse.formats.diagonals import DiagonalMatrix
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.sparse.matrix import SparseMatrix, first_non_finite
from itersolve.sparse.probes import size_of_terms
from itersolve.sparse.row_sizes import RowSizes, raise_to_largest_entries
from itersolve.sparse.symmetry import ROUNDINGS, classify
from itersolve.support.dtypes import INT, DType, HostArray, in_precision_of, widest

T = TypeVar("T")


class DistributedOperator(MatrixOperator):
    """Its `matrix` is the square block on this rank's diagonal. Its `rows` are those of all ranks."""

    def __init__(self, local: LocalRows, hermitian: bool | None, space: DistributedSpace) -> None:
        self._parted = PartedRows.of(local)
        super().__init__(SparseMatrix(local.split.surveyed, self._parted.own.values), hermitian, "A", space)
        self.local, self.ranks = local, space.ranks
        self._classified: dict[bool, tuple[HostArray, HostArray]] = {}

    def together(self) -> AbstractContextManager[None]:
        return self.ranks.together()

    def agreed(self, own: T, combine: Callable[[list[T]], T]) -> T:
        reports = self.ranks.gathered((own, self.space.size))
        return combine([value for value, rows in reports if rows] or [reports[0][0]])

    def successor(self, local: LocalRows) -> DistributedOperator:
        assert isinstance(self.space, DistributedSpace)
        return DistributedOperator(local, self.told_hermitian, self.space)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple({id(array): array for array in (*super().arrays, *self.local.blocks.parts)}.values())

    @cached_property
    def is_finite(self) -> bool:
        return self.agreed(first_non_finite(self.queue, self.local.blocks.values) is None, all)

    def entries(self, needed_by: str, advice: str) -> SparseMatrix:
        """The block has a NaN, as far as a caller can tell, if any rank's rows have one."""
        vars(self.matrix)["first_non_finite"] = None if self.is_finite else 0
        return self.matrix

    @cached_property
    def sign_of_diagonal(self) -> int:
        has_entries = self.local.blocks.pattern.entries > 0
        signs = set(self.ranks.gathered(sign_of_diagonal(self.matrix) if has_entries else None)) - {None}
        return 0 if len(signs) > 1 else next(iter(signs), 1) or 0

    def classified(self, tests_symmetry: bool) -> tuple[HostArray, HostArray]:
        if tests_symmetry not in self._classified:
            hermitian, positive = classify(self.matrix, tests_symmetry, self._row_sizes)
            own = bool(hermitian[0]), not tests_symmetry or self._mirrors_match(), bool(positive[0])
            within, between, positives = np.all(self.ranks.gathered(own), axis=0)
            self._classified[tests_symmetry] = np.array([within and between]), np.array([positives])
        return self._classified[tests_symmetry]

    def _mirrors_match(self) -> bool:
        """Each entry in a ghost's column goes to that one's owner, who compares it with its mirror image."""
        (rows, ghosts), columns, partition = self.local.split.ghost_entries, self.local.columns, self.local.rows
        values, sizes = self.queue.read(self._parted.ghosts.values), self._row_sizes.values
        owners = partition.owners(columns.ghosts[ghosts])
        order, routes = np.argsort(owners, kind="stable"), partition.routes_to(owners)
        their_rows, their_columns, their_values, their_sizes = (
            self.ranks.trade(array[order], routes)
            for array in (rows + partition.first, columns.ghosts[ghosts], values, picked(self.queue, sizes, rows))
        )
        own_rows, count = their_columns - partition.first, len(columns.ghosts) + 1
        ghost = np.searchsorted(columns.ghosts, their_rows)
        keys, wanted = np.append(rows * count + ghosts, np.iinfo(INT).max), own_rows * count + ghost
        found = np.searchsorted(keys, wanted)
        is_stored = (keys[found] == wanted) & (np.append(columns.ghosts, -1)[ghost] == their_rows)
        with np.errstate(all="ignore"):
            gaps = abs(np.where(is_stored, np.append(values, 0)[found], 0) - their_values.conj())
            scales = np.sqrt(their_sizes) * np.sqrt(picked(self.queue, sizes, own_rows))
            return not (gaps > ROUNDINGS * np.finfo(self.dtype).eps * scales).any()

    @cached_property
    def _row_sizes(self) -> RowSizes:
        sizes, ghosts = RowSizes.of(self.matrix), self._parted.ghosts
        layout = *ghosts.pattern.indices, ghosts.nodes, ghosts.pattern.entries, 1
        self.queue.run(raise_to_largest_entries, ghosts.pattern.entries, *layout, ghosts.values, sizes.values.view(INT))
        return sizes

    def size_of_terms(self, x: Vector, unit: float) -> float:
        own = self.queue.take(x, widest(np.result_type(self.dtype, x.dtype)), borrow=True)
        whole, extended = self.local.blocks, self.local.columns.with_ghosts(self.queue, own, 1)
        size = size_of_terms(SparseMatrix(whole.pattern, whole.values), self._row_sizes.values, extended, unit)
        return math.hypot(*self.ranks.gathered(size))

    def _store(self, dtype: DType) -> Matrix:
        """Never with long rows cut: that takes more stages, and every rank's plan must have the same."""
        matrix = self.matrix.astype(in_precision_of(self.dtype, dtype))
        kind: type[StoredMatrix] = DiagonalMatrix if DiagonalMatrix.suits(matrix) else CsrMatrix
        return WithHalo.of(kind.of(matrix, self.name, self.space, self.space), self._parted)

    def stored_in(self, precision: DType, dtype: DType) -> Matrix:
        """A copy of what is stored for a solve of that type, perhaps with fewer digits."""
        stored = self.stored(dtype)
        assert isinstance(stored, WithHalo) and isinstance(stored.own, StoredMatrix)
        narrow = in_precision_of(self.dtype, precision)
        return stored if narrow == stored.dtype else WithHalo.of(stored.own.rounded(narrow), self._parted)
