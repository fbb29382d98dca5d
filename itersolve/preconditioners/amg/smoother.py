"""The smoother's weights: each row's inverse 1-norm, with the sign of its diagonal.

With them no eigenvalue exceeds 1 in size, so none has to be estimated.
"""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import own_entries, sum_of_lanes
from itersolve.backends.primitives import (
    ZERO,
    Indices,
    Reals,
    Singles,
    Values,
    Words,
    atomic_max,
    bits_of,
    from_bits,
    signed,
)
from itersolve.gpu.memory import Array
from itersolve.sparse.block_matrix import BlockMatrix, block_row
from itersolve.support.dtypes import REAL

# The words of a hierarchy's report: the largest of each, as bits. The last is the norm of a row with a zero diagonal.
NORM, WEIGHT, CANCELLATION, WITHOUT_DIAGONAL, RANGE_WORDS = range(5)


class Weights(NamedTuple):
    values: Array
    scales: Array  # what each row's norm would be if nothing had cancelled on the way down from the finest level


def finest_weights(A: BlockMatrix, report: Array) -> Weights:
    scales = A.queue.zeros(A.rows, REAL, clears_again=False)
    return weights_from(A, scales, 0.0, report)


def coarse_weights(A: BlockMatrix, R: BlockMatrix, finer: Weights, noise: float, report: Array) -> Weights:
    """A row below `noise` times its scale is only rounding, as when a whole singular part has become one node."""
    return weights_from(A, restricted_scales(R, finer.scales), noise, report)


def restricted_scales(R: BlockMatrix, finer: Array) -> Array:
    scales = R.queue.empty(R.rows, REAL)
    R.queue.run(restrict_scales, R.rows, *R.parts, R.height, R.width, finer, scales, work=R.pattern.mean_row)
    return scales


def weights_from(A: BlockMatrix, scales: Array, noise: float, report: Array) -> Weights:
    values, work = A.queue.empty(A.rows, A.values.dtype), A.pattern.row_work
    A.queue.run(invert_norms, A.rows, *A.parts, A.height, bits_of(noise), scales, values, report, work=work)
    return Weights(values, scales)


def raise_to(report: Words, word: int, value: float) -> None:
    if bits_of(value) > report[word]:  # looking first keeps most threads from writing
        atomic_max(report, word, bits_of(value))


@SetUpKernel
def restrict_scales(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    columns: Indices,
    values: Singles,
    height: int,
    width: int,
    finer: Reals,
    scales: Reals,
) -> None:
    for row in range(first, end, step):
        node, total = row // height, 0.0
        origin, stride = block_row(starts, node, height, width)
        origin += (row - node * height) * stride
        for k in own_entries(starts, node, lane, lanes):
            for b in range(width):
                size = abs(values[origin + k * width + b])
                total += size * size * finer[signed(columns[k]) * width + b]
        scales[row] = sum_of_lanes(total, lanes)


@SetUpKernel
def invert_norms(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    size: int,
    noise: int,
    scales: Reals,
    weights: Values,
    report: Words,
) -> None:
    """On the finest level, where `noise` is 0, the norms become the scales."""
    largest_norm, largest_weight, cancellation = 0.0, 0.0, 0.0
    for row in range(first, end, step):
        node, norm, diagonal = row // size if size > 1 else row, 0.0, ZERO
        origin, stride = block_row(starts, node, size, size)
        origin += (row - node * size) * stride
        for k in own_entries(starts, node, lane, lanes):
            for b in range(size):
                norm += abs(values[origin + k * size + b])
            if columns[k] == node:
                diagonal = values[origin + k * size + row - node * size]
        norm, diagonal = sum_of_lanes(norm, lanes), sum_of_lanes(diagonal, lanes)
        if lane:
            continue
        if not noise:
            scales[row] = norm
            if diagonal == 0:
                raise_to(report, WITHOUT_DIAGONAL, norm)
        if norm > from_bits(noise) * scales[row]:
            weights[row] = (diagonal.conjugate() * (1 / abs(diagonal)) if diagonal != 0 else 1.0) * (1 / norm)
            largest_norm, largest_weight = max(largest_norm, norm), max(largest_weight, 1 / norm)
            cancellation = max(cancellation, scales[row] / norm)
        else:
            weights[row] = 0.0
    raise_to(report, NORM, largest_norm)
    raise_to(report, WEIGHT, largest_weight)
    raise_to(report, CANCELLATION, cancellation)
