"""Approximate minimum degree (Amestoy, Davis and Duff, 1996), which counts the fill as it orders.

SciPy offers SuperLU's orderings only with a factorisation, and they can be neither stopped nor priced.

An eliminated node becomes an *element*, which stands for the clique of its *members*. Each node that is left, a
*variable*, lists its elements and then its neighbours outside them. Variables with equal lists merge, and their
*weights* add up.
"""

from __future__ import annotations

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words, signed
from itersolve.preconditioners.lu.scaling import indices_of
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.dtypes import INDEX, INT, HostArray

NONE = -1
ABSORBED = 0  # the stamp of an element that another has taken in
MOST_PRODUCTS = 1 << 61

# The words of the progress. BELOW counts the entries under the diagonal of the factor.
LEFT, HUBS, PIVOTS, LEAST_DEGREE, STAMP, POOL_USED, BELOW, PRODUCTS, VISITS = range(9)

# Each node has a record of words, which keeps what is read together in one or two cache lines.
WEIGHT, DEGREE, START, LENGTH, ELEMENTS, MARK, NEXT, PREVIOUS, HASH, PARENT, FOLLOWER, LAST_FOLLOWER = range(12)
RECORD = 12
OWN_ROWS = NEXT  # an element is in no list, so it has this word to spare


class MinimumDegree:
    """For a symmetric pattern. It works in slices, between which the caller can give up and Python sees Ctrl-C."""

    def __init__(self, graph: HostMatrix) -> None:
        self._size = size = graph.shape[0]
        starts, columns = indices_of(graph)
        self._nodes = np.zeros(size * RECORD, INT)
        self._lists, self._pool = np.empty(columns.size, INDEX), np.empty(columns.size + 2 * size, INDEX)
        self._by_degree, self._by_hash, self._pivots, self._seen = np.full((4, size + 1), NONE, INT)
        self._progress = np.zeros(VISITS + 1, INT)
        hub_degree = max(16, int(10 * size**0.5))  # hubs go last unseen, or every step would read their lists
        arrays = self._nodes, self._lists, self._by_degree, self._progress
        HOST.run(list_neighbours, 1, size, hub_degree, starts, columns, *arrays)

    @property
    def visits(self) -> int:
        return int(self._progress[VISITS])

    def counts(self) -> tuple[float, float]:
        """The entries of L and U, and the products that make them. Before the end, about the least they can be."""
        left, hubs, degree, below, products = map(float, self._progress[[LEFT, HUBS, LEAST_DEGREE, BELOW, PRODUCTS]])
        clique = hubs + min(left, degree)
        below += left * hubs + left * min(left, degree) / 2 + hubs * (hubs - 1) / 2
        return self._size + 2 * below, products + clique**3 / 3

    def advance(self, visits: int) -> bool:
        """Whether it has finished."""
        if self._pool.size - self._progress[POOL_USED] < self._size:
            self._pool = np.concatenate([self._pool, np.empty_like(self._pool)])
        arrays = self._nodes, self._lists, self._pool, self._by_degree, self._by_hash, self._pivots, self._seen
        HOST.run(eliminate_nodes, 1, self._size, self.visits + visits, self._pool.size, *arrays, self._progress)
        return not self._progress[LEFT]

    def order(self) -> HostArray:
        """The nodes, first to last. Any that it has not come to are at the end, in their own order."""
        places = np.full(self._size, NONE, INT)
        placed = self._size - int(self._progress[LEFT] + self._progress[HUBS])
        count, workspace = int(self._progress[PIVOTS]), np.zeros((2, self._size), INT)
        HOST.run(place_subtrees, 1, count, placed, self._pivots, self._nodes, *workspace, places)
        places[places == NONE] = np.arange(placed, self._size)
        order = np.empty_like(places)
        order[places] = np.arange(self._size)
        return order


def _file_by_degree(nodes: Words, by_degree: Words, node: int, degree: int) -> None:
    at, head = node * RECORD, by_degree[degree]
    nodes[at + DEGREE], nodes[at + NEXT], nodes[at + PREVIOUS] = degree, head, NONE
    if head != NONE:
        nodes[head * RECORD + PREVIOUS] = node
    by_degree[degree] = node


def _unfile(nodes: Words, by_degree: Words, at: int) -> None:
    before, after = nodes[at + PREVIOUS], nodes[at + NEXT]
    if after != NONE:
        nodes[after * RECORD + PREVIOUS] = before
    if before != NONE:
        nodes[before * RECORD + NEXT] = after
    else:
        by_degree[nodes[at + DEGREE]] = after


def _merge(nodes: Words, at: int, other: int) -> None:
    """The other variable will be eliminated straight after the one whose record is `at`."""
    nodes[nodes[at + LAST_FOLLOWER] * RECORD + FOLLOWER] = other
    nodes[at + LAST_FOLLOWER] = nodes[other * RECORD + LAST_FOLLOWER]
    nodes[at + WEIGHT] += nodes[other * RECORD + WEIGHT]
    nodes[other * RECORD + WEIGHT] = 0


@SetUpKernel
def list_neighbours(
    first: int,
    end: int,
    step: int,
    size: int,
    hub_degree: int,
    starts: Indices,
    columns: Indices,
    nodes: Words,
    lists: Indices,
    by_degree: Words,
    progress: Words,
) -> None:
    progress[STAMP] = ABSORBED + 2
    for node in range(size):
        at, start, length = node * RECORD, signed(starts[node]), 0
        if signed(starts[node + 1]) - start > hub_degree:
            progress[HUBS] += 1
            continue
        for k in range(start, signed(starts[node + 1])):
            other = signed(columns[k])
            if other != node and signed(starts[other + 1]) - signed(starts[other]) <= hub_degree:
                lists[start + length] = other
                length += 1
        nodes[at + WEIGHT], nodes[at + START], nodes[at + LENGTH], nodes[at + MARK] = 1, start, length, ABSORBED + 1
        nodes[at + PARENT], nodes[at + FOLLOWER], nodes[at + LAST_FOLLOWER] = NONE, NONE, node
        _file_by_degree(nodes, by_degree, node, length)
        progress[LEFT] += 1


def _gather_members(nodes: Words, lists: Indices, pool: Indices, by_degree: Words, pivot: int, end: int) -> int:
    """Appends the pivot's neighbours to the pool, and returns its new end. Each is flagged by a negative weight."""
    start, elements = nodes[pivot * RECORD + START], nodes[pivot * RECORD + ELEMENTS]
    for k in range(start, start + elements + 1):
        source, low, high = lists, k, start + nodes[pivot * RECORD + LENGTH]
        if k < start + elements:
            element = signed(lists[k]) * RECORD
            source, low, high = pool, nodes[element + START], nodes[element + START] + nodes[element + LENGTH]
            nodes[element + MARK], nodes[element + PARENT] = ABSORBED, pivot
        for place in range(low, high):
            at = signed(source[place]) * RECORD
            if nodes[at + WEIGHT] > 0:
                nodes[at + WEIGHT] = -nodes[at + WEIGHT]
                _unfile(nodes, by_degree, at)
                pool[end] = source[place]
                end += 1
    return end


def _weigh_elements(nodes: Words, lists: Indices, at: int, stamp: int) -> None:
    """Once every member has done this, an element's mark is the stamp plus its weight outside the new element."""
    for k in range(nodes[at + START], nodes[at + START] + nodes[at + ELEMENTS]):
        element = signed(lists[k]) * RECORD
        if nodes[element + MARK] >= stamp:
            nodes[element + MARK] += nodes[at + WEIGHT]
        elif nodes[element + MARK] != ABSORBED:
            nodes[element + MARK] = stamp + nodes[element + DEGREE] + nodes[at + WEIGHT]


def _update_list(nodes: Words, lists: Indices, at: int, pivot: int, stamp: int) -> int:
    """Replaces all that the new element covers by that element. Returns a bound on the weight of what is left."""
    start = kept = nodes[at + START]
    outside, checksum = 0, 0
    for k in range(start, start + nodes[at + ELEMENTS]):
        element = signed(lists[k]) * RECORD
        if nodes[element + MARK] > stamp:
            outside, checksum = outside + nodes[element + MARK] - stamp, checksum + signed(lists[k])
            lists[kept] = lists[k]
            kept += 1
        elif nodes[element + MARK] == stamp:
            nodes[element + MARK], nodes[element + PARENT] = ABSORBED, pivot
    first_neighbour = kept
    for k in range(start + nodes[at + ELEMENTS], start + nodes[at + LENGTH]):
        weight = nodes[signed(lists[k]) * RECORD + WEIGHT]
        if weight > 0:
            outside, checksum = outside + weight, checksum + signed(lists[k])
            lists[kept] = lists[k]
            kept += 1
    # There is room, because the pivot or one of its elements has just left the list.
    lists[kept] = lists[first_neighbour]
    lists[first_neighbour] = pivot
    nodes[at + ELEMENTS], nodes[at + LENGTH], nodes[at + HASH] = first_neighbour + 1 - start, kept + 1 - start, checksum
    return outside


def _merge_equals(nodes: Words, lists: Indices, seen: Words, node: int, visit: int) -> int:
    """Compares all variables in one chain of the hash table. Returns the last number used to mark a list."""
    while node != NONE:
        at, other = node * RECORD, nodes[node * RECORD + NEXT]
        if nodes[at + WEIGHT] != 0 and other != NONE:
            visit += 1
            for k in range(nodes[at + START], nodes[at + START] + nodes[at + LENGTH]):
                seen[lists[k]] = visit
            while other != NONE:
                there = other * RECORD
                if nodes[there + WEIGHT] != 0 and nodes[there + LENGTH] == nodes[at + LENGTH]:
                    k, end = nodes[there + START], nodes[there + START] + nodes[there + LENGTH]
                    while k < end and seen[lists[k]] == visit:
                        k += 1
                    if k == end:
                        _merge(nodes, at, other)
                other = nodes[there + NEXT]
        node = nodes[at + NEXT]
    return visit


@SetUpKernel
def eliminate_nodes(
    first: int,
    end: int,
    step: int,
    size: int,
    most_visits: int,
    pool_size: int,
    nodes: Words,
    lists: Indices,
    pool: Indices,
    by_degree: Words,
    by_hash: Words,
    pivots: Words,
    seen: Words,
    progress: Words,
) -> None:
    while progress[LEFT] > 0 and progress[VISITS] < most_visits and progress[POOL_USED] + size <= pool_size:
        while by_degree[progress[LEAST_DEGREE]] == NONE:
            progress[LEAST_DEGREE] += 1
        pivot, stamp, low = by_degree[progress[LEAST_DEGREE]], progress[STAMP], progress[POOL_USED]
        own = pivot * RECORD
        _unfile(nodes, by_degree, own)
        nodes[own + WEIGHT] = -nodes[own + WEIGHT]
        high = _gather_members(nodes, lists, pool, by_degree, pivot, low)
        for k in range(low, high):
            _weigh_elements(nodes, lists, signed(pool[k]) * RECORD, stamp)

        front = 0
        for k in range(low, high):
            node = signed(pool[k])
            at = node * RECORD
            progress[VISITS] += 8 + nodes[at + LENGTH]
            outside = _update_list(nodes, lists, at, pivot, stamp)
            if outside == 0:  # eliminating it now adds no fill
                _merge(nodes, own, node)
            else:
                front -= nodes[at + WEIGHT]
                nodes[at + DEGREE], nodes[at + HASH] = min(nodes[at + DEGREE], outside), nodes[at + HASH] % size
                nodes[at + NEXT], by_hash[nodes[at + HASH]] = by_hash[nodes[at + HASH]], node
        for k in range(low, high):
            at = signed(pool[k]) * RECORD
            if nodes[at + WEIGHT] != 0:
                progress[VISITS] = _merge_equals(nodes, lists, seen, by_hash[nodes[at + HASH]], progress[VISITS])
                by_hash[nodes[at + HASH]] = NONE

        rows, kept = -nodes[own + WEIGHT], low
        progress[LEFT] -= rows
        for k in range(low, high):
            node = signed(pool[k])
            weight = -nodes[node * RECORD + WEIGHT]
            if weight > 0:
                degree = min(nodes[node * RECORD + DEGREE] + front, progress[LEFT]) - weight
                nodes[node * RECORD + WEIGHT], pool[kept] = weight, node
                _file_by_degree(nodes, by_degree, node, degree)
                progress[LEAST_DEGREE] = min(progress[LEAST_DEGREE], degree)
                kept += 1
        nodes[own + WEIGHT], nodes[own + DEGREE], nodes[own + START], nodes[own + LENGTH] = 0, front, low, kept - low
        nodes[own + OWN_ROWS] = rows
        pivots[progress[PIVOTS]] = pivot
        progress[PIVOTS] += 1
        progress[POOL_USED], progress[STAMP] = kept, stamp + size + 1

        front += progress[HUBS]
        progress[BELOW] += rows * front + rows * (rows - 1) // 2
        products = 1.0 * rows * front * (front + rows) + 1.0 * rows * rows * rows / 3
        progress[PRODUCTS] = int(min(progress[PRODUCTS] + products, 1.0 * MOST_PRODUCTS))


@SetUpKernel
def place_subtrees(
    first: int,
    end: int,
    step: int,
    count: int,
    placed: int,
    pivots: Words,
    nodes: Words,
    subtree_rows: Words,
    tops: Words,
    places: Words,
) -> None:
    """Each element goes straight after those that it absorbed. The fill stays, and SuperLU's blocks grow."""
    for k in range(count):
        node, parent = pivots[k], nodes[pivots[k] * RECORD + PARENT]
        subtree_rows[node] += nodes[node * RECORD + OWN_ROWS]
        if parent != NONE:
            subtree_rows[parent] += subtree_rows[node]
    for k in range(count - 1, -1, -1):
        node, parent = pivots[k], nodes[pivots[k] * RECORD + PARENT]
        if parent == NONE:
            top = placed
            placed -= subtree_rows[node]
        else:
            top = tops[parent]
            tops[parent] -= subtree_rows[node]
        tops[node] = place = top - nodes[node * RECORD + OWN_ROWS]  # its children fill the places below
        while node != NONE:
            places[node] = place
            node, place = nodes[node * RECORD + FOLLOWER], place + 1
