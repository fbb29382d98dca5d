"""Device memory, and host memory that the device can reach."""

import ctypes
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.gpu.device import Device
from itersolve.gpu.driver import Resource, call
from itersolve.gpu.stream import Stream

_PORTABLE_AND_MAPPED = 3
# Freeing pinned memory waits for the whole device, so blocks are kept for reuse instead, by size.
_spare_blocks: defaultdict[tuple[Device, int], list[int]] = defaultdict(list)


class DeviceMemory(Resource):
    """It is allocated and freed in the order of one stream, so work queued there never outlives it."""

    def __init__(self, stream: Stream, nbytes: int) -> None:
        self.nbytes, size, pool = nbytes, max(nbytes + -nbytes % 4, 4), stream.device.pool  # whole words
        try:
            if pool is None:
                address = call("allocating", "cuMemAlloc", size)
            else:
                address = call("allocating", "cuMemAllocFromPoolAsync", size, pool, stream.handle)
        except MemoryError:
            free, _ = call("reading the device's memory", "cuMemGetInfo")
            raise MemoryError(f"{stream.device} has {free:,} bytes free, and {size:,} more are needed") from None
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


class MappedWords(Resource):
    """Pinned 64-bit words with one address on host and device. Its owner waits for the device before dropping it."""

    def __init__(self, device: Device, count: int) -> None:
        size = 1 << max(8 * count - 1, 255).bit_length()
        spare = _spare_blocks[device, size]
        try:
            address = spare.pop()
        except IndexError:
            address = int(call("allocating mapped memory", "cuMemHostAlloc", size, _PORTABLE_AND_MAPPED))
        self.address = address
        self.words: NDArray[np.int64] = np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(address))
        self.words[:] = 0
        self._own(device.context, lambda _: spare.append(address))
