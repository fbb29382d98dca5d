"""The prolongator `P = (I − ω D⁻¹ A) T`, where `T` spreads each aggregate's near null vectors over its nodes.

`D` holds the rows' 1-norms. Any `P` gives a valid cycle, so single precision is enough for it.
"""

from __future__ import annotations

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import max_of_lanes, own_entries, sum_of_lanes
from itersolve.backends.primitives import ZERO, Indices, Singles, Values, bits_of, from_bits, signed
from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg.aggregation import NO_LABEL, Aggregates
from itersolve.preconditioners.amg.strength import Links, phase_of_diagonal
from itersolve.sparse.block_matrix import BlockMatrix, block_row
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.scan import exclusive_scan
from itersolve.sparse.search import row_of
from itersolve.support.dtypes import INDEX, single


def from_constants(A: BlockMatrix, links: Links, aggregates: Aggregates, damping: float) -> BlockMatrix:
    """Weak entries are added to the diagonal, which keeps `P` sparse and the constants in its range."""
    queue, pattern = A.queue, _pattern(A.pattern, links.targets, aggregates)
    values = queue.empty(pattern.entries, single(A.values.dtype))
    given = *A.parts, links.targets, aggregates.labels, bits_of(damping), pattern.starts, pattern.columns
    queue.run(smooth_constants, A.nodes, *given, values, work=A.pattern.mean_row)
    return BlockMatrix(pattern, values)


def from_modes(
    A: BlockMatrix, weights: Array, T: Array, modes: int, aggregates: Aggregates, damping: float
) -> BlockMatrix:
    """`T` has a row of `modes` entries for each of `A`. Nothing is lumped, which would lose the rotations."""
    queue, pattern = A.queue, _pattern(A.pattern, A.pattern.columns, aggregates)
    listing = *A.parts[:2], aggregates.labels, pattern.starts, pattern.columns
    queue.run(list_aggregates, A.nodes, *listing, work=A.pattern.mean_row)
    values = queue.empty(pattern.entries * A.height * modes, single(A.values.dtype))
    given = *A.parts, A.nodes, A.height, weights, bits_of(damping), aggregates.labels, T, modes
    queue.run(smooth_modes, values.size, *given, pattern.starts, pattern.columns, values, work=A.pattern.mean_row)
    return BlockMatrix(pattern, values, A.height, modes)


def _pattern(of_A: Pattern, targets: Array, aggregates: Aggregates) -> Pattern:
    """Its columns are still to be written."""
    queue, nodes = of_A.queue, of_A.shape[0]
    starts = queue.zeros(nodes + 1, INDEX)
    queue.run(count_aggregates, nodes, of_A.starts, targets, aggregates.labels, starts, work=of_A.mean_row)
    entries, longest, _ = exclusive_scan(queue, starts)
    return Pattern.made(queue, (nodes, aggregates.number), starts, queue.empty(entries, INDEX), longest)


def next_label(starts: Indices, targets: Indices, labels: Indices, node: int, last: int, lane: int, lanes: int) -> int:
    """The lowest above `last` among the node's own and its targets'."""
    lowest = signed(labels[node]) if signed(labels[node]) > last else NO_LABEL
    for k in own_entries(starts, node, lane, lanes):
        label = signed(labels[targets[k]])
        lowest = min(lowest, label if label > last else NO_LABEL)
    return -max_of_lanes(-lowest, lanes)


@SetUpKernel
def count_aggregates(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    targets: Indices,
    labels: Indices,
    counts: Indices,
) -> None:
    for node in range(first, end, step):
        if labels[node] != NO_LABEL:
            count, label = -1, -1
            while label != NO_LABEL:
                count, label = count + 1, next_label(starts, targets, labels, node, label, lane, lanes)
            counts[node] = count


@SetUpKernel
def list_aggregates(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    targets: Indices,
    labels: Indices,
    new_starts: Indices,
    new_columns: Indices,
) -> None:
    for node in range(first, end, step):
        label = -1
        for m in range(signed(new_starts[node]), signed(new_starts[node + 1])):
            new_columns[m] = label = next_label(starts, targets, labels, node, label, lane, lanes)


@SetUpKernel
def smooth_constants(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    targets: Indices,
    labels: Indices,
    damping: int,
    new_starts: Indices,
    new_columns: Indices,
    new_values: Singles,
) -> None:
    for row in range(first, end, step):
        if labels[row] == NO_LABEL:
            continue
        phase, diagonal = phase_of_diagonal(starts, columns, values, row)
        lumped, strong, label = ZERO, 0.0, -1
        for k in own_entries(starts, row, lane, lanes):
            if targets[k] == row:
                lumped += values[k]
            else:
                strong += abs(values[k])
        lumped, strong = sum_of_lanes(lumped, lanes), sum_of_lanes(strong, lanes)
        # An adjoint's row may have no link, though its node has an aggregate. Smoothing would all but erase it.
        factor = phase * (from_bits(damping) / max(abs(lumped) + strong, diagonal) if strong else 0.0)
        for m in range(signed(new_starts[row]), signed(new_starts[row + 1])):
            new_columns[m] = label = next_label(starts, targets, labels, row, label, lane, lanes)
            total = ZERO
            for k in own_entries(starts, row, lane, lanes):
                total += values[k] if labels[targets[k]] == label else 0.0
            new_values[m] = (labels[row] == label) - factor * sum_of_lanes(total, lanes)


@SetUpKernel
def smooth_modes(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    nodes: int,
    size: int,
    weights: Values,
    damping: int,
    labels: Indices,
    T: Values,
    modes: int,
    new_starts: Indices,
    new_columns: Indices,
    new_values: Singles,
) -> None:
    node = 0
    for item in range(first, end, step):
        block, a, mode = item // (size * modes), item // modes % size, item % modes
        node, label, total = row_of(new_starts, nodes, block, node), new_columns[block], ZERO
        origin, stride = block_row(starts, node, size, size)
        for k in range(signed(starts[node]), signed(starts[node + 1])):
            if labels[columns[k]] == label:
                for b in range(size):
                    total += (
                        values[origin + a * stride + k * size + b] * T[(signed(columns[k]) * size + b) * modes + mode]
                    )
        row = node * size + a
        own = T[row * modes + mode] if labels[node] == label else 0.0
        origin, stride = block_row(new_starts, node, size, modes)
        new_values[origin + a * stride + block * modes + mode] = own - from_bits(damping) * weights[row] * total
