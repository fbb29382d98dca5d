"""Device copies of a loop's host arrays."""

import itertools
from collections.abc import Mapping

import numpy as np

from itersolve.gpu.memory import DeviceMemory
from itersolve.gpu.signatures import View
from itersolve.gpu.stream import Stream
from itersolve.gpu.transfer import read_into
from itersolve.gpu.values import Value, view_of
from itersolve.loops.operands import Leaf
from itersolve.support.dtypes import HostArray


class Staging:
    """The memory is kept from run to run, so that the graphs that point to it stay valid."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._memory: dict[Leaf, DeviceMemory] = {}
        self._arrays: dict[Leaf, HostArray] = {}

    def place(self, values: Mapping[Leaf, Value]) -> dict[Leaf, View]:
        """Where each host array will be. Names for the same array share a copy."""
        first: dict[View, Leaf] = {}
        self._arrays, views = {}, {}
        for leaf, array in values.items():
            if isinstance(array, np.ndarray):
                owner = first.setdefault(view_of(array), leaf)
                if owner not in self._arrays or array.flags.writeable:
                    self._arrays[owner] = array
                if owner not in self._memory or self._memory[owner].nbytes < array.nbytes:
                    self._grow(owner, array.nbytes)
                views[leaf] = View.compact(self._memory[owner].address, array.shape, array.dtype)
        for (left, a), (right, b) in itertools.combinations(self._arrays.items(), 2):
            if np.shares_memory(a, b):
                raise ValueError(
                    f"{left} and {right} overlap in host memory, and their copies would not: use device arrays"
                )
        return views

    def _grow(self, owner: Leaf, nbytes: int) -> None:
        self._memory.pop(owner, None)  # first, so that both need not fit
        try:
            self._memory[owner] = DeviceMemory(self._stream, nbytes)
        except MemoryError:
            self.close()
            self._stream.give_back_freed_memory()
            raise

    def copy_in(self) -> None:
        for leaf, array in self._arrays.items():
            self._stream.upload(self._memory[leaf].address, array)

    def copy_back(self) -> None:
        """It can be repeated after Ctrl-C."""
        for leaf, array in self._arrays.items():
            if array.flags.writeable:
                read_into(self._stream, self._memory[leaf].address, array.dtype, array)
        self._arrays = {}

    def close(self) -> None:
        self._memory.clear()
