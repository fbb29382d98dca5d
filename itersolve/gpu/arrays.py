"""Other libraries' device arrays: where they are, whom to wait for, and how to make another."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.gpu import driver
from itersolve.gpu.device import get_device
from itersolve.gpu.driver import call
from itersolve.gpu.libraries import check_readable, is_lazy_view, library_of
from itersolve.gpu.signatures import View, compact_strides
from itersolve.gpu.stream import LEGACY_STREAM, Stream, follows_default_stream

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_NO_ORDERING = -1  # in place of a stream; JAX does not take it


def is_device_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return False
    if library_of(value) == "torch":
        return bool(value.is_cuda)
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)
    return hasattr(type(value), "__cuda_array_interface__") or hasattr(value, "__cuda_array_interface__")


class DeviceArray:
    """A view that keeps the array's memory alive."""

    def __init__(self, array: Any, name: str) -> None:
        check_readable(array, name)
        self.array, self.name, self.library = array, name, library_of(array)
        self.is_read_only, self.is_lazy_view = self.library == "jaxlib", is_lazy_view(array)
        if self.library == "torch":
            # `tensor.data = other` lets go of a tensor's storage, and a second tensor of our own keeps it.
            self._tensor = array.detach()
            array = self._tensor.resolve_conj().resolve_neg() if self.is_lazy_view else self._tensor
        self._memory = array
        # Only version 3 of the interface names the producer's stream. For the rest, DLPack does the waiting.
        interface = None if self.library in ("torch", "jaxlib") else getattr(array, "__cuda_array_interface__", None)
        self._uses_dlpack = interface is None or (interface["version"] < 3 and hasattr(array, "__dlpack__"))
        if interface is None or self._uses_dlpack:
            seen = _dlpack_view(array, LEGACY_STREAM if self.library == "jaxlib" else _NO_ORDERING)
            shape, dtype, address = tuple(seen.shape), np.dtype(seen.dtype), seen.ptr
            strides = seen.strides and [stride * dtype.itemsize for stride in seen.strides]
            self.is_read_only |= bool(seen.readonly)
        else:
            shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
            dtype = array.dtype if dtype.kind == "V" else dtype  # the interface drops a record's fields
            if interface.get("mask") is not None:
                raise ValueError(f"{name} is a masked array: fill its masked entries first")
            address, strides = interface["data"][0] or 0, interface.get("strides")
            self.is_read_only = bool(interface["data"][1])
            self._first_producer = interface.get("stream")
        self.shape, self.dtype = tuple(map(int, shape)), dtype
        strides = tuple(map(int, strides or compact_strides(self.shape, dtype.itemsize)))
        self.view, self._first_address = View(int(address), self.shape, strides, dtype), int(address)

    @cached_property
    def device_index(self) -> int | None:
        """None if it has no entries, and so is nowhere."""
        if self.view.size == 0:
            return None
        if hasattr(self._memory, "__dlpack_device__") and not isinstance(self._memory, np.ndarray):
            return int(self._memory.__dlpack_device__()[1])
        get_device(0)  # starts the driver
        ordinal = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(call(f"looking at {self.name}", "cuPointerGetAttribute", ordinal, self.view.address))

    def is_still(self, array: Any) -> bool:
        """Whether it is this array, and that has not been reshaped or moved: much quicker than looking afresh."""
        if array is not self.array or array.shape != self.shape:
            return False
        if self.library == "torch":
            same = array.is_contiguous() and self.view.layout == "C" and not array.requires_grad
            return bool(same and array.data_ptr() == self.view.address and array.dtype == self._tensor.dtype)
        return self.library in ("cupy", "numba") and bool(array.dtype == self.dtype)

    def check_on(self, index: int) -> None:
        if self.device_index not in (None, index):
            raise ValueError(f"{self.name} is on cuda:{self.device_index}, but the work is on cuda:{index}")

    def _refresh(self) -> None:
        """Makes sure that the view still shows the array's entries."""
        if self.library == "jaxlib":
            check_readable(self.array, self.name)
        elif self.is_lazy_view:
            self._memory.copy_(self._tensor)
        elif self.library == "torch" and self.view.size and self._tensor.data_ptr() != self._first_address:
            raise ValueError(f"the storage of {self.name} has been resized, and so has moved: give the tensor again")

    def __reduce__(self) -> tuple[type[DeviceArray], tuple[object, str]]:
        """A copy of the array is at another address."""
        return DeviceArray, (self.array, self.name)

    def _producer(self, consumer: Stream) -> int | None:
        """The stream to wait for, or None if its library has arranged the wait."""
        if self._uses_dlpack:
            _dlpack_view(self._memory, int(consumer.handle))
            return None
        # Numba's arrays keep their stream, and name none for the default one. CuPy's follow the current stream.
        fixed = self.library == "numba"
        return (self._first_producer if fixed else self.array.__cuda_array_interface__.get("stream")) or LEGACY_STREAM

    def __getitem__(self, index: int | slice) -> DeviceArray:
        """One entry along the first axis, or consecutive ones. Its `array` is still the whole."""
        address, shape, strides, dtype = self.view
        if isinstance(index, slice):
            first, end, _ = index.indices(shape[0])
            return self._seen_as(View(address + first * strides[0], (end - first, *shape[1:]), strides, dtype))
        return self._seen_as(View(address + index * strides[0], shape[1:], strides[1:], dtype))

    def transposed(self) -> DeviceArray:
        return self._seen_as(self.view._replace(shape=self.shape[::-1], strides=self.view.strides[::-1]))

    def as_column(self) -> DeviceArray:
        """Of one axis."""
        return self._seen_as(
            self.view._replace(shape=(*self.shape, 1), strides=(*self.view.strides, self.dtype.itemsize))
        )

    def repeated(self, count: int) -> DeviceArray:
        """So many rows, each of which is this vector or column."""
        return self._seen_as(self.view._replace(shape=(count, self.shape[0]), strides=(0, self.view.strides[0])))

    def as_type(self, dtype: np.dtype[Any]) -> DeviceArray:
        """The same bits, as another type of the same size."""
        return self._seen_as(self.view._replace(dtype=dtype))

    def _seen_as(self, view: View) -> DeviceArray:
        other = object.__new__(DeviceArray)
        vars(other).update(vars(self), view=view, shape=view.shape, dtype=view.dtype)
        return other

    def new_like(self, dtype: np.dtype[Any], shape: tuple[int, ...] | None = None) -> DeviceArray:
        """An uninitialised, compact array of the same library and device, and by default the same shape."""
        shape = shape or self.shape
        view = DeviceArray(_allocated(lambda: self._empty(shape, dtype), shape, dtype, self), "x")
        if view.dtype != dtype:
            raise TypeError(f"x is {dtype}, which {self.library} is not set up to hold: convert A to {view.dtype}")
        return view

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        array, library = self._memory, self.library
        if library == "torch":
            return array.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
        if library == "cupy":
            with array.device:
                return sys.modules["cupy"].empty(shape, dtype)
        if hasattr(array, "__array_namespace__"):
            return array.__array_namespace__().empty(shape, dtype=dtype, device=array.device)
        from numba import cuda

        with get_device(self.device_index or 0).context:  # Numba allocates in the current one
            return cuda.device_array(shape, dtype)


Vector = NDArray[Any] | DeviceArray  # on the host or on a GPU


def why_not_writeable(array: Vector) -> str | None:
    """What the array is, if a write would fail or be lost."""
    if isinstance(array, np.ndarray):
        return None if array.flags.writeable else "read-only"
    if array.is_lazy_view:
        return "a conjugated or negated view"
    return "read-only" + ", like every JAX array" * (array.library == "jaxlib") if array.is_read_only else None


def new_cupy_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    return DeviceArray(_allocated(lambda: sys.modules["cupy"].empty(shape, dtype), shape, dtype, None), "x")


def _allocated(empty: Callable[[], Any], shape: tuple[int, ...], dtype: np.dtype[Any], like: DeviceArray | None) -> Any:
    """Each library has its own exception for a full card, and cannot reach the memory that ours keeps for reuse."""
    for is_last_try in (False, True):
        try:
            return empty()
        except Exception as error:
            if not (isinstance(error, MemoryError) or re.search("(?i)out.of.memory|resource.exhausted", str(error))):
                raise
            if is_last_try:
                index = sys.modules["cupy"].cuda.Device().id if like is None else like.device_index or 0
                raise get_device(index).shortage(math.prod(shape) * dtype.itemsize) from error
        driver.reclaim_memory()


def wait_for_producers(stream: Stream, arrays: Sequence[DeviceArray], callers_stream: int | None = None) -> None:
    """Puts later work on the stream after the work that makes the arrays, and after the caller's stream."""
    for array in arrays:
        array._refresh()
    # CuPy's arrays all name the current stream, so one of them speaks for the rest.
    speakers = {array.library if array.library == "cupy" else id(array): array for array in arrays}
    producers = {array._producer(stream) for array in speakers.values()}
    # The default stream waits for every blocking one, so a needless wait on it would keep two loops from overlapping.
    if callers_stream is not None and LEGACY_STREAM in producers and follows_default_stream(callers_stream):
        producers.remove(LEGACY_STREAM)
    for producer in producers | {callers_stream}:
        if producer is not None:
            stream.follow(producer)


def as_simulated(value: Any) -> Any:
    """A host array as a device array of Numba's simulator, in the same memory, so that a launch copies nothing."""
    from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

    return FakeCUDAArray(value) if isinstance(value, np.ndarray) else value


def _dlpack_view(array: Any, stream: int) -> Any:
    from cuda.core.utils import StridedMemoryView

    return StridedMemoryView.from_dlpack(array, stream)
