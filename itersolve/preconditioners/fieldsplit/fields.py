"""Divides the unknowns into two fields: as the caller says, or by the zeros on the diagonal."""

from __future__ import annotations

from dataclasses import dataclass

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Reals, Values, Words, atomic_max, claim, signed
from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Component, Space, Untraced
from itersolve.gpu.arrays import Vector
from itersolve.gpu.memory import Array
from itersolve.sparse.diagonal import Diagonal, diagonal_entry
from itersolve.sparse.formats.selection import Selection
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.scan import exclusive_scan
from itersolve.support.dtypes import INDEX, INT, REAL, single

OUT_OF_RANGE, REPEATED = range(2)  # the first such index and the first such row, each counted from the end
_FACTOR = single(REAL)  # zeros and ones in it widen no vector


@dataclass(eq=False)
class Field(Component):
    restriction: Selection  # takes its unknowns out of a whole vector
    extension: Selection  # puts them back, among zeros
    offset: Untraced[int]  # the place of its first unknown

    @property
    def space(self) -> Space:
        return self.restriction.rows


@dataclass(eq=False)
class Partition:
    places: Array  # of each row, counted from 1, if the first field were followed by the second
    first: Field
    second: Field

    @classmethod
    def given(cls, queue: Queue, whole: Space, fields: tuple[Vector, Vector]) -> Partition:
        rows, sizes = whole.size, [field.shape[0] for field in fields]
        if sum(sizes) != rows:
            raise ValueError(
                f"fields has {sizes[0]:,} and {sizes[1]:,} indices, but A has {rows:,} rows: each must be in one field"
            )
        queue.follow(fields)
        places = queue.zeros(rows, INDEX)
        for number, offset in enumerate((0, sizes[0])):
            indices, report = queue.take(fields[number], INT, borrow=True), queue.report(2)
            queue.run(claim_rows, indices.size, indices, indices.size, offset, rows, places, report)
            out_of_range, repeated = queue.read(report).tolist()
            if out_of_range:
                position = indices.size - out_of_range
                index = queue.read(indices)[position]
                raise ValueError(f"fields[{number}][{position}] is {index}, but the rows of A are 0 to {rows - 1}")
            if repeated:
                raise ValueError(f"fields has row {rows - repeated} twice: each row of A must be in just one field")
        return cls._of(queue, whole, places, sizes[0])

    @classmethod
    def by_diagonal(cls, matrix: SparseMatrix, whole: Space) -> Partition:
        """The second field has the rows whose diagonal entry is zero."""
        queue, rows = matrix.queue, whole.size
        earlier, places = queue.zeros(rows + 1, INDEX), queue.empty(rows, INDEX)
        queue.run(mark_nonzero_diagonal, rows, *Diagonal.of(matrix)[1:], earlier)
        if (leading := exclusive_scan(queue, earlier).total) in (0, rows):
            raise ValueError(
                f"FieldSplit finds its fields from the zeros on the diagonal of A, which has "
                f"{'none' if leading == rows else 'nothing else'}: give M=FieldSplit(fields), with two arrays of rows"
            )
        queue.run(place_by_marks, rows, earlier, leading, places)
        return cls._of(queue, whole, places, leading)

    @classmethod
    def _of(cls, queue: Queue, whole: Space, places: Array, leading: int) -> Partition:
        def field(name: str, offset: int, size: int) -> Field:
            space, members = Space(size), queue.empty(size, INDEX)
            sources, factors = queue.empty(whole.size, INDEX), queue.empty(whole.size, _FACTOR)
            queue.run(list_field, whole.size, places, offset, size, members, sources, factors)
            restriction = Selection(f"to_{name}", space, whole, _FACTOR, members, None)
            return Field(restriction, Selection(f"from_{name}", whole, space, _FACTOR, sources, factors), offset)

        return cls(places, field("first", 0, leading), field("second", leading, whole.size - leading))


def place_in(places: Indices, offset: int, size: int, row: int) -> int:
    """The row's number within the field that has this offset and size, or -1."""
    place = signed(places[row]) - 1 - offset
    return place if 0 <= place < size else -1


@SetUpKernel
def claim_rows(
    first: int, end: int, step: int, indices: Words, size: int, offset: int, rows: int, places: Indices, report: Words
) -> None:
    for k in range(first, end, step):
        row = indices[k]
        if row < 0 or row >= rows:
            atomic_max(report, OUT_OF_RANGE, size - k)
        elif claim(places, row, offset + k + 1):
            atomic_max(report, REPEATED, rows - row)


@SetUpKernel
def mark_nonzero_diagonal(
    first: int,
    end: int,
    step: int,
    values: Values,
    positions: Indices,
    stride: int,
    rows: int,
    entries: int,
    systems: int,
    marks: Indices,
) -> None:
    for row in range(first, end, step):
        marks[row] = diagonal_entry(values, positions, stride, rows, entries, systems, row) != 0


@SetUpKernel
def place_by_marks(first: int, end: int, step: int, earlier: Indices, marked: int, places: Indices) -> None:
    """`earlier` counts the marked rows before each."""
    for row in range(first, end, step):
        before = signed(earlier[row])
        places[row] = 1 + (before if earlier[row + 1] > earlier[row] else marked + row - before)


@SetUpKernel
def list_field(
    first: int,
    end: int,
    step: int,
    places: Indices,
    offset: int,
    size: int,
    members: Indices,
    sources: Indices,
    factors: Reals,
) -> None:
    for row in range(first, end, step):
        place = place_in(places, offset, size, row)
        sources[row], factors[row] = max(place, 0), 1.0 if place >= 0 else 0.0
        if place >= 0:
            members[place] = row
