"""CuPy's and PyTorch's matrices as SciPy's. Set-up happens on the host, wherever the matrix is."""

import sys
from typing import Any

from itersolve.gpu.arrays import DeviceArray, is_device_array, library_of, refuse_gradients
from itersolve.gpu.transfer import to_host
from itersolve.operators.structure import checked_sparse


def matrix_device(A: Any) -> int | None:
    """The GPU that holds a matrix, if one does."""
    if library_of(A) == "cupyx":
        return int((A.data.device if hasattr(A, "data") else sys.modules["cupy"].cuda.Device()).id)
    if library_of(A) == "torch":
        return A.device.index if A.is_cuda else None
    return DeviceArray(A, "A").device_index if is_device_array(A) else None


def on_host(A: Any, name: str) -> Any:
    refuse_gradients(A, name)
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
    data, indices, indptr = (p.cpu().resolve_conj().numpy() for p in (A.values(), A.col_indices(), A.crow_indices()))
    return checked_sparse("csr", tuple(A.shape), data, {"indices": indices, "indptr": indptr}, name)
