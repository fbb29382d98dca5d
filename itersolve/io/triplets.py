"""Makes a matrix of the rows, columns and values that a file lists."""

from typing import TYPE_CHECKING

import numpy as np

from itersolve.io.precision import check_sums
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Triplets = tuple[HostArray, HostArray, HostArray]

# The two triangles of an assembled matrix often differ by rounding.
_MIRROR_TOLERANCE = 100 * np.finfo(np.float64).eps


def index_type(shape: tuple[int, int]) -> type[np.int32 | np.int64]:
    return np.int32 if max(shape) <= np.iinfo(np.int32).max else np.int64


def assembled(
    triplets: Triplets,
    shape: tuple[int, int],
    symmetry: str = "general",
    general: str = "general",
    may_hold_both: bool = True,
) -> "csr_array":
    """Sums repeated entries, and fills in what a symmetry leaves out.

    `general` is the format's word for no symmetry. Unless the file `may_hold_both` triangles, an entry and its mirror
    image are two terms of one sum.
    """
    if symmetry != "general":
        if may_hold_both:
            triplets = _one_triangle(triplets, shape, symmetry, general)
        triplets = _with_mirror_image(triplets, symmetry)
    A = _summed(triplets, shape)
    check_sums(A.data)
    return A


def mirrored(values: HostArray, symmetry: str) -> HostArray:
    if symmetry == "skew-symmetric":
        return -values
    return values.conj() if symmetry == "hermitian" else values


def _summed(triplets: Triplets, shape: tuple[int, int]) -> "csr_array":
    from scipy.sparse import coo_array, csr_array

    rows, columns, values = triplets
    if len(rows) > np.iinfo(rows.dtype).max or (rows[1:] < rows[:-1]).any():
        return coo_array((values, (rows, columns)), shape=shape).tocsr()
    # Entries that are listed by rows need not move.
    pointers = np.zeros(shape[0] + 1, rows.dtype)
    ends = np.flatnonzero(np.append(rows[1:] != rows[:-1], len(rows) > 0))
    pointers[rows[ends] + 1] = ends + 1
    A = csr_array((values, columns, np.maximum.accumulate(pointers)), shape=shape)
    A.sum_duplicates()
    return A


def _one_triangle(triplets: Triplets, shape: tuple[int, int], symmetry: str, general: str) -> Triplets:
    """Files store the lower triangle, the upper one, or both. An entry given in both counts once."""
    rows, columns, values = triplets
    above = rows < columns
    if not above.any() or not (rows > columns).any():
        return triplets
    lower = _summed((rows[~above], columns[~above], values[~above]), shape).tocoo()
    folded = _summed((columns[above], rows[above], mirrored(values[above], symmetry)), shape).tocoo()
    lower_keys, folded_keys = (np.ravel_multi_index(part.coords, shape) for part in (lower, folded))
    _, in_lower, in_folded = np.intersect1d(lower_keys, folded_keys, assume_unique=True, return_indices=True)
    with np.errstate(over="ignore"):
        differ = ~np.isclose(lower.data[in_lower], folded.data[in_folded], rtol=_MIRROR_TOLERANCE, atol=0)
    if differ.any():
        row, column = (int(indices[in_lower[differ.argmax()]]) + 1 for indices in lower.coords)
        raise ValueError(
            f"the header says {symmetry}, but entries ({column},{row}) and ({row},{column}) do not match; "
            f"if both are right, the header should say {general}"
        )
    return (
        np.concatenate([lower.row, np.delete(folded.row, in_folded)]),
        np.concatenate([lower.col, np.delete(folded.col, in_folded)]),
        np.concatenate([lower.data, np.delete(folded.data, in_folded)]),
    )


def _with_mirror_image(triplets: Triplets, symmetry: str) -> Triplets:
    rows, columns, values = triplets
    off_diagonal = np.flatnonzero(rows != columns)  # an irregular mask is slow to index with
    return (
        np.concatenate([rows, columns.take(off_diagonal)]),
        np.concatenate([columns, rows.take(off_diagonal)]),
        np.concatenate([values, mirrored(values.take(off_diagonal), symmetry)]),
    )
