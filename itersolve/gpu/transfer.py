"""Moves data between a caller's array, of any type and strides, and compact device memory."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.gpu.arrays import DeviceArray, wait_for_producers
from itersolve.gpu.device import get_device
from itersolve.gpu.elementwise import elementwise_shape, elementwise_source
from itersolve.gpu.kernels import load_kernel
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import DeviceMemory
from itersolve.gpu.signatures import View
from itersolve.gpu.stream import Stream


def copy_in(stream: Stream, address: int, dtype: np.dtype[Any], array: NDArray[Any] | DeviceArray) -> None:
    if isinstance(array, np.ndarray):
        stream.upload(address, array.astype(dtype, copy=False))
    else:
        copy_view(stream, View.compact(address, array.shape, dtype), array.view)


def copy_out(stream: Stream, address: int, dtype: np.dtype[Any], array: NDArray[Any] | DeviceArray) -> None:
    """A host array must be compact and of the same type."""
    if isinstance(array, np.ndarray):
        stream.download(array, address)
    else:
        copy_view(stream, array.view, View.compact(address, array.shape, dtype))


def read_into(stream: Stream, address: int, dtype: np.dtype[Any], array: NDArray[Any] | DeviceArray) -> None:
    """As `copy_out`, for any type and strides, and waits for it."""
    is_direct = isinstance(array, DeviceArray) or (array.flags.c_contiguous and array.dtype == dtype)
    compact = array if is_direct else np.empty(array.shape, dtype)
    copy_out(stream, address, dtype, compact)
    stream.wait("reading a result")
    if isinstance(array, np.ndarray) and compact is not array:
        array[...] = compact


def compact_view(stream: Stream, array: NDArray[Any] | DeviceArray, held: ExitStack, dtype: Any = None) -> View:
    """The array in C order on the device, in that type if one is given: itself if it can be, or else a copy."""
    dtype = np.dtype(dtype or np.result_type(array.dtype, np.float32))
    if isinstance(array, DeviceArray) and array.view.layout == "C" and array.dtype == dtype:
        return array.view
    memory = held.enter_context(DeviceMemory(stream, math.prod(array.shape) * dtype.itemsize))
    copy_in(stream, memory.address, dtype, array)
    return View.compact(memory.address, array.shape, dtype)


def to_host(array: DeviceArray) -> NDArray[Any]:
    host = np.empty(array.shape, array.dtype)
    with _staging(array) as (stream, address):
        copy_in(stream, address, host.dtype, array)
        copy_out(stream, address, host.dtype, host)
    return host


def as_host(array: NDArray[Any] | DeviceArray) -> NDArray[Any]:
    return to_host(array) if isinstance(array, DeviceArray) else array


def from_host(array: DeviceArray, host: NDArray[Any]) -> None:
    with _staging(array) as (stream, address):
        copy_in(stream, address, array.dtype, host)
        copy_out(stream, address, array.dtype, array)


@contextmanager
def _staging(array: DeviceArray) -> Iterator[tuple[Stream, int]]:
    device = get_device(array.device_index or 0)
    with device.context, Stream(device) as stream, DeviceMemory(stream, array.view.nbytes) as memory:
        wait_for_producers(stream, [array])
        yield stream, memory.address
        stream.wait(f"copying {array.name}")


def is_plain_copy(target: View, source: View) -> bool:
    """Whether copying the bytes in order does it."""
    return target.dtype == source.dtype and target.layout == source.layout != "A"


def copy_view(stream: Stream, target: View, source: View) -> None:
    if is_plain_copy(target, source) or target.size == 0:
        stream.copy(target.address, source.address, target.nbytes)
    else:
        kernel = load_kernel(stream.device, elementwise_source("copy", (target.type, source.type)))
        grid, block = elementwise_shape(stream.device, target.size)
        Launch("a conversion", kernel, grid, block, (*target.words, *source.words)).enqueue(stream)
