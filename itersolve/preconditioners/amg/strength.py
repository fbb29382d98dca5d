"""Which of its neighbours a node depends on strongly. Aggregates form, and P is smoothed, along such links."""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import max_of_lanes, own_entries, sum_of_lanes
from itersolve.backends.primitives import ZERO, Bytes, Indices, Reals, Values, bits_of, from_bits, signed, sqrt
from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg.hubs import HUB
from itersolve.sparse.block_matrix import BlockMatrix, block_row
from itersolve.sparse.search import position_of, row_of
from itersolve.support.dtypes import BYTE, INDEX, REAL

# A link is strong from this share of the strongest. Stretched bilinear elements have false ones at 0.25.
THRESHOLD = 0.3
DOMINANCE = 8  # a row whose diagonal is so many times the rest is left to the smoother

# A node's part in aggregation. A leaf hangs on hubs alone.
LEFT_OUT, LEAF, ALONE, LINKED = range(4)


class Links(NamedTuple):
    targets: Array  # for each entry: its column if the link is strong, or else its own row. A giant's are not written
    roles: Array


def strong_links(A: BlockMatrix, hubs: Array, threshold: float = THRESHOLD) -> Links:
    """Of a matrix of 1 × 1 blocks."""
    links = Links(A.queue.empty(A.pattern.entries, INDEX), A.queue.zeros(A.nodes, BYTE))
    A.queue.run(find_links, A.nodes, *A.parts, hubs.size, hubs, bits_of(threshold), *links, work=A.pattern.mean_row)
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
    hubs: Bytes,
    threshold: int,
    targets: Indices,
    roles: Bytes,
) -> None:
    """An entry pulls if its sign is opposite to the diagonal's. A link to a hub is kept, but sets no standard."""
    for row in range(first, end, step):
        if has_hubs and hubs[row]:
            if hubs[row] == HUB:
                roles[row] = ALONE
                for k in own_entries(starts, row, lane, lanes):
                    targets[k] = row
            continue
        phase, diagonal = phase_of_diagonal(starts, columns, values, row)
        strongest, rest, on_hubs = 0.0, 0.0, 0.0
        for k in own_entries(starts, row, lane, lanes):
            if has_hubs and hubs[columns[k]]:
                on_hubs -= (phase * values[k]).real
            elif columns[k] != row:
                strongest, rest = max(strongest, -(phase * values[k]).real), rest + abs(values[k])
        strongest, rest = max_of_lanes(strongest, lanes), sum_of_lanes(rest, lanes)
        is_leaf = has_hubs and DOMINANCE * sum_of_lanes(on_hubs, lanes) > diagonal
        is_coupled = strongest > 0 and DOMINANCE * rest > diagonal
        roles[row] = LINKED if is_coupled else LEAF if is_leaf else LEFT_OUT
        for k in own_entries(starts, row, lane, lanes):
            is_strong = is_coupled and -(phase * values[k]).real >= from_bits(threshold) * strongest
            targets[k] = signed(columns[k]) if is_strong or (has_hubs and hubs[columns[k]]) else row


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
