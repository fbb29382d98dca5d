"""The 2-norms of a matrix's columns, found from the rows of its adjoint."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import max_of_lanes, sum_of_lanes
from itersolve.backends.primitives import (
    Indices,
    Reals,
    Values,
    Words,
    atomic_add,
    atomic_max,
    bits_of,
    from_bits,
    signed,
    sqrt,
)
from itersolve.gpu.memory import Array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.support.dtypes import INT, REAL, real_part

LARGEST, LARGEST_INVERSE, FILLED = range(3)


class ColumnNorms(NamedTuple):
    adjoint: SparseMatrix
    bits: Array  # of each norm, in double precision
    smallest: float  # of those that are not zero
    largest: float
    filled: int  # columns whose norm is not zero

    @classmethod
    def of(cls, adjoint: SparseMatrix) -> ColumnNorms:
        queue, pattern, columns = adjoint.queue, adjoint.pattern, adjoint.shape[0]
        if not pattern.entries:  # a dense one would still have a width
            return cls(adjoint, queue.zeros(columns, INT), 0.0, 0.0, 0)
        bits, report = queue.empty(columns, INT), queue.report(3)
        given = pattern.starts, pattern.width, adjoint.values, bits, report
        queue.run(measure_rows, columns, *given, work=pattern.row_work)
        found = queue.read(report)
        largest, largest_inverse = found[:FILLED].view(REAL).tolist()
        return cls(adjoint, bits, 1 / largest_inverse if largest_inverse else 0.0, largest, int(found[FILLED]))

    def inverses(self, damp: float, floor: float) -> Array:
        """Of the norms with `damp` below each column, raised to the floor. An empty column has zero."""
        queue, dtype = self.adjoint.queue, real_part(self.adjoint.dtype)
        floor = max(floor, float(np.finfo(dtype).tiny))
        inverses, settings = queue.empty(self.bits.size, dtype), np.array([damp, floor]).view(INT).tolist()
        queue.run(invert_norms, self.bits.size, self.bits, *settings, inverses)
        return inverses


@SetUpKernel
def measure_rows(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    width: int,
    values: Values,
    norms: Words,
    report: Words,
) -> None:
    filled = 0
    for row in range(first, end, step):
        start = row * width if width else signed(starts[row])
        stop = start + width if width else signed(starts[row + 1])
        largest, total = 0.0, 0.0
        for k in range(start + lane, stop, lanes):
            largest = max(largest, abs(values[k]))
        largest = max_of_lanes(largest, lanes)
        if largest > 0:
            for k in range(start + lane, stop, lanes):
                share = abs(values[k]) / largest  # the entry's own square might overflow
                total += share * share
        size = largest * sqrt(sum_of_lanes(total, lanes))
        if lane == 0:
            norms[row] = bits_of(size)
            if size > 0:
                filled += 1
                if bits_of(size) > report[LARGEST]:
                    atomic_max(report, LARGEST, bits_of(size))
                if bits_of(1 / size) > report[LARGEST_INVERSE]:
                    atomic_max(report, LARGEST_INVERSE, bits_of(1 / size))
    if filled:
        atomic_add(report, FILLED, filled)


@SetUpKernel
def invert_norms(first: int, end: int, step: int, norms: Words, damp: int, floor: int, inverses: Reals) -> None:
    for k in range(first, end, step):
        larger, smaller = from_bits(max(norms[k], damp)), from_bits(min(norms[k], damp))
        inverse = 0.0
        if larger > 0:
            ratio = smaller / larger
            inverse = 1 / max(larger * sqrt(1 + ratio * ratio), from_bits(floor))
        inverses[k] = inverse
