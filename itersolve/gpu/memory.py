"""Device memory, and host memory that the device can reach."""

import ctypes
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.gpu.device import Device
from itersolve.gpu.driver import Resource, call
from itersolve.gpu.stream import Stream
from itersolve.support.interrupts import uninterrupted

_PORTABLE_AND_MAPPED = 3
_LARGE = 1 << 30
# Freeing pinned memory waits for the whole device, so blocks are kept for reuse instead, by size.
_spare_blocks: defaultdict[tuple[Device, int], list[int]] = defaultdict(list)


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


def allocate_all(stream: Stream, sizes: Mapping[Any, int], held: ExitStack) -> dict[Any, int]:
    """Returns the addresses. If they do not fit, the error names the size of them all."""
    needed, taken, addresses = sum(map(_in_whole_words, sizes.values())), 0, {}
    _check_possible(stream.device, needed)
    for key, nbytes in sizes.items():
        try:
            addresses[key] = held.enter_context(DeviceMemory(stream, nbytes)).address
        except MemoryError:
            raise stream.device.shortage(needed, taken) from None
        taken += _in_whole_words(nbytes)
    return addresses


def _in_whole_words(nbytes: int) -> int:
    return max(nbytes + -nbytes % 4, 4)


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
            address = spare.pop()
        except IndexError:
            address = _pinned(size)
        self.address = address
        self.words: NDArray[np.int64] = np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(address))
        self.words[:] = 0
        self._own(device.context, lambda _: spare.append(address))


def _pinned(size: int) -> int:
    try:
        return int(call("allocating mapped memory", "cuMemHostAlloc", size, _PORTABLE_AND_MAPPED))
    except MemoryError:
        raise MemoryError(f"{size:,} more bytes of pinned host memory are needed, and the driver has none") from None
