"""Renumbers a triangle by level, so that the rows which a GPU takes together seldom wait for each other."""

from __future__ import annotations

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words
from itersolve.preconditioners.lu.factors import Factors, Gather, Triangle, inverse_of
from itersolve.preconditioners.lu.scaling import indices_of
from itersolve.support.dtypes import INT, HostArray


def by_level(factors: Factors) -> Factors:
    """The same solve. A full triangle has one row on each level, and stays as it is."""
    if not (isinstance(factors.lower, Triangle) and isinstance(factors.upper, Triangle)):
        return factors
    (lower, lower_order), (upper, upper_order) = _renumbered(factors.lower), _renumbered(factors.upper)
    first, middle, last = factors.into_lower, factors.into_upper, factors.into_result
    into_lower = Gather(first.sources[lower_order], first.factors[lower_order])
    into_upper = Gather(inverse_of(lower_order)[middle.sources[upper_order]], middle.factors[upper_order])
    into_result = Gather(inverse_of(upper_order)[last.sources], last.factors)
    return Factors(factors.kind, into_lower, lower, into_upper, upper, into_result, factors.recipe)


def _renumbered(triangle: Triangle) -> tuple[Triangle, HostArray]:
    """With increasing columns in each row, and the old number of each row."""
    from scipy.sparse import csr_array

    size = triangle.starts.size - 1
    HOST.run(find_levels, 1, size, triangle.starts, triangle.columns, levels := np.zeros(size, INT))
    order = np.argsort(levels, kind="stable")
    columns = inverse_of(order).astype(np.int32)[triangle.columns]
    matrix = csr_array((triangle.values, columns, triangle.starts.view(np.int32)), (size, size))
    matrix = matrix[order].tocsc().tocsr()  # two transposes sort the rows sooner than a sort does
    return Triangle(*indices_of(matrix), matrix.data), order


@SetUpKernel
def find_levels(first: int, end: int, step: int, size: int, starts: Indices, columns: Indices, levels: Words) -> None:
    for row in range(size):
        level = 0
        for k in range(starts[row], starts[row + 1]):
            level = max(level, levels[columns[k]] + 1)
        levels[row] = level
