"""Device memory, and host memory that the device can reach."""

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from itersolve.gpu.device import Device
from itersolve.gpu.driver import Resource, call
from itersolve.gpu.stream import Stream
from itersolve.support.dtypes import BYTE, DType, HostArray
from itersolve.support.interrupts import uninterrupted

_PORTABLE_AND_MAPPED = 3
_LARGE = 1 << 30
_ALIGNMENT = 256
SEPARATE_ALLOCATIONS = False  # a memory checker can then tell where each array ends

Key = TypeVar("Key")
# Freeing pinned memory waits for the whole device, so blocks are kept for reuse instead, by size.
_spare_blocks: defaultdict[tuple[Device, int], list[tuple[int, NDArray[np.int64]]]] = defaultdict(list)


class DeviceMemory(Resource):
    """It is allocated and freed in the order of one stream, so work queued there never outlives it."""

    @uninterrupted()
    def __init__(self, stream: Stream, nbytes: int) -> None:
        self.nbytes, size, pool = nbytes, _in_whole_words(nbytes), stream.device.pool
        _check_possible(stream.device, size)
        try:
            if pool is None:
                address = call("allocating", "cuMemAlloc", size)
            else:
                address = call("allocating", "cuMemAllocFromPoolAsync", size, pool, stream.handle)
        except MemoryError:
            raise stream.device.shortage(size) from None
        self.address = int(address)
        self._own(
            stream.device.context,
            lambda cu: cu.cuMemFree(address) if pool is None else cu.cuMemFreeAsync(address, stream.handle),
            waits_for_device=pool is None,
        )

    @classmethod
    def holding(cls, stream: Stream, array: NDArray[Any]) -> "DeviceMemory":
        memory = cls(stream, array.nbytes)
        stream.upload(memory.address, array)
        return memory


class GpuArray:
    """A flat array that the library has made or borrowed."""

    __slots__ = ("_owner", "_stream", "address", "dtype", "holders", "size", "systems")

    def __init__(self, stream: Stream, owner: object, address: int, size: int, dtype: DType) -> None:
        self._stream, self._owner, self.address, self.size, self.dtype = stream, owner, address, size, dtype
        self.holders: set[int] = set()  # the engines, by `id`, whose launches have its address
        self.systems = 1  # of a batch, each of which has an equal part

    @property
    def shape(self) -> tuple[int]:
        return (self.size,)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def can_move(self) -> bool:
        return isinstance(self._owner, DeviceMemory)

    def view(self, dtype: DType) -> "GpuArray":
        """The same memory, as entries of another type."""
        return GpuArray(self._stream, self, self.address, self.nbytes // dtype.itemsize, dtype)

    def change_places(self, other: "GpuArray") -> None:
        """Once their entries have."""
        self._owner, other._owner, self.address, other.address = other._owner, self._owner, other.address, self.address
        self.holders, other.holders = other.holders, self.holders

    def let_go(self) -> None:
        """Frees memory that it shares with no other array, even if something still refers to this one."""
        self._owner = None

    def read(self) -> HostArray:
        host = np.empty(self.size, self.dtype)
        with self._stream.device.context:
            self._stream.download(host, self.address)
            self._stream.wait("setting up")
        return host


Array = HostArray | GpuArray  # where a solve runs


def on_host(array: Array) -> HostArray:
    return array.read() if isinstance(array, GpuArray) else array


class ArrayAllocator:
    """Makes one stream's arrays. Small ones are cut from a zeroed slab, since each call of the driver is slow.

    No part of a slab is used twice, and it is freed with the last of its arrays.
    """

    slab_bytes = 512 << 10

    def __init__(self, stream: Stream) -> None:
        self._stream, self._allocations = stream, weakref.WeakSet[DeviceMemory]()
        self._slab: DeviceMemory | None = None
        self._used = 0

    def new(self, size: int, dtype: DType, zeroed: bool) -> GpuArray:
        nbytes = size * dtype.itemsize
        if nbytes > self.slab_bytes * 3 // 8 or SEPARATE_ALLOCATIONS:
            memory = self._allocate(nbytes, zeroed)
            return GpuArray(self._stream, memory, memory.address, size, dtype)
        nbytes = _aligned(nbytes)
        if self._slab is None or self._used + nbytes > self._slab.nbytes:
            self._slab, self._used = self._allocate(self.slab_bytes, zeroed=True), 0
        address = self._slab.address + self._used
        self._used += nbytes
        return GpuArray(self._stream, self._slab, address, size, dtype)

    def zeros_until(self, held: ExitStack, sizes: Mapping[Key, int]) -> dict[Key, int]:
        """The addresses of so many bytes each, which last as long as `held`. They lie in one allocation."""
        rounded = {key: _aligned(nbytes) for key, nbytes in sizes.items()}
        addresses, taken = dict[Key, int](), 0
        for group in [{key: nbytes} for key, nbytes in sizes.items()] if SEPARATE_ALLOCATIONS else [rounded]:
            try:
                array = self.new(sum(group.values()), BYTE, zeroed=True)
            except MemoryError:
                raise self._stream.device.shortage(sum(rounded.values()), taken) from None
            held.callback(array.let_go)
            addresses.update(zip(group, accumulate(group.values(), initial=array.address), strict=False))
            taken += array.nbytes
        return addresses

    def _allocate(self, nbytes: int, zeroed: bool) -> DeviceMemory:
        with self._stream.device.context:
            self._allocations.add(memory := DeviceMemory(self._stream, nbytes))
            if zeroed:
                self._stream.zero(memory.address, nbytes)
        return memory

    def close(self) -> None:
        """Frees all its arrays."""
        for memory in list(self._allocations):
            memory.close()


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % _ALIGNMENT or _ALIGNMENT


def _in_whole_words(nbytes: int) -> int:
    return max(nbytes + -nbytes % 8, 8)


def _check_possible(device: Device, size: int) -> None:
    """A pool would take all that there is, from other programs too, before it failed."""
    if size > _LARGE and size > device.total_memory:
        raise device.shortage(size)


class MappedWords(Resource):
    """Pinned 64-bit words with one address on host and device. Its owner waits for the device before dropping it."""

    def __init__(self, device: Device, count: int) -> None:
        size = 1 << max(8 * count - 1, 255).bit_length()
        spare = _spare_blocks[device, size]
        try:
            block = spare.pop()
        except IndexError:
            address = _pinned(size)
            block = address, np.asarray(memoryview((ctypes.c_int64 * (size // 8)).from_address(address)))
        self.address, self.words = block[0], block[1][:count]
        self.words.fill(0)
        self._own(device.context, lambda _: spare.append(block))


def _pinned(size: int) -> int:
    try:
        return int(call("allocating mapped memory", "cuMemHostAlloc", size, _PORTABLE_AND_MAPPED))
    except MemoryError:
        raise MemoryError(f"{size:,} more bytes of pinned host memory are needed, and the driver has none") from None
