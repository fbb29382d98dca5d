"""How a set-up kernel finds its way about a matrix.

Kernels share out entries rather than rows, so that one long row holds nothing up. A dense matrix has a `width`, and
its index arrays are not read; a sparse one has a width of 0.
"""

from __future__ import annotations

from itersolve.backends.primitives import Indices, signed


def row_of(starts: Indices, rows: int, k: int, near: int) -> int:
    """The row of entry `k`. It is found quickly if it is about `near`, or if `near` is 0 and the rows are alike."""
    if near == 0 and rows > 1 and starts[1] <= k:  # each step of a search waits for memory
        near = signed(min(k / (signed(starts[rows - 1]) + 1), 1.0) * (rows - 1))
    low, high, reach = near, near + 1, 1
    while low > 0 and starts[low] > k:
        low, high, reach = max(low - reach, 0), low, 2 * reach
    while high < rows and starts[high] <= k:
        low, high, reach = high, min(high + reach, rows), 2 * reach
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
