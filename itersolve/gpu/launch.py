"""A kernel with its grid and its arguments, packed once as the driver wants them."""

import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np

from itersolve.gpu import driver
from itersolve.gpu.kernels import Kernel
from itersolve.gpu.stream import Stream

Dimensions = tuple[int, int, int]
ONE: Dimensions = (1, 1, 1)
_MOST_WORDS = 24


class Launch:
    kernels = 1  # as a step of a graph

    def __init__(
        self,
        name: str,
        kernel: Kernel,
        grid: Dimensions,
        block: Dimensions,
        arguments: Sequence[int | np.generic],
        shared_bytes: int = 0,
    ) -> None:
        """A plain int is an address or a size; a real NumPy scalar is passed as its own bytes."""
        self.name, self.kernel, self.grid, self.block, self.shared_bytes = name, kernel, grid, block, shared_bytes
        self._values = array("Q", [a % 2**64 if isinstance(a, int) else _as_word(a) for a in arguments])
        first = self._values.buffer_info()[0]
        self._pointers = array("Q", range(first, first + 8 * len(arguments), 8))
        self.arguments_address = self._pointers.buffer_info()[0]

    @cached_property
    def node_parameters(self) -> object:
        """For a graph, in which it may stand many times."""
        node = driver.api().CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = self.kernel.handle, self.arguments_address
        node.gridDimX, node.gridDimY, node.gridDimZ = self.grid
        node.blockDimX, node.blockDimY, node.blockDimZ = self.block
        node.sharedMemBytes = self.shared_bytes
        return node

    def check_fit(self) -> None:
        """Refuses a block or shared memory that this kernel cannot have, and opts in to a large share."""
        kernel, threads = self.kernel, math.prod(self.block)
        if threads > (most := kernel.attribute("MAX_THREADS_PER_BLOCK")):
            raise ValueError(
                f"the block of {self.name} has {threads} threads, and the kernel's registers or launch_bounds "
                f"allow at most {most}: use a smaller block"
            )
        if self.shared_bytes > kernel.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"):
            most = kernel.device.shared_bytes - kernel.attribute("SHARED_SIZE_BYTES")
            if self.shared_bytes > most:
                raise ValueError(f"shared_bytes of {self.name} is {self.shared_bytes:,}; at most {most:,} fit")
            kernel.set_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES", self.shared_bytes)

    def enqueue(self, stream: Stream) -> None:
        enqueue_all(iter([self]), stream)


class CooperativeLaunch(Launch):
    """All its blocks run at once, so they may wait for each other."""

    def enqueue(self, stream: Stream) -> None:
        shape, doing = (*self.grid, *self.block, self.shared_bytes), f"launching {self.name}"
        driver.call(
            doing, "cuLaunchCooperativeKernel", self.kernel.handle, *shape, stream.handle, self.arguments_address
        )


@dataclass(eq=False)
class Calls:
    """A step that only a stream can take, or its capture: kernels, and a library's calls among them."""

    name: str
    calls: Sequence[Callable[[Stream], None]]
    kernels: int

    def enqueue(self, stream: Stream) -> None:
        for call in self.calls:
            call(stream)

    def add_to(self, *graph: object) -> NoReturn:
        raise TypeError(f"{self.name} can be captured, but not added to a graph")


class Launcher:
    """For kernels that are launched once, where a `Launch` would take as long to make as to queue."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._context, self._words = stream, stream.device.context, array("q", bytes(8 * _MOST_WORDS))
        first = self._words.buffer_info()[0]
        self._pointers = array("Q", range(first, first + 8 * _MOST_WORDS, 8))

    def enqueue(self, name: str, kernel: Kernel, blocks: int, threads: int, words: "array[int]") -> None:
        memoryview(self._words)[: len(words)] = words
        with self._context:
            (status,) = self._context.api.cuLaunchKernel(
                kernel.handle, blocks, 1, 1, threads, 1, 1, 0, self._stream.handle, self._pointers.buffer_info()[0], 0
            )
        if status != driver.SUCCESS:
            raise driver.failure(f"launching {name}", "cuLaunchKernel", status)


def _as_word(scalar: np.generic) -> int:
    return int.from_bytes(scalar.tobytes(), "little")


def enqueue_all(launches: Iterator[Launch], stream: Stream) -> None:
    """Takes each launch from the iterator and queues it, with no moment between the two at which Python sees Ctrl-C."""
    launch_kernel = driver.api().cuLaunchKernel
    for launch in launches:
        (x, y, z), (bx, by, bz), handle = launch.grid, launch.block, launch.kernel.handle
        (status,) = launch_kernel(
            handle, x, y, z, bx, by, bz, launch.shared_bytes, stream.handle, launch.arguments_address, 0
        )
        if status != driver.SUCCESS:
            raise driver.failure(f"launching {launch.name}", "cuLaunchKernel", status)
