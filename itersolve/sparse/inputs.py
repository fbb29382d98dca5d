"""Checks a caller's matrices and vectors, and takes private copies of the matrices."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.nodes import real_part
from itersolve.gpu.arrays import DeviceArray, Vector, is_device_array
from itersolve.gpu.libraries import check_readable, library_of
from itersolve.sparse.foreign import on_host
from itersolve.sparse.limits import check_entries, check_rows
from itersolve.sparse.structure import check_structure

HostMatrix = Any  # a canonical SciPy CSR array, or a C-contiguous 2-D array


def working_dtype(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The one of float32, float64, complex64 and complex128 that the types are promoted to."""
    dtype = np.result_type(*dtypes)
    return np.result_type(dtype, np.float32 if dtype.kind in "fc" else np.float64)


def checked_matrix(A: Any, name: str) -> HostMatrix:
    """A copy of a square matrix of finite numbers."""
    A = on_host(A, name)
    sparse = sys.modules.get("scipy.sparse")  # slow to import, and there already if A is sparse
    if sparse is not None and sparse.issparse(A):
        _check_square(A.shape, name)
        _check_dtype(A.dtype, name)
        check_structure(A, name)
        check_entries(A.nnz, name)
        # Narrow integers could overflow as duplicates are summed.
        private = A.copy()
        matrix = sparse.csr_array(private if A.dtype.kind in "fc" else _with_float_values(private))
        matrix.sum_duplicates()
        if (bad := _first_non_finite(matrix.data)) is not None:
            row = np.searchsorted(matrix.indptr, bad, side="right") - 1
            raise ValueError(_not_finite(f"{name}[{row}, {matrix.indices[bad]}]", matrix.data[bad]))
        return matrix
    array = _host_array(A, name, "a sparse matrix, a 2-D array or an operator")
    _check_square(array.shape, name)
    _check_finite(array, name)
    return np.array(array, dtype=working_dtype(array.dtype), order="C")


def checked_vector(vector: Any, name: str, shape: tuple[int, ...], batch: bool = False) -> Vector:
    """A view of a vector of that shape, or flat; in a batch, of several. NaN on the device is left to the solve."""
    view, rows = checked_array(vector, name), math.prod(shape)
    if len(view.shape) <= batch or view.shape[batch:] not in (shape, (rows,), (rows, 1)):
        needed = f"(k, {', '.join(map(str, shape))})" if batch else shape
        raise ValueError(f"{name} has shape {view.shape}, but A has {rows:,} rows: it needs shape {needed}")
    return view


def checked_array(array: Any, name: str) -> Vector:
    check_readable(array, name)
    view = DeviceArray(array, name) if is_device_array(array) else _host_array(array, name, "a vector")
    _check_dtype(view.dtype, name)
    if isinstance(view, np.ndarray):
        _check_finite(view, name)
    return view


def checked_columns(vectors: Any, name: str, rows: int | None) -> NDArray[Any]:
    """One vector, a list of them, or an array of them either way round: as columns, in double precision."""
    array = _host_array(vectors, name, "vectors on the host")
    _check_finite(array, name)
    if array.ndim not in (1, 2) or (rows is not None and rows not in array.shape):
        raise ValueError(f"{name} has shape {array.shape}, but its vectors need one entry for each row of the matrix")
    if array.ndim == 1:
        array = array[:, None]
    elif (array.shape[0] < array.shape[1]) if rows is None else (array.shape[0] != rows):
        array = array.T
    return array.astype(np.result_type(array, np.float64))


def is_hermitian(matrix: HostMatrix) -> bool:
    """To within 100 roundings: assembled matrices are rarely exactly symmetric."""
    if matrix.shape[0] == 0:
        return True
    # Each entry is judged at the scale of its own row and column, so that large rows don't hide small ones.
    sizes = abs(matrix).max(axis=1)
    scale = np.sqrt(sizes if isinstance(sizes, np.ndarray) else sizes.toarray()).ravel()
    tolerance = 100 * np.finfo(matrix.dtype).eps * scale
    with np.errstate(over="ignore"):
        gap = abs(matrix - matrix.conj().T)
    if isinstance(gap, np.ndarray):
        return bool((gap <= np.outer(tolerance, scale)).all())
    gap = gap.tocoo()
    return bool((gap.data <= tolerance[gap.row] * scale[gap.col]).all())


def _with_float_values(matrix: Any) -> Any:
    matrix = matrix if matrix.format in ("coo", "csr", "csc") else matrix.tocoo()
    matrix.data = matrix.data.astype(np.float64)
    return matrix


def _host_array(value: Any, name: str, expected: str) -> NDArray[Any]:
    check_readable(value, name)
    if library_of(value) == "jax" or getattr(value, "is_sparse", False) or getattr(value, "is_sparse_csr", False):
        raise TypeError(f"{name} must be {expected}, not a sparse {type(value).__name__}")
    if library_of(value) == "torch":
        value = value.resolve_conj().resolve_neg()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be {expected}: {error}") from None
    if array.ndim == 0 and array.dtype.kind not in "biufc":
        raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")
    _check_dtype(array.dtype, name)
    return array


def _check_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{name} must be a square matrix, but has shape {tuple(shape)}")
    check_rows(shape[0], name)


def _check_dtype(dtype: np.dtype[Any], name: str) -> None:
    if dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, not {dtype}")
    if real_part(dtype).itemsize > 8:
        raise TypeError(f"{name} is {dtype}, and the widest supported is double precision: convert it with astype()")


def _first_non_finite(array: NDArray[Any]) -> int | None:
    finite = np.isfinite(array)
    return None if finite.all() else int(np.argmin(finite))


def _check_finite(array: NDArray[Any], name: str) -> None:
    if (bad := _first_non_finite(array)) is not None:
        position = ", ".join(str(index) for index in np.unravel_index(bad, array.shape))
        raise ValueError(_not_finite(f"{name}[{position}]", array.flat[bad]))


def _not_finite(entry: str, value: Any) -> str:
    return f"{entry} is {'NaN' if np.isnan(value) else 'infinite'}: every entry must be finite"
