"""Checks a caller's vectors."""

import math
from typing import Any

import numpy as np

from itersolve.gpu.arrays import DeviceArray, Vector, is_device_array
from itersolve.gpu.libraries import check_readable, library_of
from itersolve.support.dtypes import DType, HostArray, real_part


def checked_vector(vector: object, name: str, shape: tuple[int, ...], batch: bool = False) -> Vector:
    """A view of a vector of that shape, or flat; in a batch, of several. NaN on the device is left to the solve."""
    check_shape(view := checked_array(vector, name), name, shape, batch)
    return view


def check_shape(view: Vector, name: str, shape: tuple[int, ...], batch: bool = False) -> None:
    rows = math.prod(shape)
    if len(view.shape) <= batch or view.shape[batch:] not in (shape, (rows,), (rows, 1)):
        needed = f"(k, {', '.join(map(str, shape))})" if batch else shape
        raise ValueError(f"{name} has shape {view.shape}, but A has {rows:,} rows: it needs shape {needed}")


def checked_array(array: object, name: str, may_be_non_finite: bool = False) -> Vector:
    check_readable(array, name)
    view = DeviceArray(array, name) if is_device_array(array) else host_array(array, name, "a vector")
    check_dtype(view.dtype, name)
    if isinstance(view, np.ndarray) and not may_be_non_finite:
        _check_finite(view, name)
    return view


def checked_columns(vectors: object, name: str, rows: int | None) -> HostArray:
    """One vector, a list of them, or an array of them either way round: as columns, in double precision."""
    array = host_array(vectors, name, "vectors on the host")
    _check_finite(array, name)
    if array.ndim not in (1, 2) or (rows is not None and rows not in array.shape):
        raise ValueError(f"{name} has shape {array.shape}, but its vectors need one entry for each row of the matrix")
    if array.ndim == 1:
        array = array[:, None]
    elif (array.shape[0] < array.shape[1]) if rows is None else (array.shape[0] != rows):
        array = array.T
    return array.astype(np.result_type(array, np.float64))


def checked_columns_anywhere(vectors: object, name: str) -> Vector:
    """As `checked_columns`, but an array on the device stays there. Its longer axis is taken for the rows."""
    if not is_device_array(vectors):
        return checked_columns(vectors, name, None)
    view = checked_array(vectors, name)
    assert isinstance(view, DeviceArray)
    if len(view.shape) not in (1, 2):
        raise ValueError(f"{name} has shape {view.shape}, but its vectors need one entry for each row of the matrix")
    return view.as_column() if len(view.shape) == 1 else view.transposed() if view.shape[0] < view.shape[1] else view


def host_array(value: Any, name: str, expected: str) -> HostArray:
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
    check_dtype(array.dtype, name)
    return array


def check_dtype(dtype: DType, name: str) -> None:
    if dtype.kind not in "biufc":
        raise TypeError(f"{name} must hold numbers, not {dtype}")
    if real_part(dtype).itemsize > 8:
        raise TypeError(f"{name} is {dtype}, and the widest supported is double precision: convert it with astype()")


def _first_non_finite(array: HostArray) -> int | None:
    finite = np.isfinite(array)
    return None if finite.all() else int(np.argmin(finite))


def _check_finite(array: HostArray, name: str) -> None:
    if (bad := _first_non_finite(array)) is not None:
        position = ", ".join(str(index) for index in np.unravel_index(bad, array.shape))
        raise ValueError(not_finite(f"{name}[{position}]", array.flat[bad]))


def not_square(name: str, fault: str) -> ValueError:
    advice = ". For a least-squares solution, use itersolve.lstsq(A, b)" if name == "A" else ""
    return ValueError(f"{name} {fault}{advice}")


def not_finite(entry: str, value: complex | np.number) -> str:
    return f"{entry} is {'NaN' if np.isnan(value) else 'infinite'}: every entry must be finite"
