"""Near null vectors, or *modes*: a row of entries for each row of the matrix."""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import ZERO, Indices, Reals, Values, Words, signed, sqrt
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg.aggregation import NO_LABEL, Aggregates
from itersolve.sparse.sorting import POSITION_MASK, sorted_rows
from itersolve.support.dtypes import INDEX, DType

INDEPENDENCE = 2**43  # a mode counts as dependent if less than one part in so many of its square is its own


class Modes(NamedTuple):
    values: Array
    number: int


def rigid_body_modes(queue: Queue, nodes: int, size: int, dtype: DType, coordinates: Array | None = None) -> Modes:
    """A translation for each unknown of a node. With coordinates, the rotations follow."""
    count = size if coordinates is None else size * (size + 1) // 2
    modes = queue.zeros(nodes * size * count, dtype)
    queue.run(write_translations, nodes * size, size, count, modes)
    if coordinates is not None:
        queue.run(write_rotations, nodes, size, count, coordinates, modes)
    return Modes(modes, count)


def orthonormalised(queue: Queue, modes: Array, count: int, size: int, aggregates: Aggregates) -> tuple[Array, Array]:
    """Factors each aggregate's rows as `Q R`, by Cholesky's method. The `R` are the next level's modes.

    A mode that depends on earlier ones there becomes a zero column of `Q`.
    """
    nodes = aggregates.labels.size
    members = sorted_rows(queue, (aggregates.number, 1), [aggregates.labels, queue.zeros(nodes, INDEX)], True)
    assert members is not None
    Q, R = queue.zeros(modes.size, modes.dtype), queue.zeros(aggregates.number * count**2, modes.dtype)
    queue.run(multiply_modes, R.size, members.starts, members.keys, size, count, modes, R, work=members.longest)
    queue.run(factor, aggregates.number, count, R, work=count**2)
    queue.run(substitute, nodes * size, aggregates.labels, size, count, modes, R, Q, work=count**2)
    return Q, R


@SetUpKernel
def write_translations(first: int, end: int, step: int, size: int, count: int, modes: Values) -> None:
    for row in range(first, end, step):
        modes[row * count + row % size] = 1.0


@SetUpKernel
def write_rotations(first: int, end: int, step: int, size: int, count: int, coordinates: Reals, modes: Values) -> None:
    """About the first node: about a distant origin, they would be nearly translations."""
    for node in range(first, end, step):
        for turn in range(count - size):
            a, b = turn, (turn + 1) % size
            modes[(node * size + a) * count + size + turn] = coordinates[b] - coordinates[node * size + b]
            modes[(node * size + b) * count + size + turn] = coordinates[node * size + a] - coordinates[a]


@SetUpKernel
def multiply_modes(
    first: int, end: int, step: int, starts: Indices, members: Words, size: int, count: int, modes: Values, gram: Values
) -> None:
    """The upper triangle."""
    for item in range(first, end, step):
        label, left, right, total = item // (count * count), item // count % count, item % count, ZERO
        if left <= right:
            for k in range(signed(starts[label]), signed(starts[label + 1])):
                node = members[k] & POSITION_MASK
                for row in range(node * size, node * size + size):
                    total += modes[row * count + left].conjugate() * modes[row * count + right]
            gram[item] = total


@SetUpKernel
def factor(first: int, end: int, step: int, count: int, R: Values) -> None:
    for label in range(first, end, step):
        origin = label * count * count
        for row in range(count):
            square, inverse = R[origin + row * count + row].real, 0.0
            for column in range(row, count):
                rest = R[origin + row * count + column]
                for above in range(row):
                    rest -= R[origin + above * count + row].conjugate() * R[origin + above * count + column]
                if column == row and INDEPENDENCE * rest.real > square:
                    inverse = 1 / sqrt(rest.real)
                R[origin + row * count + column] = rest * inverse


@SetUpKernel
def substitute(
    first: int, end: int, step: int, labels: Indices, size: int, count: int, modes: Values, R: Values, Q: Values
) -> None:
    for row in range(first, end, step):
        label = signed(labels[row // size])
        for mode in range(0 if label == NO_LABEL else count):
            rest, column = modes[row * count + mode], label * count * count + mode
            for earlier in range(mode):
                rest -= Q[row * count + earlier] * R[column + earlier * count]
            length = R[column + mode * count].real
            Q[row * count + mode] = rest * (1 / length if length else 0.0)
