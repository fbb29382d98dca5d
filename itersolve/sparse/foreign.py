"""CuPy's, PyTorch's and JAX's matrices as SciPy's. Set-up happens on the host, wherever the matrix is."""

import sys
from typing import Any

import numpy as np

from itersolve.gpu.arrays import DeviceArray, is_device_array
from itersolve.gpu.libraries import check_readable, library_of
from itersolve.gpu.transfer import to_host
from itersolve.sparse.structure import checked_sparse


def matrix_device(A: Any) -> int | None:
    """The GPU that holds a matrix, if one does."""
    if library_of(A) == "cupyx":
        return int((A.data.device if hasattr(A, "data") else sys.modules["cupy"].cuda.Device()).id)
    if library_of(A) == "torch":
        return A.device.index if A.is_cuda else None
    if library_of(A) == "jax":
        return matrix_device(A.data)
    return DeviceArray(A, "A").device_index if is_device_array(A) else None


def on_host(A: Any, name: str) -> Any:
    check_readable(A, name)
    if library_of(A) == "jax":
        return _from_jax(A, name)
    if library_of(A) == "cupyx" and not hasattr(A, "matvec"):
        return _from_cupy(A, name)
    if library_of(A) == "torch" and A.layout != sys.modules["torch"].strided:
        return _from_torch(A, name)
    return to_host(DeviceArray(A, name)) if is_device_array(A) else A


def _from_cupy(A: Any, name: str) -> Any:
    """Neither library checks a matrix's indices, so its arrays are only copied, one by one."""
    if A.format == "coo":
        indices = {"coords": (A.row.get(), A.col.get())}
    else:
        parts = ("offsets",) if A.format == "dia" else ("indices", "indptr")
        indices = {part: getattr(A, part).get() for part in parts}
    return checked_sparse(A.format, A.shape, A.data.get(), indices, name)


def _from_torch(A: Any, name: str) -> Any:
    if A.layout != sys.modules["torch"].sparse_csr or A.ndim != 2:
        raise TypeError(f"{name} is a {A.ndim}-D tensor in {A.layout}: pass a 2-D {name}.to_sparse_csr()")
    parts = A.values(), A.col_indices(), A.crow_indices()
    data, indices, indptr = (part.cpu().resolve_conj().resolve_neg().numpy() for part in parts)
    return checked_sparse("csr", tuple(A.shape), data, {"indices": indices, "indptr": indptr}, name)


def _from_jax(A: Any, name: str) -> Any:
    """JAX pads a matrix with entries that lie outside it. Those that count are noted as `stored_values`."""
    if A.ndim != 2 or getattr(A, "n_batch", 0) or getattr(A, "n_dense", 0):
        raise TypeError(f"{name} must have two dimensions, both sparse: see update_layout(n_batch=0, n_dense=0)")

    def fetched(part: str) -> Any:
        check_readable(getattr(A, part), name)
        return np.asarray(getattr(A, part))

    data, shape = fetched("data"), tuple(A.shape)
    if hasattr(A, "indptr"):
        indptr, format = fetched("indptr"), "csc" if type(A).__name__ == "CSC" else "csr"
        counts = np.arange(len(data)) < indptr[-1]
        matrix = checked_sparse(
            format, shape, data[counts], {"indices": fetched("indices")[counts], "indptr": indptr}, name
        )
    else:
        row, column = fetched("indices").T if hasattr(A, "indices") else (fetched("row"), fetched("col"))
        counts = (row < shape[0]) & (column < shape[1])
        matrix = checked_sparse("coo", shape, data[counts], {"coords": (row[counts], column[counts])}, name)
    if not counts.all():
        matrix.stored_values = counts
    return matrix
