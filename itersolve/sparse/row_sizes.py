"""The scale of each row, which is the size of its largest entry."""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, atomic_max, bits_of
from itersolve.gpu.memory import Array
from itersolve.sparse.diagonal import Diagonal
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.search import locate, system_of
from itersolve.support.dtypes import INT, REAL


class RowSizes(NamedTuple):
    values: Array
    flags: Array  # for each system, whether its diagonal is not positive; and then room for another flag each

    @classmethod
    def of(cls, matrix: SparseMatrix) -> RowSizes:
        """It starts from the diagonal, which is often the largest, so that few threads have anything to write."""
        queue, systems, pattern, rows = matrix.queue, matrix.systems, matrix.pattern, matrix.shape[0]
        values, flags = matrix.stacked(queue.empty(systems * rows, REAL)), queue.report(2 * systems)
        Diagonal.of(matrix).measure(bits := values.view(INT), flags)
        layout = *pattern.indices, rows, pattern.entries, systems
        queue.run(raise_to_largest_entries, matrix.values.size, *layout, matrix.values, bits)
        return cls(values, flags)


@SetUpKernel
def raise_to_largest_entries(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    width: int,
    rows: int,
    entries: int,
    systems: int,
    values: Values,
    scales: Words,
) -> None:
    row = 0
    for item in range(first, end, step):
        system = system_of(item, entries, systems)
        row, _ = locate(starts, columns, width, rows, item - system * entries, row)
        size = bits_of(abs(values[item]))
        if size > scales[system * rows + row]:
            atomic_max(scales, system * rows + row, size)
