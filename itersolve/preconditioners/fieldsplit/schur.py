"""Approximates the Schur complement `A11 − A10 A00⁻¹ A01` by `A11 − diag(A10 diag(A00)⁻¹ A01)`.

For Stokes flow that diagonal is close to the pressure's mass matrix over the viscosity, on any mesh. All of the product
would be a Laplacian, which is not.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import own_entries, sum_of_lanes
from itersolve.backends.primitives import ZERO, Indices, Values, Words, atomic_add, signed
from itersolve.gpu.memory import Array
from itersolve.preconditioners.fieldsplit.fields import Partition, place_in
from itersolve.sparse.diagonal import sign_of_diagonal
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.search import position_of

VOTES, HAS_OTHER_ENTRIES = range(2)  # the positive entries less the negative ones; a flag


class SchurDiagonal(NamedTuple):
    values: Array
    sign: int  # of most of them
    is_all: bool  # A11 has no other entries

    @classmethod
    def of(cls, A: SparseMatrix, partition: Partition) -> SchurDiagonal:
        queue, size, report = A.queue, partition.second.space.size, A.queue.report(2)
        values, given = queue.empty(size, A.dtype), _second_rows(A, partition)
        queue.run(estimate_diagonal, size, *given, A.pattern.diagonal_at, values, report, work=A.pattern.row_work)
        votes, has_other_entries = queue.read(report).tolist()
        return cls(values, -1 if votes < 0 else 1, not has_other_entries)

    def approximation(self, A: SparseMatrix, partition: Partition, pattern: Pattern) -> SparseMatrix:
        """Times the sign. The pattern is that of A11 with a full diagonal."""
        values = A.queue.empty(pattern.entries, A.dtype)
        given = *_second_rows(A, partition), self.values, self.sign, pattern.starts, pattern.columns
        A.queue.run(fill_approximation, pattern.shape[0], *given, values, work=A.pattern.row_work)
        return SparseMatrix(pattern, values)


def with_positive_diagonal(matrix: SparseMatrix) -> SparseMatrix:
    """Negated, if that makes it so."""
    if sign_of_diagonal(matrix) >= 0:
        return matrix
    values = matrix.queue.empty(matrix.values.size, matrix.dtype)
    matrix.queue.run(negate, values.size, matrix.values, values)
    return replace(matrix, values=values)


def _second_rows(A: SparseMatrix, partition: Partition) -> tuple[Array | int, ...]:
    second = partition.second
    rows = second.restriction.sources, partition.places, second.offset, second.space.size
    return A.pattern.starts, A.pattern.columns, A.values, *rows


@SetUpKernel
def estimate_diagonal(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    members: Indices,
    places: Indices,
    offset: int,
    size: int,
    diagonal_at: Indices,
    estimate: Values,
    report: Words,
) -> None:
    votes = 0
    for place in range(first, end, step):
        row, total = signed(members[place]), ZERO
        for k in own_entries(starts, row, lane, lanes):
            column = signed(columns[k])
            if column == row:
                total += values[k]
            elif place_in(places, offset, size, column) >= 0:
                if values[k] != 0 and not report[HAS_OTHER_ENTRIES]:
                    report[HAS_OTHER_ENTRIES] = 1
            else:
                pivot, mirror = signed(diagonal_at[column]) - 1, position_of(starts, columns, 0, column, row)
                if pivot >= 0 and mirror >= 0 and values[pivot] != 0:
                    total -= (ZERO + values[k]) / values[pivot] * values[mirror]
        total = sum_of_lanes(total, lanes)
        if lane == 0:
            estimate[place] = total
            votes += 1 if total.real > 0 else -1 if total.real < 0 else 0
    if votes:
        atomic_add(report, VOTES, votes)


@SetUpKernel
def fill_approximation(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    members: Indices,
    places: Indices,
    offset: int,
    size: int,
    estimate: Values,
    sign: int,
    new_starts: Indices,
    new_columns: Indices,
    new_values: Values,
) -> None:
    for place in range(first, end, step):
        for k in own_entries(starts, signed(members[place]), lane, lanes):
            column = place_in(places, offset, size, signed(columns[k]))
            if column >= 0 and column != place:
                new_values[position_of(new_starts, new_columns, 0, place, column)] = sign * values[k]
        if lane == 0:
            new_values[position_of(new_starts, new_columns, 0, place, place)] = sign * estimate[place]


@SetUpKernel
def negate(first: int, end: int, step: int, values: Values, negated: Values) -> None:
    for k in range(first, end, step):
        negated[k] = -values[k]
