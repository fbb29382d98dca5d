"""Checks the index arrays of a sparse matrix.

SciPy's compiled routines trust these arrays, and so do our kernels: one bad index reads or writes stray memory. So
only NumPy looks at them here, and no method of the matrix is called.
"""

from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np

from itersolve.sparse.limits import check_entries
from itersolve.support.dtypes import HostArray


class _Malformed(Exception):
    """Carries the cause up to where the matrix's name is known."""


def check_structure(A: Any, name: str = "A") -> None:
    """Raises ValueError if the index arrays of a SciPy sparse matrix or array are malformed.

    Unsorted and duplicate indices are well formed. Only `format`, `shape` and the format's own arrays are read, so
    any object with those attributes can be checked before a matrix is built from it.
    """
    # SciPy checks each key of a DOK matrix as it is set, and offers no way around that.
    if A.format == "dok":
        return
    if A.format not in _CHECKS:
        raise ValueError(f"{name} has the unknown sparse format {A.format!r}")
    if A.format not in ("dia", "lil"):
        check_entries(np.size(A.data), name)  # first, so that too many are not read
    try:
        _CHECKS[A.format](A)
    except _Malformed as cause:
        raise ValueError(f"{name} is a malformed {A.format.upper()} matrix: {cause}") from None


def checked_sparse(format: str, shape: tuple[int, int], data: HostArray, indices: dict[str, Any], name: str) -> Any:
    """A SciPy array of these parts. `indices` go by attribute name, in the order that the constructor takes them.

    The check comes first, because the constructor hides faults: it drops the entries after the end of `indptr`.
    """
    import scipy.sparse

    check_structure(SimpleNamespace(format=format, shape=shape, data=data, **indices), name)
    if format == "dia":
        # SciPy narrows offsets to 32 bits, which could wrap a far one into the matrix.
        inside = (indices["offsets"] > -shape[0]) & (indices["offsets"] < shape[1])
        if not inside.all():
            data, indices = data[inside], {"offsets": indices["offsets"][inside]}
    return getattr(scipy.sparse, f"{format}_array")((data, *indices.values()), shape=shape)


def _check_csr(A: Any) -> None:
    rows, columns = A.shape if len(A.shape) == 2 else (1, A.shape[0])
    _check_compressed(A, _values(A, ndim=1), ("row", rows), ("column", columns))


def _check_csc(A: Any) -> None:
    rows, columns = A.shape
    _check_compressed(A, _values(A, ndim=1), ("column", columns), ("row", rows))


def _check_bsr(A: Any) -> None:
    rows, columns = A.shape
    blocks = _values(A, ndim=3)
    _, height, width = blocks.shape
    if height == 0 or width == 0 or rows % height or columns % width:
        raise _Malformed(f"blocks of {height} x {width} do not tile {rows} x {columns}")
    _check_compressed(A, blocks, ("block row", rows // height), ("block column", columns // width))


def _check_compressed(A: Any, values: HostArray, outer: tuple[str, int], inner: tuple[str, int]) -> None:
    indptr, indices = _integers(A.indptr, "indptr"), _integers(A.indices, "indices")
    axis, size = outer
    if len(indptr) != size + 1:
        raise _Malformed(f"indptr has length {len(indptr)}, but {size} {axis}s need {size + 1}")
    if len(indices) != len(values):
        raise _Malformed(f"indices has length {len(indices)}, but data has length {len(values)}")
    if indptr[0] != 0:
        raise _Malformed(f"indptr starts at {indptr[0]}, not at 0")
    # A comparison cannot overflow, as a difference could.
    falls = indptr[1:] < indptr[:-1]
    if falls.any():
        at = int(falls.argmax())
        raise _Malformed(f"indptr decreases from {indptr[at]} to {indptr[at + 1]} at {axis} {at}")
    if indptr[-1] != len(indices):
        raise _Malformed(f"indptr ends at {indptr[-1]}, but indices has length {len(indices)}")
    _check_range(indices, *inner)


def _check_coo(A: Any) -> None:
    values = _values(A, ndim=1)
    if len(A.coords) != len(A.shape):
        raise _Malformed(f"it has {len(A.shape)} dimensions, but coordinates for {len(A.coords)}")
    axes = ["row", "column"] if len(A.shape) == 2 else [f"axis {number}" for number in range(len(A.shape))]
    for axis, size, coordinates in zip(axes, A.shape, A.coords, strict=True):
        indices = _integers(coordinates, f"the {axis} indices")
        if len(indices) != len(values):
            raise _Malformed(f"it has {len(indices)} {axis} indices, but data has length {len(values)}")
        _check_range(indices, axis, size)


def _check_dia(A: Any) -> None:
    # An offset outside the matrix is legal: it names an empty diagonal.
    offsets, diagonals = _integers(A.offsets, "offsets"), _values(A, ndim=2)
    if len(offsets) != len(diagonals):
        raise _Malformed(f"offsets has length {len(offsets)}, but data holds {len(diagonals)} diagonals")
    if len(np.unique(offsets)) != len(offsets):
        raise _Malformed("offsets names a diagonal twice")


def _check_lil(A: Any) -> None:
    rows, columns = A.shape
    if len(A.rows) != rows or len(A.data) != rows:
        raise _Malformed(f"it has {rows} rows, but {len(A.rows)} lists of indices and {len(A.data)} of values")
    for row, (indices, values) in enumerate(zip(A.rows, A.data, strict=True)):
        if len(indices) != len(values):
            raise _Malformed(f"row {row} has {len(indices)} indices, but {len(values)} values")
    every_index = np.array(list(chain.from_iterable(A.rows)))
    _check_range(_integers(every_index, "rows"), "column", columns)


def _values(A: Any, ndim: int) -> HostArray:
    values = np.asarray(A.data)
    if values.ndim != ndim:
        raise _Malformed(f"data must be {ndim}-D, not {values.ndim}-D")
    return values


def _integers(array: object, what: str) -> HostArray:
    integers = np.asarray(array)
    if integers.ndim != 1:
        raise _Malformed(f"{what} must be 1-D, not {integers.ndim}-D")
    if integers.size and integers.dtype.kind not in "iu":
        raise _Malformed(f"{what} must hold integers, not {integers.dtype}")
    return integers


def _check_range(indices: HostArray, axis: str, size: int) -> None:
    if not indices.size:
        return
    if (lowest := int(indices.min())) < 0:
        raise _Malformed(f"{axis} index {lowest} is negative")
    if (highest := int(indices.max())) >= size:
        raise _Malformed(f"{axis} index {highest} is out of range: it must be below {size}")


_CHECKS = {
    "csr": _check_csr,
    "csc": _check_csc,
    "bsr": _check_bsr,
    "coo": _check_coo,
    "dia": _check_dia,
    "lil": _check_lil,
}
