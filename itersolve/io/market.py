"""Assembles the matrix that a Matrix Market file describes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from itersolve.io.limits import check_shape
from itersolve.io.market_entries import Table, read_entries
from itersolve.io.market_header import Header, read_header
from itersolve.io.precision import narrowed
from itersolve.io.text import Block
from itersolve.io.triplets import assembled, index_type, mirrored
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def read_market(first: Block, rest: Iterator[Block]) -> "csr_array | HostArray":
    header, blocks = read_header(first, rest)
    table = read_entries(header, blocks)
    check_shape(header.shape, len(table))
    values = _values(table, header)
    if not header.sparse:
        return dense_matrix(values, header)
    indices = index_type(header.shape)
    triplets = table[:, 0].astype(indices) - 1, table[:, 1].astype(indices) - 1, values
    del table
    return assembled(triplets, header.shape, header.symmetry)


def _values(table: Table, header: Header) -> HostArray:
    if header.field == "pattern":
        return np.ones(len(table))
    parts = np.ascontiguousarray(table[:, header.index_fields :])
    # A view keeps the sign of a zero, which real + 1j * imaginary would lose.
    return (parts.view(np.complex128) if header.field == "complex" else parts).ravel()


def dense_matrix(values: HostArray, header: Header) -> HostArray:
    """The file lists columns; of a matrix with a symmetry, their parts in the lower triangle."""
    if header.single_precision:
        values = narrowed(values)
    if header.symmetry == "general":
        return np.ascontiguousarray(values.reshape(header.shape, order="F"))
    A = np.zeros(header.shape, values.dtype)
    columns, rows = np.triu_indices(len(A), k=int(header.symmetry == "skew-symmetric"))
    A[columns, rows] = mirrored(values, header.symmetry)
    A[rows, columns] = values
    return A
