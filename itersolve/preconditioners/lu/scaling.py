"""Equilibration: rows and columns are scaled until the largest entry of each is near 1."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Reals, Values
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.dtypes import INDEX, HostArray, widest

_MOST_SWEEPS = 10  # each takes the square root of what imbalance is left
_LARGEST_EXPONENT = 1000
_MOST_OCTAVES_APART = 10  # for a row and its column, in a matrix that is scaled as a Hermitian one is


class Scaled(NamedTuple):
    """`matrix` is `diag(rows) A diag(columns)`, in double precision and with no stored zeros."""

    matrix: HostMatrix
    rows: HostArray
    columns: HostArray


def indices_of(matrix: HostMatrix) -> tuple[HostArray, HostArray]:
    """The starts and the columns of a compressed matrix, as kernels take them."""
    starts, columns = (
        array.view(INDEX) if array.itemsize == INDEX.itemsize else array.astype(INDEX)
        for array in (np.ascontiguousarray(matrix.indptr), np.ascontiguousarray(matrix.indices))
    )
    return starts, columns


def equilibrated(matrix: HostMatrix) -> Scaled:
    """By Ruiz's method, which keeps a matrix Hermitian. The factors are powers of two, so they round nothing."""
    size, dtype = matrix.shape[0], widest(matrix.dtype)
    scaled: HostMatrix
    if is_dense := isinstance(matrix, np.ndarray):
        scaled = np.array(matrix, dtype, order="C")
    else:
        from scipy.sparse import csr_array

        starts, columns = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32)
        scaled = csr_array((matrix.data.astype(dtype), columns, starts), matrix.shape)

    total, factors = np.zeros((2, size), np.int32), np.ones((2, size))  # of the rows and of the columns
    for sweep in range(_MOST_SWEEPS + 1):
        largest = np.zeros((2, size))
        if is_dense:
            HOST.run(scale_dense, 1, size, scaled, *factors, *largest)
        else:
            HOST.run(scale_sparse, 1, size, *indices_of(scaled), scaled.data, *factors, *largest)
        of_largest = np.frexp(largest)[1]
        exponents = -(of_largest >> 1)
        if sweep == 0 and abs(of_largest[0] - of_largest[1]).max() > _MOST_OCTAVES_APART:
            # Ruiz's method would pass half of the equations' scales on to the unknowns, and ruin the condition.
            exponents[0], exponents[1] = -of_largest[0].clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT), 0
        elif abs(exponents).max() <= 1:
            break
        if sweep == _MOST_SWEEPS or abs(total + exponents).max() > _LARGEST_EXPONENT:
            break
        factors, total = np.ldexp(1.0, exponents), total + exponents
    if not is_dense:
        scaled.eliminate_zeros()
    return Scaled(scaled, *np.ldexp(1.0, total))


@SetUpKernel
def scale_sparse(
    first: int,
    end: int,
    step: int,
    size: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    row_factors: Reals,
    column_factors: Reals,
    row_largest: Reals,
    column_largest: Reals,
) -> None:
    for row in range(size):
        largest = 0.0
        for k in range(starts[row], starts[row + 1]):
            column = columns[k]
            values[k] = value = values[k] * row_factors[row] * column_factors[column]
            magnitude = max(abs(value.real), abs(value.imag))
            largest = max(largest, magnitude)
            column_largest[column] = max(column_largest[column], magnitude)
        row_largest[row] = largest


@SetUpKernel
def scale_dense(
    first: int,
    end: int,
    step: int,
    size: int,
    values: Values,
    row_factors: Reals,
    column_factors: Reals,
    row_largest: Reals,
    column_largest: Reals,
) -> None:
    for row in range(size):
        largest = 0.0
        for column in range(size):
            k = row * size + column
            values[k] = value = values[k] * row_factors[row] * column_factors[column]
            magnitude = max(abs(value.real), abs(value.imag))
            largest = max(largest, magnitude)
            column_largest[column] = max(column_largest[column], magnitude)
        row_largest[row] = largest
