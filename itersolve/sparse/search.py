"""How a set-up kernel finds its way about a matrix.

Kernels share out entries rather than rows, so that one long row holds nothing up. A dense matrix has a `width`, and
its index arrays are not read; a sparse one has a width of 0.
"""

from __future__ import annotations

from itersolve.backends.primitives import Indices, signed


def row_of(starts: Indices, rows: int, k: int, near: int) -> int:
    """The row of entry `k`. It is found quickly if it is `near`, or a little later."""
    low, reach = near if starts[near] <= k else 0, 1
    while low + reach < rows and starts[low + reach] <= k:
        low += reach
        reach *= 2
    high = min(low + reach, rows)
    while high - low > 1:
        middle = (low + high) >> 1
        if starts[middle] <= k:
            low = middle
        else:
            high = middle
    return low


def locate(starts: Indices, columns: Indices, width: int, rows: int, k: int, near: int) -> tuple[int, int]:
    """The row and the column of entry `k`."""
    if width:
        return k // width, k % width
    return row_of(starts, rows, k, near), signed(columns[k])


def position_of(starts: Indices, columns: Indices, width: int, row: int, column: int) -> int:
    """Of that entry among the values, or -1."""
    if width:
        return row * width + column
    low, end = signed(starts[row]), signed(starts[row + 1])
    high = end
    while low < high:
        middle = (low + high) >> 1
        if columns[middle] < column:
            low = middle + 1
        else:
            high = middle
    return low if low < end and columns[low] == column else -1


def system_of(item: int, each: int, systems: int) -> int:
    """A batch's matrices lie one after another. A single one is spared the division."""
    return item // each if systems > 1 else 0
