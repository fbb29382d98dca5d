"""The row and the column of each of the values that `Solver.update` takes. The values' gradient needs them."""

from __future__ import annotations

from functools import partial
from math import prod

import numpy as np

from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, signed
from itersolve.gpu.arrays import Vector
from itersolve.gpu.memory import Array, GpuArray
from itersolve.gpu.transfer import read_into
from itersolve.gradients.lending import with_value_order
from itersolve.gradients.system import fill
from itersolve.solving.solver import Solver
from itersolve.sparse.coordinates import ValueOrder
from itersolve.sparse.search import row_of
from itersolve.support.dtypes import INDEX

COORDINATE = np.dtype(np.int32)  # it holds any row, and both frameworks index with it


def write_coordinates(solver: Solver, out: Vector) -> None:
    """`out` has shape `(2, values)`. Padding, which is no entry of the matrix, gets the index after the last."""
    with_value_order(solver, partial(_write, out))


def _write(out: Vector, order: ValueOrder) -> None:
    queue = order.pattern.queue
    coordinates = order.pattern.derived("coordinates of the given values", lambda: _coordinates(order))
    if isinstance(coordinates, GpuArray):
        assert isinstance(queue, GpuQueue)
        queue.follow([out])
        with queue.gpu.context:
            read_into(queue.stream, coordinates.address, COORDINATE, out)
    else:
        fill(out, coordinates.view(COORDINATE).reshape(out.shape))


def _coordinates(order: ValueOrder) -> Array:
    pattern, queue, count = order.pattern, order.pattern.queue, prod(order.shape)
    coordinates = queue.empty(2 * count, INDEX)
    queue.run(mark_as_padding, 2 * count, pattern.shape[0], coordinates)
    positions = (pattern.columns, 0) if order.order is None else (order.order, 1)
    firsts = (pattern.columns, 0) if order.firsts is None else (order.firsts, 1)
    indices = pattern.starts, pattern.columns, pattern.shape[0]
    queue.run(locate_values, pattern.entries, *indices, *positions, *firsts, count, coordinates)
    return coordinates


@SetUpKernel
def mark_as_padding(first: int, end: int, step: int, rows: int, coordinates: Indices) -> None:
    for k in range(first, end, step):
        coordinates[k] = rows


@SetUpKernel
def locate_values(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    rows: int,
    order: Indices,
    is_reordered: int,
    firsts: Indices,
    has_duplicates: int,
    count: int,
    coordinates: Indices,
) -> None:
    row = 0
    for k in range(first, end, step):
        row = row_of(starts, rows, k, row)
        low, high = (signed(firsts[k]), signed(firsts[k + 1])) if has_duplicates else (k, k + 1)
        for m in range(low, high):
            position = signed(order[m]) if is_reordered else m
            coordinates[position], coordinates[count + position] = row, columns[k]
