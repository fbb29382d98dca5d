"""Bounds the eigenvalues of a matrix with scaled rows, by Arnoldi's method. Every run gives the same bits."""

from __future__ import annotations

import math

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, atomic_max, bits_of, from_bits, scramble, signed, sqrt
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.support.dtypes import DType, HostArray, widest

ARNOLDI_STEPS = 12
SAFETY = 1.1  # Ritz values approach the largest eigenvalue from below, and Chebyshev diverges above its bound


def start_vector(queue: Queue, rows: int, dtype: DType, room: int = 1, first_row: int = 0) -> Array:
    """Pseudo-random entries, at the front of room for so many vectors. Each depends only on its row's global number."""
    vectors = queue.empty(room * rows, dtype)
    queue.run(fill_with_noise, rows, first_row, vectors)
    return vectors


def largest_row_sum(matrix: SparseMatrix, scaling: Array) -> float:
    """Gershgorin's bound for the matrix with its rows scaled."""
    queue, report = matrix.queue, matrix.queue.report(1)
    queue.run(find_largest_row_sum, matrix.shape[0], *matrix.pattern.indices, matrix.values, scaling, report)
    return from_bits(queue.read(report)[0])


def radius_bound(matrix: SparseMatrix, scaling: Array) -> float:
    """A little above the spectral radius of the matrix with its rows scaled."""
    queue, rows, scaled = matrix.queue, matrix.shape[0], (*matrix.pattern.indices, matrix.values, scaling)
    if not (gershgorin := largest_row_sum(matrix, scaling)):
        return 1.0
    steps, dtype = min(ARNOLDI_STEPS, rows), widest(np.result_type(matrix.dtype, scaling.dtype))
    basis = start_vector(queue, rows, dtype, room=steps + 1)  # its vectors keep their lengths
    hessenberg, lengths = np.zeros((steps + 1, steps), dtype), np.zeros(steps + 1)
    lengths[0] = math.sqrt(_dots(queue, basis, rows, range(1), 0)[0].real)
    for j in range(steps):
        queue.run(multiply_scaled, rows, *scaled, rows, basis, j, bits_of(1 / lengths[j]))
        hessenberg[: j + 1, j] = _dots(queue, basis, rows, range(j + 1), j + 1) / lengths[: j + 1]
        weights = queue.take(hessenberg[: j + 1, j] / lengths[: j + 1], dtype)
        queue.run(subtract_combination, rows, rows, basis, j + 1, weights)
        hessenberg[j + 1, j] = lengths[j + 1] = math.sqrt(_dots(queue, basis, rows, range(j + 1, j + 2), j + 1)[0].real)
        if not lengths[j + 1] > 1e-7 * gershgorin:
            break
    return min(SAFETY * float(abs(np.linalg.eigvals(hessenberg[: j + 1, : j + 1])).max()), gershgorin) or gershgorin


def _dots(queue: Queue, basis: Array, rows: int, numbers: range, other: int) -> HostArray:
    """Of those vectors with another, summed in runs of rows and then run by run."""
    runs = math.isqrt(rows)
    partials, totals = queue.empty(len(numbers) * runs, basis.dtype), queue.empty(len(numbers), basis.dtype)
    queue.run(sum_products, partials.size, rows, runs, basis, numbers.start, other, partials)
    queue.run(sum_runs, totals.size, runs, partials, totals)
    return queue.read(totals)


def span_of(starts: Indices, width: int, row: int) -> tuple[int, int]:
    return (row * width, row * width + width) if width else (signed(starts[row]), signed(starts[row + 1]))


@SetUpKernel
def fill_with_noise(first: int, end: int, step: int, first_row: int, vector: Values) -> None:
    for row in range(first, end, step):
        vector[row] = scramble(first_row + row + 1) * 2.0**-63


@SetUpKernel
def find_largest_row_sum(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    width: int,
    values: Values,
    scaling: Values,
    largest: Words,
) -> None:
    for row in range(first, end, step):
        (low, high), total = span_of(starts, width, row), 0.0
        for k in range(low, high):
            total += abs(values[k])
        bits = bits_of(total * abs(scaling[row]))
        if bits > largest[0]:
            atomic_max(largest, 0, bits)


@SetUpKernel
def multiply_scaled(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    width: int,
    values: Values,
    scaling: Values,
    rows: int,
    basis: Values,
    number: int,
    factor: int,
) -> None:
    """Makes the next vector. Half the scaling on each side keeps the eigenvalues, and a Hermitian matrix Hermitian."""
    for row in range(first, end, step):
        (low, high), total = span_of(starts, width, row), 0 * basis[number * rows]
        for k in range(low, high):
            column = k - low if width else signed(columns[k])
            total += values[k] * (sqrt(abs(scaling[column]) + 0.0) * basis[number * rows + column])
        basis[(number + 1) * rows + row] = total * scaling[row] * (from_bits(factor) / sqrt(abs(scaling[row]) + 0.0))


@SetUpKernel
def subtract_combination(
    first: int, end: int, step: int, rows: int, basis: Values, count: int, weights: Values
) -> None:
    for row in range(first, end, step):
        for number in range(count):
            basis[count * rows + row] -= weights[number] * basis[number * rows + row]


@SetUpKernel
def sum_products(
    first: int, end: int, step: int, rows: int, runs: int, basis: Values, lowest: int, other: int, partials: Values
) -> None:
    for item in range(first, end, step):
        number, run, total = lowest + item // runs, item % runs, 0 * basis[0]
        for row in range(rows * run // runs, rows * (run + 1) // runs):
            total += basis[number * rows + row].conjugate() * basis[other * rows + row]
        partials[item] = total


@SetUpKernel
def sum_runs(first: int, end: int, step: int, runs: int, partials: Values, totals: Values) -> None:
    for number in range(first, end, step):
        total = partials[number * runs]
        for run in range(1, runs):
            total += partials[number * runs + run]
        totals[number] = total
