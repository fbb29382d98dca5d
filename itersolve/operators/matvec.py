"""Calls a user's `f(x, out)`, and sees to it that the product ends up in `out`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from itersolve.gpu.arrays import DeviceArray, Vector, is_device_array, wait_for_producers
from itersolve.gpu.device import get_device
from itersolve.gpu.libraries import check_readable, library_of
from itersolve.gpu.stream import Stream
from itersolve.gpu.transfer import as_host, copy_in, from_host
from itersolve.support.dtypes import DType, HostArray

_RETURNED = "the result of the matvec"


class Matvec:
    """The function writes its product into `out`, or leaves `out` alone and returns the product.

    What it returns does not tell which: one that writes may return anything, such as a work array. So `out` is marked
    beforehand. On a GPU that takes two copies through the host, so there it is done only until the answer is known.

    One that writes and also returns other values may be using `out` as scratch. Nothing can tell, so it gets a warning.
    """

    def __init__(self, function: Callable[[Any, Any], object]) -> None:
        self._function = function
        self._writes_on_device: bool | None = None
        self._has_warned = False
        self._has_compared_on_device = False

    def __call__(self, x: object, out: object) -> None:
        """The arrays are NumPy's, or compact ones of a GPU library."""
        on_device = not isinstance(out, np.ndarray)
        if on_device and self._writes_on_device:
            self._warn_of_two_products(x, out, self._function(x, out))
            return
        target = _as_vector(out, "out")
        must_look = not on_device or self._writes_on_device is None
        if must_look:
            _set(target, np.broadcast_to(_mark(target.dtype), target.shape))
        returned = self._function(x, out)
        if must_look and _is_written(as_host(target)):
            self._warn_of_two_products(x, out, returned)
            writes = True
        elif returned is not out and (product := _as_array(returned)) is not None:
            _set(target, _checked(product, target))
            writes = False
        elif not as_host(_as_vector(x, "x")).any():  # a function may have nothing to add for zero
            _set(target, np.zeros(target.shape, target.dtype))
            return
        else:
            raise TypeError(
                "the matvec neither wrote to out nor returned its product: write `out[...] = A @ x`, "
                "or `return A @ x`. A plain `out = A @ x` only rebinds the name"
            )
        if on_device:
            self._writes_on_device = writes

    def _warn_of_two_products(self, x: object, out: object, returned: object) -> None:
        on_device = not isinstance(out, np.ndarray)
        if returned is None or returned is out or self._has_warned or (on_device and self._has_compared_on_device):
            return
        if _is_another_product(returned, _as_vector(out, "out")):
            self._has_warned = True
            name = getattr(self._function, "__name__", type(self._function).__name__)
            warnings.warn(
                f"the matvec {name} wrote to out and also returned an array with other values. The product is taken "
                "from out: if it is the returned array, leave out alone, and if not, return None",
                RuntimeWarning,
                stacklevel=1,
            )
        elif on_device:
            self._has_compared_on_device = bool(as_host(DeviceArray(x, "x")).any())  # for zero, any two agree


def _as_vector(array: object, name: str) -> Vector:
    return array if isinstance(array, np.ndarray) else DeviceArray(array, name)


def _mark(dtype: DType) -> HostArray:
    """A number that no product consists of. It is next to zero, and so harms no function that scales `out` by 0."""
    return np.array(np.finfo(dtype).tiny * 1.2345678, dtype)


def _is_written(out: HostArray) -> bool:
    mark = _mark(out.dtype)
    return bool(out.size == 0 or out.flat[0] != mark or (out != mark).any())


def _as_array(returned: Any) -> Vector | None:
    check_readable(returned, _RETURNED)
    if is_device_array(returned):
        return DeviceArray(returned, _RETURNED)
    if library_of(returned) == "torch":
        returned = returned.resolve_conj().resolve_neg()
    return np.asarray(returned) if hasattr(returned, "__array__") or isinstance(returned, list) else None


def _is_another_product(returned: object, out: Vector) -> bool:
    try:
        array = _as_array(returned)
    except (TypeError, ValueError, RuntimeError):  # a function that writes may return anything
        return False
    if array is None or not _has_shape_of(array, out) or not np.can_cast(array.dtype, out.dtype, "same_kind"):
        return False
    values = as_host(array).reshape(out.shape).astype(out.dtype, copy=False)  # rounded as a copy in out would be
    written = as_host(out)
    return not (np.array_equal(values, written) or np.array_equal(values, written, equal_nan=True))  # the first is fast


def _has_shape_of(product: Vector, out: Vector) -> bool:
    """It may also be flat, or a column."""
    extents, needed = ([extent for extent in array.shape if extent != 1] for array in (product, out))
    return extents in (needed, [np.prod(needed)])


def _checked(product: Vector, out: Vector) -> Vector:
    if not _has_shape_of(product, out):
        raise ValueError(f"the matvec left out alone and returned shape {product.shape}, but out has {out.shape}")
    if not np.can_cast(product.dtype, out.dtype, "same_kind"):
        raise TypeError(f"the matvec returned {product.dtype}, but out is {out.dtype}: give the Operator its dtype")
    return product


def _set(out: Vector, values: Vector) -> None:
    """Goes by a device array's address, because JAX's arrays cannot be assigned to."""
    if isinstance(out, np.ndarray):
        out[...] = as_host(values).reshape(out.shape)
    elif isinstance(values, np.ndarray):
        from_host(out, np.ascontiguousarray(values))
    else:
        device = get_device(out.device_index or 0)
        values.check_on(device.index)
        with device.context, Stream(device) as stream:
            wait_for_producers(stream, [out, values])
            copy_in(stream, out.view.address, out.dtype, values)
            stream.wait(f"copying {_RETURNED}")
