"""Which of its neighbours a node depends on strongly. Aggregates form, and P is smoothed, along such links."""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import max_of_lanes, own_entries, sum_of_lanes
from itersolve.backends.primitives import ZERO, Bytes, Indices, Reals, Values, bits_of, from_bits, signed, sqrt
from itersolve.gpu.memory import Array
from itersolve.sparse.block_matrix import BlockMatrix, block_row
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.search import position_of, row_of
from itersolve.support.dtypes import BYTE, INDEX, REAL

# A link is strong from this share of the strongest. Stretched bilinear elements have false ones at 0.25.
THRESHOLD = 0.3
DOMINANCE = 8  # a row whose diagonal is so many times the rest is left to the smoother

# A hub has more neighbours than both of these. Smoothing P through it would fill the next level in, so it is left out:
# the smoother solves its own equation, and the method mends the one slow mode that this leaves.
HUB_NEIGHBOURS, HUB_NEIGHBOURS_IN_MEANS = 100, 10


class Links(NamedTuple):
    targets: Array  # for each entry: its column if the link is strong, or else its own row. A hub's are not written
    is_linked: Array  # for each node: whether it has a strong link, and is no hub


def most_neighbours(pattern: Pattern) -> int:
    """Of a node that is no hub."""
    return max(HUB_NEIGHBOURS, HUB_NEIGHBOURS_IN_MEANS * pattern.mean_row)


def find_hubs(*patterns: Pattern) -> Array:
    """A flag for each node that is a hub in any of the patterns. It is empty if there is none."""
    with_hubs = [pattern for pattern in patterns if pattern.longest_row > most_neighbours(pattern)]
    queue, nodes = patterns[0].queue, patterns[0].shape[0]
    is_hub = queue.zeros(nodes if with_hubs else 0, BYTE)
    for pattern in with_hubs:
        queue.run(flag_long_rows, nodes, pattern.starts, most_neighbours(pattern), is_hub)
    return is_hub


def strong_links(A: BlockMatrix, is_hub: Array) -> Links:
    """Of a matrix of 1 × 1 blocks."""
    links = Links(A.queue.empty(A.pattern.entries, INDEX), A.queue.zeros(A.nodes, BYTE))
    A.queue.run(find_links, A.nodes, *A.parts, is_hub.size, is_hub, bits_of(THRESHOLD), *links, work=A.pattern.row_work)
    return links


def between_nodes(A: BlockMatrix) -> BlockMatrix:
    """The Frobenius norms of the blocks, negative off the diagonal."""
    norms = A.queue.empty(A.pattern.entries, REAL)
    A.queue.run(measure_blocks, norms.size, *A.parts, A.nodes, A.height, norms, work=A.height**2)
    return BlockMatrix(A.pattern, norms)


def phase_of_diagonal(starts: Indices, columns: Indices, values: Values, row: int) -> tuple[complex, float]:
    """What turns the diagonal entry into its size, and that size."""
    position = position_of(starts, columns, 0, row, row)
    diagonal = values[position] if position >= 0 else ZERO
    size = abs(diagonal)
    return diagonal.conjugate() * (1 / size) if size else 1.0, size


@SetUpKernel
def flag_long_rows(first: int, end: int, step: int, starts: Indices, most: int, is_hub: Bytes) -> None:
    for row in range(first, end, step):
        if signed(starts[row + 1]) - signed(starts[row]) > most:
            is_hub[row] = 1


@SetUpKernel
def find_links(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    has_hubs: int,
    is_hub: Bytes,
    threshold: int,
    targets: Indices,
    is_linked: Bytes,
) -> None:
    """An entry pulls if its sign is opposite to the diagonal's. A link to a hub is kept, but sets no standard."""
    for row in range(first, end, step):
        if has_hubs and is_hub[row]:
            continue
        phase, diagonal = phase_of_diagonal(starts, columns, values, row)
        strongest, rest = 0.0, 0.0
        for k in own_entries(starts, row, lane, lanes):
            if columns[k] != row and not (has_hubs and is_hub[columns[k]]):
                strongest, rest = max(strongest, -(phase * values[k]).real), rest + abs(values[k])
        strongest, rest = max_of_lanes(strongest, lanes), sum_of_lanes(rest, lanes)
        is_linked[row] = is_coupled = strongest > 0 and DOMINANCE * rest > diagonal
        for k in own_entries(starts, row, lane, lanes):
            is_strong = is_coupled and -(phase * values[k]).real >= from_bits(threshold) * strongest
            targets[k] = signed(columns[k]) if is_strong or (has_hubs and is_hub[columns[k]]) else row


@SetUpKernel
def measure_blocks(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    nodes: int,
    size: int,
    norms: Reals,
) -> None:
    node = 0
    for k in range(first, end, step):
        node, total = row_of(starts, nodes, k, node), 0.0
        origin, stride = block_row(starts, node, size, size)
        for a in range(size):
            for b in range(size):
                value = values[origin + a * stride + k * size + b]
                total += (value * value.conjugate()).real
        norms[k] = sqrt(total) if columns[k] == node else -sqrt(total)
