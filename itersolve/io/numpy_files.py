"""NumPy's `.npy` and SciPy's `.npz`. Nothing is unpickled, and no size in a header is believed."""

import math
import tokenize
import zipfile
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.lib import format as npy

from itersolve.io.limits import check_shape
from itersolve.io.precision import as_finite_floats, check_sums
from itersolve.io.text import quoted
from itersolve.io.unpack import open_zip_member, read_promised
from itersolve.sparse.structure import checked_sparse
from itersolve.support.dtypes import HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


def read_npy(stream: IO[bytes]) -> HostArray:
    """Unlike np.load, this allocates only as the data arrives."""
    version = npy.read_magic(stream)
    try:
        shape, fortran_order, dtype = _HEADER_READERS[version](stream)
    except (KeyError, SyntaxError, TypeError, ValueError, tokenize.TokenError):
        raise ValueError("the .npy header is damaged, or describes records") from None
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded; use scipy.sparse.save_npz for a matrix")
    size = math.prod(shape) * dtype.itemsize
    content = read_promised(stream, max(size, 0))
    # Reading to the end is what makes a compressed stream verify its checksum.
    if len(content) != size or stream.read(1):
        found = f"only {len(content)}" if len(content) < size else "more"
        raise ValueError(f"shape {shape} of {dtype} takes {size} bytes, but the file holds {found}")
    return np.frombuffer(content, dtype).reshape(shape, order="F" if fortran_order else "C")


def read_npz(archive: zipfile.ZipFile) -> "csr_array | HostArray":
    """A sparse matrix from scipy.sparse.save_npz, or the only array from numpy.savez."""
    names = [name.removesuffix(".npy") for name in archive.namelist()]
    if len(names) == 1:
        return as_finite_floats(_member(archive, names[0]))
    if "format" not in names:
        raise ValueError(f"it holds {len(names)} arrays, and is not a matrix written by scipy.sparse.save_npz")
    return _sparse(archive)


def _member(archive: zipfile.ZipFile, name: str) -> HostArray:
    if f"{name}.npy" not in archive.namelist():
        raise ValueError(f"the sparse matrix lacks its array {name!r}")
    with open_zip_member(archive, f"{name}.npy") as stream:
        return read_npy(stream)


def _sparse(archive: zipfile.ZipFile) -> "csr_array":
    layout, shape = _layout(archive), _shape(archive)
    data = as_finite_floats(_member(archive, "data"))
    check_shape(shape, data.size)
    A = checked_sparse(layout, shape, data, _index_arrays(archive, layout), "its content").tocsr()
    A.sum_duplicates()
    check_sums(A.data)
    return A


def _layout(archive: zipfile.ZipFile) -> str:
    stored = _member(archive, "format")
    layout = stored.item() if stored.size == 1 else stored
    return layout.decode(errors="replace") if isinstance(layout, bytes) else str(layout)


def _shape(archive: zipfile.ZipFile) -> tuple[int, int]:
    shape = _member(archive, "shape")
    if shape.shape != (2,) or shape.dtype.kind not in "iu" or shape.min() < 0:
        raise ValueError(f"the shape must be two whole numbers, not {quoted(str(shape))}")
    return int(shape[0]), int(shape[1])


def _index_arrays(archive: zipfile.ZipFile, layout: str) -> dict[str, HostArray | tuple[HostArray, ...]]:
    """By attribute name, in the order that the format's constructor takes them."""
    if layout in ("csr", "csc", "bsr"):
        return {"indices": _member(archive, "indices"), "indptr": _member(archive, "indptr")}
    if layout == "dia":
        return {"offsets": _member(archive, "offsets")}
    if layout != "coo":
        raise ValueError(f"the sparse format {quoted(layout)} is unknown")
    if "coords.npy" not in archive.namelist():
        return {"coords": (_member(archive, "row"), _member(archive, "col"))}
    coords = _member(archive, "coords")
    if coords.ndim != 2 or len(coords) != 2:
        raise ValueError(f"coords must have two rows, but has shape {coords.shape}")
    return {"coords": tuple(coords)}
