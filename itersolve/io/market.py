"""Assembles the matrix that a Matrix Market file describes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from itersolve.io.limits import check_shape
from itersolve.io.market_entries import Table, read_entries
from itersolve.io.market_header import Header, read_header
from itersolve.io.precision import check_sums, narrowed
from itersolve.io.text import Block
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Triplets = tuple[HostArray, HostArray, HostArray]

# The two triangles of an assembled matrix often differ by rounding.
_MIRROR_TOLERANCE = 100 * np.finfo(np.float64).eps


def read_market(first: Block, rest: Iterator[Block]) -> "csr_array | HostArray":
    header, blocks = read_header(first, rest)
    table = read_entries(header, blocks)
    check_shape(header.shape, len(table))
    values = _values(table, header)
    if not header.sparse:
        return _dense(narrowed(values) if header.single_precision else values, header)
    index_type = np.int32 if max(header.shape) <= np.iinfo(np.int32).max else np.int64
    triplets = table[:, 0].astype(index_type) - 1, table[:, 1].astype(index_type) - 1, values
    del table
    if header.symmetry != "general":
        triplets = _with_mirror_image(_one_triangle(triplets, header), header.symmetry)
    A = _summed(triplets, header.shape)
    check_sums(A.data)
    return A


def _values(table: Table, header: Header) -> HostArray:
    if header.field == "pattern":
        return np.ones(len(table))
    parts = np.ascontiguousarray(table[:, header.index_fields :])
    # A view keeps the sign of a zero, which real + 1j * imaginary would lose.
    return (parts.view(np.complex128) if header.field == "complex" else parts).ravel()


def _mirrored(values: HostArray, symmetry: str) -> HostArray:
    if symmetry == "skew-symmetric":
        return -values
    return values.conj() if symmetry == "hermitian" else values


def _dense(values: HostArray, header: Header) -> HostArray:
    """The file lists columns; of a matrix with a symmetry, their parts in the lower triangle."""
    if header.symmetry == "general":
        return np.ascontiguousarray(values.reshape(header.shape, order="F"))
    A = np.zeros(header.shape, values.dtype)
    columns, rows = np.triu_indices(len(A), k=int(header.symmetry == "skew-symmetric"))
    A[columns, rows] = _mirrored(values, header.symmetry)
    A[rows, columns] = values
    return A


def _summed(triplets: Triplets, shape: tuple[int, int]) -> "csr_array":
    from scipy.sparse import coo_array

    rows, columns, values = triplets
    return coo_array((values, (rows, columns)), shape=shape).tocsr()


def _one_triangle(triplets: Triplets, header: Header) -> Triplets:
    """Files store the lower triangle, the upper one, or both. An entry given in both counts once."""
    rows, columns, values = triplets
    above = rows < columns
    if not above.any() or not (rows > columns).any():
        return triplets
    lower = _summed((rows[~above], columns[~above], values[~above]), header.shape).tocoo()
    folded = _summed((columns[above], rows[above], _mirrored(values[above], header.symmetry)), header.shape).tocoo()
    lower_keys, folded_keys = (np.ravel_multi_index(part.coords, header.shape) for part in (lower, folded))
    _, in_lower, in_folded = np.intersect1d(lower_keys, folded_keys, assume_unique=True, return_indices=True)
    with np.errstate(over="ignore"):
        differ = ~np.isclose(lower.data[in_lower], folded.data[in_folded], rtol=_MIRROR_TOLERANCE, atol=0)
    if differ.any():
        row, column = (int(indices[in_lower[differ.argmax()]]) + 1 for indices in lower.coords)
        raise ValueError(
            f"the header says {header.symmetry}, but entries ({column},{row}) and ({row},{column}) do not match; "
            "if both are right, the header should say general"
        )
    return (
        np.concatenate([lower.row, np.delete(folded.row, in_folded)]),
        np.concatenate([lower.col, np.delete(folded.col, in_folded)]),
        np.concatenate([lower.data, np.delete(folded.data, in_folded)]),
    )


def _with_mirror_image(triplets: Triplets, symmetry: str) -> Triplets:
    rows, columns, values = triplets
    off_diagonal = rows != columns
    return (
        np.concatenate([rows, columns[off_diagonal]]),
        np.concatenate([columns, rows[off_diagonal]]),
        np.concatenate([values, _mirrored(values[off_diagonal], symmetry)]),
    )
