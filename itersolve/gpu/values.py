"""What a kernel can be given: a scalar, or an array on the host or on a GPU."""

from typing import Any

import numpy as np

from itersolve.gpu.arrays import DeviceArray, Vector, is_device_array
from itersolve.gpu.libraries import check_readable
from itersolve.gpu.signatures import View

Value = Vector | np.generic


def as_value(given: Any, label: str) -> Value:
    if isinstance(given, bool | int | float | complex | np.number | np.bool_):
        scalar = np.asarray(given)[()]
        if isinstance(scalar, np.generic):
            return scalar
        raise ValueError(f"{label} does not fit in 64 bits: {given}")
    check_readable(given, label)
    mapped = isinstance(given, np.ndarray) and hasattr(given, "__cuda_array_interface__")
    if mapped or is_device_array(given):
        return DeviceArray(given, label)
    if hasattr(given, "__array_interface__") and not isinstance(given, np.generic):  # the simulator's arrays too
        array = np.asarray(given)
        if array.dtype.kind in "biufcVmM" and array.dtype.isnative and not array.dtype.hasobject:
            return array
        raise TypeError(f"{label} is an array of {array.dtype}, which a kernel cannot take")
    raise TypeError(f"{label} must be a number or an array, not {type(given).__name__}")


def view_of(array: Vector) -> View:
    if isinstance(array, DeviceArray):
        return array.view
    return View(array.ctypes.data, array.shape, array.strides, array.dtype)
