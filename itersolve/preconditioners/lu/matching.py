"""Chooses a row for each column so that the product of the chosen entries is largest (Duff and Koster, 2001).

With those entries on the diagonal, most matrices need no pivoting. If there is no such choice, the matrix is singular
whatever its values, and SuperLU must not see it: it would print, or crash.
"""

from __future__ import annotations

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words, signed
from itersolve.preconditioners.lu.scaling import indices_of
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.dtypes import INT, HostArray

NONE = -1
FAR = 1 << 60
NEXT_ROW, VISITS, IS_STUCK = range(3)  # the words of the progress


class Matching:
    """It works in slices, between which the caller can give up and Python sees Ctrl-C."""

    def __init__(self, matrix: HostMatrix) -> None:
        self._size = size = matrix.shape[0]
        # Rounded logarithms: their sums are exact, and the many ties end searches early.
        costs = np.rint(-np.log2(abs(matrix.data))).astype(INT)
        self.row_of, column_of = np.full((2, size), NONE, INT)
        row_prices, column_prices = np.zeros((2, size), INT)
        self._problem = (*indices_of(matrix), costs, self.row_of, column_of, row_prices, column_prices)
        self._workspace: tuple[HostArray, ...] = (np.full(size, FAR, INT), *np.empty((4, size), INT))
        self._progress = np.zeros(3, INT)
        HOST.run(match_greedily, 1, size, *self._problem)

    @property
    def visits(self) -> int:
        return int(self._progress[VISITS])

    @property
    def is_impossible(self) -> bool:
        return bool(self._progress[IS_STUCK])

    def advance(self, visits: int) -> bool:
        """Whether it has finished."""
        HOST.run(match_by_paths, 1, self._size, self.visits + visits, *self._problem, *self._workspace, self._progress)
        return self.is_impossible or bool(self._progress[NEXT_ROW] == self._size)


@SetUpKernel
def match_greedily(
    first: int,
    end: int,
    step: int,
    size: int,
    starts: Indices,
    columns: Indices,
    costs: Words,
    row_of: Words,
    column_of: Words,
    row_prices: Words,
    column_prices: Words,
) -> None:
    """From here on no entry costs less than the prices of its row and column, and a matched one costs just that."""
    for column in range(size):
        column_prices[column] = FAR
    for k in range(starts[size]):
        column_prices[columns[k]] = min(column_prices[columns[k]], costs[k])
    for row in range(size):
        price = FAR
        for k in range(starts[row], starts[row + 1]):
            price = min(price, costs[k] - column_prices[columns[k]])
        row_prices[row] = price
    for takes_any in range(2):  # the diagonal goes first, to keep what symmetry there is
        for row in range(size):
            for k in range(starts[row], starts[row + 1]):
                column = signed(columns[k])
                is_free = column_of[row] == NONE and row_of[column] == NONE
                if is_free and (takes_any or column == row) and costs[k] == row_prices[row] + column_prices[column]:
                    row_of[column], column_of[row] = row, column


def _sift_up(heap: Words, places: Words, distances: Words, column: int, place: int) -> None:
    while place > 0 and distances[heap[(place - 1) >> 1]] > distances[column]:
        heap[place] = heap[(place - 1) >> 1]
        places[heap[place]] = place
        place = (place - 1) >> 1
    heap[place], places[column] = column, place


def _drop_nearest(heap: Words, places: Words, distances: Words, left: int) -> None:
    """The gap at the top sinks to the bottom, and the last column fills it."""
    place = 0
    while 2 * place + 1 < left:
        child = 2 * place + 1
        if child + 1 < left and distances[heap[child + 1]] < distances[heap[child]]:
            child += 1
        heap[place] = heap[child]
        places[heap[place]] = place
        place = child
    _sift_up(heap, places, distances, heap[left], place)


@SetUpKernel
def match_by_paths(
    first: int,
    end: int,
    step: int,
    size: int,
    most_visits: int,
    starts: Indices,
    columns: Indices,
    costs: Words,
    row_of: Words,
    column_of: Words,
    row_prices: Words,
    column_prices: Words,
    distances: Words,
    came_from: Words,
    reached: Words,
    heap: Words,
    places: Words,
    progress: Words,
) -> None:
    """For each row that is left, Dijkstra's search finds the cheapest chain of exchanges that frees a column."""
    while progress[NEXT_ROW] < size and progress[VISITS] < most_visits:
        root = progress[NEXT_ROW]
        progress[NEXT_ROW] += 1
        if column_of[root] != NONE:
            continue

        row, so_far, shortest, free_column, count, waiting = root, 0, FAR, NONE, 0, 0
        while True:
            progress[VISITS] += 8 + signed(starts[row + 1]) - signed(starts[row])
            for k in range(starts[row], starts[row + 1]):
                column = signed(columns[k])
                distance = so_far + costs[k] - row_prices[row] - column_prices[column]
                if distance >= min(shortest, distances[column]):
                    continue
                came_from[column] = row
                if row_of[column] == NONE:
                    shortest, free_column = distance, column
                    continue
                if distances[column] == FAR:
                    reached[count], places[column] = column, waiting
                    count, waiting = count + 1, waiting + 1
                distances[column] = distance
                _sift_up(heap, places, distances, column, places[column])
            if waiting == 0 or distances[heap[0]] >= shortest:
                break
            row, so_far, waiting = row_of[heap[0]], distances[heap[0]], waiting - 1
            _drop_nearest(heap, places, distances, waiting)
        if free_column == NONE:
            progress[IS_STUCK] = 1
            return

        row_prices[root] += shortest
        for k in range(count):
            column = reached[k]
            gain = max(shortest - distances[column], 0)
            column_prices[column] -= gain
            row_prices[row_of[column]] += gain
            distances[column] = FAR
        while free_column != NONE:
            row = came_from[free_column]
            given_up = column_of[row]
            row_of[free_column], column_of[row] = row, free_column
            free_column = given_up
