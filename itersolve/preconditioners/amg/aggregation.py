"""Groups the nodes round roots that are at least three links apart.

The roots are found by rounds in which every node acts at once. Priorities are a hash of the node's number, so the
result does not depend on the threads' order.
"""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import max_of_lanes, own_entries
from itersolve.backends.primitives import Bytes, Indices, Values, Words, signed
from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg.strength import ALONE, LEAF, LINKED, Links
from itersolve.sparse.block_matrix import BlockMatrix
from itersolve.sparse.scan import FLAG, exclusive_scan, scan_report
from itersolve.support.dtypes import INDEX

# A linked node's state is one of these, or while it is undecided, a priority in between. Another's is its role.
COVERED, ROOT = LINKED, 2**32 - 1
NO_LABEL = 2**31 - 1  # past the last aggregate, as padding is
PRIORITY_MASK = 2**31 - 1
LATER_ROUNDS = 3  # between two looks


class Aggregates(NamedTuple):
    labels: Array  # each node's aggregate. A node with no strong link has none
    number: int


def aggregate(A: BlockMatrix, links: Links) -> Aggregates:
    queue, nodes, work = A.queue, A.nodes, A.pattern.mean_row
    if not nodes:  # as on a rank that has no rows
        return Aggregates(queue.empty(0, INDEX), 0)
    states, highest, graph = queue.empty(nodes, INDEX), queue.empty(nodes, INDEX), (A.pattern.starts, links.targets)
    queue.run(draw_priorities, nodes, links.roles, states, highest)
    halves = [queue.bound(half, nodes, *graph, states, highest, work=work) for half in (look_around, decide)]
    rounds, is_undecided = 3 + nodes.bit_length() // 2, True
    while is_undecided:
        for half in halves * rounds:
            half()
        numbers, report, rounds = queue.empty(nodes, INDEX), scan_report(queue), LATER_ROUNDS
        queue.run(mark_roots, nodes, states, numbers, report)
        roots, _, is_undecided = exclusive_scan(queue, numbers, report)
    # First the roots' neighbours join, and then theirs.
    queue.run(join, nodes, *graph, A.values, states, 1, numbers, highest, work=work)
    queue.run(join, nodes, *graph, A.values, states, 0, highest, numbers, work=work)
    return Aggregates(numbers, roots)


def priority_of(node: int) -> int:
    """Each step can be undone, so no two nodes tie."""
    bits = (node + 1) * 0x2545F491 & PRIORITY_MASK
    bits = (bits ^ bits >> 16) * 0x45D9F3B & PRIORITY_MASK
    return (bits ^ bits >> 14) + COVERED + 1


def highest_among(starts: Indices, targets: Indices, node: int, words: Indices, lane: int, lanes: int) -> int:
    best = signed(words[node])
    for k in own_entries(starts, node, lane, lanes):
        best = max(best, signed(words[targets[k]]))
    return max_of_lanes(best, lanes)


@SetUpKernel
def draw_priorities(first: int, end: int, step: int, roles: Bytes, states: Indices, highest: Indices) -> None:
    for node in range(first, end, step):
        states[node] = highest[node] = priority_of(node) if roles[node] == LINKED else signed(roles[node])


@SetUpKernel
def look_around(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    targets: Indices,
    states: Indices,
    highest: Indices,
) -> None:
    """Finds the highest state within one link, unless that can no longer change."""
    for node in range(first, end, step):
        if COVERED < highest[node] < ROOT:
            highest[node] = highest_among(starts, targets, node, states, lane, lanes)


@SetUpKernel
def decide(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    targets: Indices,
    states: Indices,
    highest: Indices,
) -> None:
    for node in range(first, end, step):
        if COVERED < states[node] < ROOT:
            within_two = highest_among(starts, targets, node, highest, lane, lanes)
            if within_two == ROOT:
                states[node] = COVERED
            elif within_two == signed(states[node]):
                states[node] = ROOT


@SetUpKernel
def mark_roots(first: int, end: int, step: int, states: Indices, is_root: Indices, report: Words) -> None:
    for node in range(first, end, step):
        is_root[node] = states[node] == ROOT or states[node] == ALONE
        if COVERED < states[node] < ROOT:
            report[FLAG] = 1


@SetUpKernel
def join(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    targets: Indices,
    values: Values,
    states: Indices,
    only_roots: int,
    labels: Indices,
    new_labels: Indices,
) -> None:
    """A node with no aggregate takes that of its strongest neighbour that has one. A hash parts near ties."""
    for node in range(first, end, step):
        state = signed(states[node])
        label = NO_LABEL if only_roots and state != ROOT and state != ALONE else signed(labels[node])
        if label == NO_LABEL and (state == COVERED or (only_roots and state == LEAF)):
            strongest, wanted = 0.0, ALONE if state == LEAF else ROOT if only_roots else COVERED
            for k in own_entries(starts, node, lane, lanes):
                other = signed(targets[k])
                if states[other] == wanted and labels[other] != NO_LABEL:
                    strength = abs(values[k]) * (1 + 2.0**-40 * priority_of(other))
                    if strength > strongest:
                        label, strongest = signed(labels[other]), strength
            is_best = strongest == max_of_lanes(strongest, lanes)
            label = -max_of_lanes(-label if is_best else -NO_LABEL, lanes)
        new_labels[node] = label
