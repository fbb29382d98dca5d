"""The dense inverse of the coarsest level, by Gauss-Jordan elimination on panels, without exchanges.

A pivot that is only rounding leaves a zero row and column. That solves a singular system with one unknown held at zero.
"""

from __future__ import annotations

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import (
    SCRATCH_ENTRIES,
    ZERO,
    Indices,
    Reals,
    Scratch,
    Values,
    Words,
    barrier,
    bits_of,
    from_bits,
    signed,
)
from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg.smoother import CANCELLATION, Weights, raise_to
from itersolve.sparse.block_matrix import BlockMatrix, block_row
from itersolve.sparse.search import row_of

PANEL = 32
SQUARE = PANEL * PANEL


def dense_inverse(A: BlockMatrix, weights: Weights, noise: float, is_definite: bool, report: Array) -> Array:
    """If it must be definite, a pivot whose sign differs from its diagonal entry's is dropped too."""
    queue, n, dtype = A.queue, A.rows, A.values.dtype
    matrix, following = queue.zeros(n * n, dtype), queue.empty(n * n, dtype)
    scratch, square = queue.empty(SCRATCH_ENTRIES, dtype), queue.empty(SQUARE, dtype)
    queue.run(spread_out, A.pattern.entries, *A.parts, A.nodes, A.height, matrix)
    tests = *weights, bits_of(noise), int(is_definite), report
    for top in range(0, n, PANEL):
        height = min(PANEL, n - top)
        queue.run(invert_square, 1, n, top, height, matrix, *tests, scratch, square)
        queue.run(eliminate_in_panel, height * n, n, top, height, matrix, square, following, work=PANEL)
        queue.run(eliminate_outside, n * n, n, top, height, matrix, following, work=PANEL)
        matrix, following = following, matrix
    return matrix


@SetUpKernel
def spread_out(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    nodes: int,
    size: int,
    matrix: Values,
) -> None:
    node = 0
    for k in range(first, end, step):
        node = row_of(starts, nodes, k, node)
        origin, stride = block_row(starts, node, size, size)
        for a in range(size):
            for b in range(size):
                place = (node * size + a) * nodes * size + signed(columns[k]) * size + b
                matrix[place] = values[origin + a * stride + k * size + b]


@SetUpKernel
def invert_square(
    thread: int,
    one: int,
    threads: int,
    n: int,
    top: int,
    height: int,
    matrix: Values,
    weights: Values,
    scales: Reals,
    noise: int,
    is_definite: int,
    report: Words,
    pivots: Scratch,
    square: Values,
) -> None:
    """The panel's part of the diagonal. It passes between the two halves of `pivots`."""
    cancellation = 0.0
    for item in range(thread, height * PANEL, threads):
        row, column = item // PANEL, item % PANEL
        pivots[item] = matrix[(top + row) * n + top + column] if column < height else 0.0
    for k in range(height):
        old, new, weight, scale = k % 2 * SQUARE, (k + 1) % 2 * SQUARE, weights[top + k], scales[top + k]
        barrier()
        pivot, inverse = pivots[old + k * PANEL + k], ZERO
        has_wrong_sign = is_definite and (pivot * weight).real < 0
        if abs(pivot) > from_bits(noise) * scale and not has_wrong_sign:
            inverse_size = 1 / abs(pivot)
            inverse = pivot.conjugate() * inverse_size * inverse_size
            cancellation = max(cancellation, scale * inverse_size)
        for item in range(thread, height * PANEL, threads):
            row, column = item // PANEL, item % PANEL
            scaled = inverse * (1.0 if column == k else pivots[old + k * PANEL + column])
            own = 0.0 if column == k else pivots[old + item]
            pivots[new + item] = scaled if row == k else own - pivots[old + row * PANEL + k] * scaled
    barrier()
    for item in range(thread, height * PANEL, threads):
        square[item] = pivots[height % 2 * SQUARE + item]
    if thread == 0:
        raise_to(report, CANCELLATION, cancellation)


@SetUpKernel
def eliminate_in_panel(
    first: int, end: int, step: int, n: int, top: int, height: int, matrix: Values, square: Values, following: Values
) -> None:
    for item in range(first, end, step):
        row, column, total = item // n, item % n, ZERO
        if top <= column < top + height:
            total = square[row * PANEL + column - top]
        else:
            for k in range(height):
                total += square[row * PANEL + k] * matrix[(top + k) * n + column]
        following[top * n + item] = total


@SetUpKernel
def eliminate_outside(
    first: int, end: int, step: int, n: int, top: int, height: int, matrix: Values, following: Values
) -> None:
    for item in range(first, end, step):
        row, column = item // n, item % n
        if not top <= row < top + height:
            total = 0.0 if top <= column < top + height else matrix[item]
            for k in range(top, top + height):
                total -= matrix[row * n + k] * following[k * n + column]
            following[item] = total
