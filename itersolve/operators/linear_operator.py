"""The `A` of a solve, or a preconditioner's matrix, with what is known about it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TypeVar

from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Space
from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.gpu.arrays import Vector
from itersolve.gpu.memory import Array
from itersolve.sparse.diagonal import Diagonal
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.probes import size_of_terms
from itersolve.sparse.row_sizes import RowSizes
from itersolve.sparse.storage import stored_matrix
from itersolve.sparse.symmetry import classify, is_exactly_hermitian
from itersolve.support.dtypes import DType, HostArray, in_precision_of, real_part

T = TypeVar("T")
_ALONE = nullcontext()


class LinearOperator(ABC):
    """It never changes: an update makes another."""

    has_entries = has_diagonal = True
    is_opaque = False
    is_checked = True  # otherwise its values came on the device, and their faults are left for the solve to report
    hermitian: bool
    has_positive_diagonal: bool  # or may have, if it is not known

    def __init__(
        self, name: str, shape: tuple[int, ...], dtype: DType, space: Space, queue: Queue, told_hermitian: bool | None
    ) -> None:
        """`shape` is that of `x`, on this rank. `rows` counts those of all."""
        self.name, self.shape, self.dtype, self.space, self.rows = name, shape, dtype, space, space.total
        self.queue, self.told_hermitian = queue, told_hermitian
        self._stored: dict[DType, Matrix] = {}

    @property
    def arrays(self) -> tuple[Array, ...]:
        """Those that hold its entries, whatever their storage."""
        return ()

    @property
    def is_exactly_hermitian(self) -> bool:
        """Only then is a residual with `A` one with `Aᴴ` too. Without entries, the caller's word is all there is."""
        return self.hermitian

    @property
    def is_finite(self) -> bool:
        """As far as that can be known."""
        return True

    @property
    def row_sizes(self) -> Constant | None:
        """Of each row's largest entry, if the entries can be seen."""
        return None

    def together(self) -> AbstractContextManager[None]:
        """If it is distributed, what fails within this on one rank raises on all."""
        return _ALONE

    def agreed(self, own: T, combine: Callable[[list[T]], T]) -> T:
        """If it is distributed, what the ranks that have rows make of their values."""
        return own

    def entries(self, needed_by: str, advice: str) -> SparseMatrix:
        raise ValueError(f"{needed_by} needs the entries of {self.name}, which is an operator: {advice}")

    def stored(self, dtype: DType) -> Matrix:
        """The same object each time, so that a method and its preconditioner share one copy."""
        if dtype not in self._stored:
            self._stored[dtype] = self._store(dtype)
        return self._stored[dtype]

    @abstractmethod
    def _store(self, dtype: DType) -> Matrix: ...

    @abstractmethod
    def _diagonal(self) -> Diagonal: ...

    def _stacked(self, array: Array) -> Array:
        return array

    def inverse_diagonal(
        self, dtype: DType, needed_by: str | None, *, absolute: bool = False, checks: bool = True
    ) -> Constant:
        """If nothing needs it in full, there is 1 in place of a zero. Without `checks`, there is infinity."""
        if not self.has_diagonal:
            raise ValueError(f"{needed_by} needs the diagonal of {self.name}: give the Operator its diagonal=")
        diagonal, report = self._diagonal(), self.queue.report(2)
        own_dtype = real_part(dtype) if absolute or self.dtype.kind != "c" else in_precision_of(self.dtype, dtype)
        inverse = diagonal.inverse(own_dtype, absolute, needed_by is None, report)
        if needed_by is not None and checks and self.queue.can_wait:
            from_the_end, count = self.queue.read(report).tolist()
            if count:
                row = self.space.first + self.space.size - from_the_end
                others = f" and {count - 1:,} more" if count > 1 else ""
                raise ValueError(
                    f"{needed_by} divides by the diagonal of {self.name}, which is zero or too small to invert in row "
                    f"{row}{others}. Reorder the rows, or leave out both method and M"
                )
        return Constant(self._stacked(inverse), self.space)


class MatrixOperator(LinearOperator):
    def __init__(
        self, matrix: SparseMatrix, hermitian: bool | None = None, name: str = "A", space: Space | None = None
    ) -> None:
        rows = matrix.shape[0]
        super().__init__(name, (rows,), matrix.dtype, space or Space(rows), matrix.queue, hermitian)
        self.matrix = matrix
        self._predecessors: dict[DType, StoredMatrix] = {}

    @cached_property
    def hermitian(self) -> bool:  # type: ignore[override]
        if self.told_hermitian is not None:
            return self.told_hermitian
        hermitian, positive = self.classified(tests_symmetry=True)
        self.has_positive_diagonal = bool(positive.all())
        return bool(hermitian.all())

    @cached_property
    def is_exactly_hermitian(self) -> bool:
        return self.hermitian and is_exactly_hermitian(self.matrix, self._row_sizes)

    @cached_property
    def has_positive_diagonal(self) -> bool:  # type: ignore[override]
        return bool(self.classified(tests_symmetry=False)[1].all())

    def classified(self, tests_symmetry: bool) -> tuple[HostArray, HostArray]:
        return classify(self.matrix, tests_symmetry, self._row_sizes)

    @cached_property
    def _row_sizes(self) -> RowSizes:
        return RowSizes.of(self.matrix)

    @property
    def row_sizes(self) -> Constant:
        return Constant(self._row_sizes.values, self.space)

    @property
    def arrays(self) -> tuple[Array, ...]:
        pattern = self.matrix.pattern
        return self.matrix.values, pattern.starts, pattern.columns, pattern.diagonal_at

    @property
    def is_finite(self) -> bool:
        return self.matrix.first_non_finite is None

    def entries(self, needed_by: str, advice: str) -> SparseMatrix:
        return self.matrix

    def size_of_terms(self, x: Vector, unit: float) -> float:
        return size_of_terms(self.matrix, self._row_sizes.values, x, unit)

    def with_matrix(self, matrix: SparseMatrix, is_checked: bool = True) -> MatrixOperator:
        """Its successor. On the same pattern, that keeps the format."""
        new = MatrixOperator(matrix, self.told_hermitian, self.name, self.space)
        new.is_checked = is_checked
        if matrix.pattern is self.matrix.pattern:
            new._keep_formats_of(self)
        return new

    def _keep_formats_of(self, old: MatrixOperator) -> None:
        self._predecessors = {dtype: each for dtype, each in old._stored.items() if isinstance(each, StoredMatrix)}

    def _store(self, dtype: DType) -> Matrix:
        if (old := self._predecessors.pop(dtype, None)) is not None:
            return old.with_values(self.matrix.astype(old.dtype))
        return stored_matrix(self.matrix, self.name, dtype, self.space, self.space)

    def _diagonal(self) -> Diagonal:
        return Diagonal.of(self.matrix)

    def _stacked(self, array: Array) -> Array:
        return self.matrix.stacked(array)
