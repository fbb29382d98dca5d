"""A matrix's diagonal: its signs, its sizes and its inverse."""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Reals, Values, Words, atomic_add, atomic_max, bits_of, inf, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.search import locate, system_of
from itersolve.support.dtypes import INDEX, DType, real_part

FIRST_FROM_THE_END, COUNT = range(2)  # of the rows that cannot be inverted


class Diagonal(NamedTuple):
    """Row `i` has `values[i * stride]`. With a stride of 0, `positions` is a pattern's `diagonal_at`."""

    queue: Queue
    values: Array
    positions: Array
    stride: int
    rows: int
    entries: int  # of one system
    systems: int

    @classmethod
    def of(cls, matrix: SparseMatrix) -> Diagonal:
        pattern = matrix.pattern
        stride, rows = pattern.width + 1 if pattern.is_dense else 0, matrix.shape[0]
        return cls(matrix.queue, matrix.values, pattern.diagonal_at, stride, rows, pattern.entries, matrix.systems)

    @classmethod
    def given(cls, queue: Queue, values: Array) -> Diagonal:
        return cls(queue, values, queue.empty(0, INDEX), 1, values.size, values.size, 1)

    def measure(self, sizes: Array, is_not_positive: Array) -> None:
        """Fills in the bits of each entry's size, and a flag for each system."""
        self.queue.run(measure_diagonal, self.systems * self.rows, *self[1:], sizes, is_not_positive)

    def inverse(self, dtype: DType, absolute: bool, forgiving: bool, report: Array) -> Array:
        """With `absolute`, of the entries' sizes. With `forgiving`, 1 stands in where there is none."""
        inverse = self.queue.empty(self.systems * self.rows, dtype)
        options = int(absolute), int(forgiving), 2 if dtype.kind == "c" else 1
        self.queue.run(invert_diagonal, inverse.size, *self[1:], *options, inverse.view(real_part(dtype)), report)
        return inverse


def sign_of_diagonal(matrix: SparseMatrix) -> int:
    """1 or -1 if it has that sign in every row but the empty ones, as a semidefinite matrix's has. Otherwise 0."""
    queue, pattern, signs = matrix.queue, matrix.pattern, matrix.queue.report(2)
    queue.run(find_signs, pattern.entries, *pattern.indices, *Diagonal.of(matrix)[1:], signs)
    is_not_positive, is_not_negative = queue.read(signs).tolist()
    return int(is_not_negative - is_not_positive if is_not_positive or is_not_negative else 1)


def diagonal_entry(
    values: Values, positions: Indices, stride: int, rows: int, entries: int, systems: int, item: int
) -> complex:
    """In double precision."""
    system = system_of(item, rows, systems)
    row = item - system * rows
    position = row * stride if stride else signed(positions[row]) - 1
    return values[system * entries + position] + 0.0 if position >= 0 else 0.0


@SetUpKernel
def measure_diagonal(
    first: int,
    end: int,
    step: int,
    values: Values,
    positions: Indices,
    stride: int,
    rows: int,
    entries: int,
    systems: int,
    sizes: Words,
    is_not_positive: Words,
) -> None:
    for item in range(first, end, step):
        entry, system = (
            diagonal_entry(values, positions, stride, rows, entries, systems, item),
            system_of(item, rows, systems),
        )
        sizes[item] = bits_of(abs(entry))
        if entry.real <= 0 and not is_not_positive[system]:
            is_not_positive[system] = 1


@SetUpKernel
def invert_diagonal(
    first: int,
    end: int,
    step: int,
    values: Values,
    positions: Indices,
    stride: int,
    rows: int,
    entries: int,
    systems: int,
    absolute: int,
    forgiving: int,
    parts: int,
    inverse: Reals,
    report: Words,
) -> None:
    failures = 0
    for item in range(first, end, step):
        entry = diagonal_entry(values, positions, stride, rows, entries, systems, item)
        value = inf if entry == 0 else 1 / abs(entry) if absolute else 1 / entry  # Numba raises on a complex zero
        real, imag = parts * item, parts * item + parts - 1
        inverse[imag] = value.imag
        inverse[real] = value.real
        # It is read back because single precision may overflow. A NaN is left for the solve to report.
        if abs(entry) < inf and not (abs(inverse[real]) < inf and abs(inverse[imag]) < inf):
            if forgiving:
                inverse[imag] = 0.0
                inverse[real] = 1.0
            else:
                if not failures:
                    atomic_max(report, FIRST_FROM_THE_END, systems * rows - item)
                failures += 1
    if failures:
        atomic_add(report, COUNT, failures)


@SetUpKernel
def find_signs(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    width: int,
    values: Values,
    positions: Indices,
    stride: int,
    rows: int,
    entries: int,
    systems: int,
    signs: Words,
) -> None:
    row = 0
    for k in range(first, end, step):
        row, _ = locate(starts, columns, width, rows, k, row)
        if values[k] != 0:
            diagonal = diagonal_entry(values, positions, stride, rows, entries, systems, row).real
            if diagonal <= 0 and not signs[0]:
                signs[0] = 1
            if diagonal >= 0 and not signs[1]:
                signs[1] = 1
