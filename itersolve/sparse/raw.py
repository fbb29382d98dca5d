"""A caller's matrix as bare arrays, wherever they are. Nothing is copied, and no index is followed or trusted yet."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from math import prod
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from itersolve.gpu.arrays import DeviceArray, Vector, is_device_array
from itersolve.gpu.libraries import check_readable, library_of
from itersolve.gpu.transfer import as_host
from itersolve.sparse.inputs import check_dtype, host_array, not_square
from itersolve.sparse.limits import check_entries, check_rows
from itersolve.sparse.structure import check_structure, checked_sparse
from itersolve.support.dtypes import DType, working_dtype


@dataclass(eq=False)
class RawMatrix:
    name: str
    format: str  # "dense", "csr", "csc", "coo" or "dia"
    shape: tuple[int, int]
    values: Vector
    indices: tuple[Vector, ...] = ()  # indptr and indices; rows and columns; or offsets
    values_shape: tuple[int, ...] | None = None  # that `update(values=...)` takes, if the format has one
    may_be_padded: bool = False  # with entries outside the matrix, which JAX ignores
    blocksize: int = 1  # of a BSR matrix with square blocks
    rounded_to: DType | None = None
    shift: float = 0.0  # to be subtracted from the diagonal

    @property
    def dtype(self) -> DType:
        return working_dtype(self.values.dtype) if self.rounded_to is None else self.rounded_to

    @property
    def stored_values(self) -> int:
        return prod(self.values.shape)

    @property
    def arrays(self) -> tuple[Vector, ...]:
        return self.values, *self.indices

    def refuse_as_malformed(self) -> NoReturn:
        """The set-up kernels only notice a fault. NumPy then finds the words for it."""
        data, *indices = map(as_host, self.arrays)
        names = ("offsets",) if self.format == "dia" else ("indptr", "indices")
        parts = {"coords": indices} if self.format == "coo" else dict(zip(names, indices, strict=True))
        check_structure(SimpleNamespace(format=self.format, shape=self.shape, data=data, **parts), self.name)
        raise ValueError(f"{self.name} changed while it was being read")


def raw_matrix(A: Any, name: str, *, any_shape: bool = False) -> RawMatrix:
    """Checks all that needs no look at the entries."""
    check_readable(A, name)
    library, sparse = library_of(A), sys.modules.get("scipy.sparse")  # slow to import, and there already if A is sparse
    is_tensor = library == "torch" and A.layout != sys.modules["torch"].strided
    if not (library in ("cupyx", "jax") or is_tensor or (sparse is not None and sparse.issparse(A))):
        dense = (
            DeviceArray(A, name)
            if is_device_array(A)
            else host_array(A, name, "a sparse matrix, a 2-D array or an operator")
        )
        check_dtype(dense.dtype, name)
        return RawMatrix(name, "dense", _checked_shape(dense.shape, name, any_shape), dense, values_shape=dense.shape)
    raw = (_from_torch if is_tensor else _from_jax if library == "jax" else _from_scipy)(A, name, any_shape)
    check_dtype(raw.values.dtype, name)
    check_entries(raw.stored_values, name)
    if not _lengths_fit(raw):
        raw.refuse_as_malformed()
    return raw


def _from_scipy(A: Any, name: str, any_shape: bool) -> RawMatrix:
    """Or from CuPy, whose matrices have the same attributes."""
    shape = _checked_shape(A.shape, name, any_shape)
    if A.format in ("csr", "csc"):
        return _of_arrays(name, A.format, shape, A.data, (A.indptr, A.indices))
    if A.format == "coo":
        return _of_arrays(name, "coo", shape, A.data, getattr(A, "coords", None) or (A.row, A.col))
    if library_of(A) == "cupyx":
        return _of_arrays(name, A.format, shape, A.data, (A.offsets,))
    check_dtype(A.dtype, name)
    check_structure(A, name)
    check_entries(A.nnz, name)
    if A.format == "dia":
        A = checked_sparse("dia", shape, A.data, {"offsets": A.offsets}, name)
    entries = A.copy().tocoo()  # SciPy leaves cached flags on the object that it converts
    values_shape = A.data.shape if A.format == "bsr" else None
    size = A.blocksize[0] if A.format == "bsr" and A.blocksize[0] == A.blocksize[1] else 1
    return RawMatrix(name, "coo", shape, entries.data, entries.coords, values_shape, blocksize=size)


def _from_torch(A: Any, name: str, any_shape: bool) -> RawMatrix:
    layout = str(A.layout).removeprefix("torch.sparse_")
    if layout not in ("csr", "csc", "coo", "bsr") or A.ndim != 2 or A.dense_dim():
        raise TypeError(f"{name} is a {A.ndim}-D tensor in {A.layout}: pass a 2-D {name}.to_sparse_csr()")
    shape = _checked_shape(A.shape, name, any_shape)
    if layout == "bsr":
        return _from_torch_blocks(A, name, shape)
    if layout == "coo":  # the public accessors refuse a tensor that has not been coalesced
        return _of_arrays(name, layout, shape, A._values(), tuple(A._indices()))
    indices = (A.crow_indices(), A.col_indices()) if layout == "csr" else (A.ccol_indices(), A.row_indices())
    return _of_arrays(name, layout, shape, A.values(), indices)


def _from_torch_blocks(A: Any, name: str, shape: tuple[int, int]) -> RawMatrix:
    """PyTorch lists the entries, on the tensor's own device."""
    torch, starts, columns, blocks = sys.modules["torch"], A.crow_indices(), A.col_indices(), A.values()
    count, height, width = blocks.shape
    fits = (len(starts) - 1, len(columns)) == (shape[0] / height, count)
    is_ordered = fits and (starts[0] == 0) & (starts[-1] == count) & (starts[:-1] <= starts[1:]).all()
    if not (is_ordered and ((columns >= 0) & (columns < shape[1] // width)).all()):
        indptr, indices, data = (as_host(_view(part, name)) for part in (starts, columns, blocks))
        check_structure(SimpleNamespace(format="bsr", shape=shape, data=data, indptr=indptr, indices=indices), name)

    def spread(nodes: Any, size: int, axes: tuple[int, int]) -> Any:
        within = torch.arange(size, dtype=nodes.dtype, device=A.device).reshape(axes)
        return (size * nodes[:, None, None] + within).expand(blocks.shape).flatten()

    rows = torch.repeat_interleave(starts.diff())
    entries = spread(rows, height, (height, 1)), spread(columns, width, (1, width))
    raw = _of_arrays(name, "coo", shape, blocks.flatten(), entries)
    raw.values_shape, raw.blocksize = tuple(blocks.shape), height if height == width else 1
    return raw


def _from_jax(A: Any, name: str, any_shape: bool) -> RawMatrix:
    if A.ndim != 2 or getattr(A, "n_batch", 0) or getattr(A, "n_dense", 0):
        raise TypeError(f"{name} must have two dimensions, both sparse: see update_layout(n_batch=0, n_dense=0)")
    shape = _checked_shape(A.shape, name, any_shape)
    if hasattr(A, "indptr"):
        raw = _of_arrays(name, "csc" if type(A).__name__ == "CSC" else "csr", shape, A.data, (A.indptr, A.indices))
    elif hasattr(A, "indices"):
        pairs = _view(A.indices, name)
        both = pairs.T if isinstance(pairs, np.ndarray) else pairs.transposed()
        raw = RawMatrix(name, "coo", shape, _view(A.data, name), (both[0], both[1]), tuple(A.data.shape))
    else:
        raw = _of_arrays(name, "coo", shape, A.data, (A.row, A.col))
    raw.may_be_padded = True
    return raw


def _of_arrays(
    name: str, format: str, shape: tuple[int, int], values: object, indices: tuple[object, ...]
) -> RawMatrix:
    data = _view(values, name)
    views = tuple(_view(array, name) for array in indices)
    return RawMatrix(name, format, shape, data, views, None if format == "dia" else data.shape)


def _view(array: Any, name: str) -> Vector:
    if is_device_array(array):
        return DeviceArray(array, name)
    check_readable(array, name)
    return np.asarray(array.resolve_conj().resolve_neg() if library_of(array) == "torch" else array)


def _checked_shape(shape: tuple[int, ...], name: str, any_shape: bool) -> tuple[int, int]:
    if len(shape) != 2:
        needed = "have rows and columns" if any_shape else "be a square matrix"
        raise ValueError(f"{name} must {needed}, but has shape {tuple(shape)}")
    if not any_shape and shape[0] != shape[1]:
        raise not_square(name, f"must be a square matrix, but has shape {tuple(shape)}")
    check_rows(shape[0], name)
    return int(shape[0]), int(shape[1])


def _lengths_fit(raw: RawMatrix) -> bool:
    if any(len(array.shape) != 1 or (array.shape[0] and array.dtype.kind not in "iu") for array in raw.indices):
        return False
    lengths, stored = tuple(array.shape[0] for array in raw.indices), raw.values.shape
    if raw.format == "dia":
        return len(stored) == 2 and lengths == stored[:1] == np.unique(as_host(raw.indices[0])).shape
    starts = raw.shape[raw.format == "csc"] + 1
    return len(stored) == 1 and lengths == (stored[0] if raw.format == "coo" else starts, stored[0])
