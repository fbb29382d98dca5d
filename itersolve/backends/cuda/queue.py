"""Set-up on a GPU, on the stream that the solver's kernels run on too."""

from __future__ import annotations

import array as packed
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from math import inf, prod, sqrt
from pathlib import Path
from typing import Any

import numpy as np

from itersolve.backends.cuda.shape import choose_lanes
from itersolve.backends.kernel import Argument, SetUpKernel, Types, Variant, types_of, with_types
from itersolve.backends.primitives import SCRATCH_ENTRIES, Words
from itersolve.backends.queue import Queue
from itersolve.gpu import bulk_upload, copier
from itersolve.gpu.arrays import DeviceArray, Vector, wait_for_producers
from itersolve.gpu.device import Device
from itersolve.gpu.kernels import Kernel, KernelSource, Library, load_kernel, prepare_kernels
from itersolve.gpu.launch import Launch, Launcher
from itersolve.gpu.memory import Array, ArrayAllocator, GpuArray, on_host
from itersolve.gpu.signatures import Pointer, View
from itersolve.gpu.stream import Stream
from itersolve.gpu.tape import Tape
from itersolve.gpu.transfer import copy_in, copy_view, to_host
from itersolve.support.dtypes import INT, DType, HostArray
from itersolve.support.interrupts import uninterrupted

_BLOCK, _LONE_BLOCK = 256, 1024
_MOST_ITEMS_PER_THREAD = 16  # they share the search for their first row


def _build(target: Any) -> dict[str, Any]:
    cuda = target.cuda
    own = {"cuda": cuda, "jit": target.jit, "signed": np.int64, "inf": inf, "sqrt": sqrt, "np": np}
    own |= {"barrier": target.jit(lambda: cuda.syncthreads()), "other_lane": target.other_lane}
    return own | dict(target.SET_UP)


LIBRARY = Library(_build, (Path(__file__), Path(__file__).parents[2] / "support" / "atomics.py"))


class GpuQueue(Queue):
    gpu: Device
    _tape: Tape | None = None

    def __init__(self, gpu: Device) -> None:
        self.gpu, self._context, self._is_closed = gpu, gpu.context, False
        with self._context:
            self.stream = Stream.spare_or_new(gpu)
        self.allocator, self._launcher = ArrayAllocator(self.stream), Launcher(self.stream)

    def empty(self, size: int, dtype: DType) -> GpuArray:
        return self._new(size, dtype, zeroed=False)

    def zeros(self, size: int, dtype: DType, clears_again: bool = True) -> GpuArray:
        array = self._new(size, dtype, zeroed=True)
        if clears_again and self._tape is not None:
            self.run(clear, -(-array.nbytes // 8), array.view(INT))
        return array

    def _new(self, size: int, dtype: DType, zeroed: bool) -> GpuArray:
        array = self.allocator.new(size, dtype, zeroed)
        if self._tape is not None:
            self._tape.note_new(array)
        return array

    @contextmanager
    def taping(self) -> Iterator[Tape]:
        """Notes the kernels that run meanwhile. Nothing may be read or copied."""
        self._tape, self.can_wait = Tape(), False
        try:
            yield self._tape
        finally:
            self._tape, self.can_wait = None, True

    def take(self, given: Vector | Array, dtype: DType, borrow: bool = False) -> GpuArray:
        size = prod(given.shape)
        if isinstance(given, DeviceArray) and given.device_index not in (None, self.gpu.index):
            given = to_host(given)
        if borrow and size and not isinstance(given, np.ndarray) and given.dtype == dtype:
            if isinstance(given, GpuArray):
                return given
            if given.view.layout == "C":
                return GpuArray(self.stream, given, given.view.address, size, dtype)
        assert self.can_wait
        array = self.empty(size, dtype)
        with self._context, np.errstate(over="ignore"):  # the check for infinite entries reports it
            if isinstance(given, GpuArray):
                views = (View.compact(each.address, each.shape, each.dtype) for each in (array, given))
                copy_view(self.stream, *views)
            elif isinstance(given, np.ndarray):
                bulk_upload.upload(self.stream, array.address, given.astype(dtype, copy=False))
            else:
                copy_in(self.stream, array.address, dtype, given)
        return array

    def own(self, array: Array) -> Array:
        return array if isinstance(array, GpuArray) and array.can_move else self.take(array, array.dtype)

    def read(self, array: Array) -> HostArray:
        assert self.can_wait
        return on_host(array)

    def bound(self, kernel: SetUpKernel, items: int, *arguments: Argument, work: int = 1) -> Callable[[], None]:
        gpu, block = self.gpu, min(_LONE_BLOCK if kernel.has_barriers else _BLOCK, self.gpu.largest_block)
        lanes = choose_lanes(work, work, gpu, gpu.resident_threads // items, 2) if kernel.has_lanes else 1
        each = max(1, min(items // gpu.resident_threads, _MOST_ITEMS_PER_THREAD // max(work, 1)))
        words = [items, each * gpu.warp_size // lanes, lanes.bit_length() - 1]
        words += [given.address if type(given) is GpuArray else given for given in arguments]  # type: ignore[misc]
        grid = 1 if kernel.has_barriers else -(-items * lanes // (each * block))
        loaded = _load(gpu, kernel, types_of(arguments))
        if self._tape is not None:
            launch = Launch(kernel.name, loaded, (grid, 1, 1), (block, 1, 1), words)
            self._tape.append(launch, (given for given in arguments if isinstance(given, GpuArray)))
        return partial(self._launcher.enqueue, kernel.name, loaded, grid, block, packed.array("q", words))

    def prepare(self, kernels: tuple[SetUpKernel | Variant, ...], values: DType) -> None:
        _prepare(self.gpu, kernels, values)

    def load(self, kernels: tuple[SetUpKernel, ...], values: DType) -> None:
        for kernel in kernels:
            _load(self.gpu, kernel, kernel.usual_types(values))

    def busy(self) -> AbstractContextManager[None]:
        return self._context.held()

    def expect(self, entries: int) -> None:
        # A small solve fits in one slab. Beside a large matrix, the arrays of multigrid's coarse levels count as small.
        self.allocator.slab_bytes = max(32 << 10, min(64 * entries, 512 << 10), min(2 * entries, 8 << 20))

    def follow(self, vectors: Sequence[Vector], stream: int | None = None) -> None:
        arrays = [vector for vector in vectors if isinstance(vector, DeviceArray)]
        with self._context:
            wait_for_producers(self.stream, arrays, stream)

    def wait(self) -> None:
        with self._context:
            self.stream.wait("setting up")

    @uninterrupted()
    def close(self) -> None:
        self.allocator.close()
        if not self._is_closed:  # or two solvers might get the stream
            self._is_closed = True
            self.stream.put_by()


@SetUpKernel
def clear(first: int, end: int, step: int, words: Words) -> None:
    for k in range(first, end, step):
        words[k] = 0


def kernel_source(kernel: SetUpKernel, types: Types, warp_size: int) -> KernelSource:
    """Each warp takes `span` consecutive items. With barriers, the one block's threads take turns at all of them."""
    names = [f"a{k}" for k in range(len(types))]
    given = [
        f"cuda.shared.array({SCRATCH_ENTRIES}, np.{dtype})" if kind == "Scratch" else name
        for name, dtype, (_, kind) in zip(names, types, kernel.parameters, strict=True)
    ]
    if kernel.has_barriers:
        share = "signed(cuda.threadIdx.x), items, signed(cuda.blockDim.x)"
    elif kernel.has_lanes:
        share = f"start + (place >> lane_bits), end, {warp_size} >> lane_bits, place & (lanes - 1), lanes"
    else:
        share = f"start + place, end, {warp_size}"
    entry = f"""
def {kernel.name}_kernel(items, span, lane_bits, {", ".join(names)}):
    thread = signed(cuda.blockIdx.x) * cuda.blockDim.x + cuda.threadIdx.x
    start, place, lanes = (thread >> {warp_size.bit_length() - 1}) * span, thread & {warp_size - 1}, 1 << lane_bits
    end = min(start + span, items)
    {kernel.name}({share}, {", ".join(given)})
"""
    signature = (INT, INT, INT, *(INT if kind is None else Pointer(kind) for kind in types))
    text = f"from __future__ import annotations\n{kernel.text}{entry}"
    return KernelSource(
        f"{kernel.name}_kernel", text, signature, LIBRARY, (_LONE_BLOCK, 1) if kernel.has_barriers else None
    )


@cache
def _prepare(gpu: Device, kernels: tuple[SetUpKernel | Variant, ...], values: DType) -> None:
    sources = [kernel_source(*variant, gpu.warp_size) for variant in with_types(kernels, values)]
    with gpu.context:
        prepare_kernels(gpu, [*sources, copier.SOURCE])


@cache
def _load(gpu: Device, kernel: SetUpKernel, types: Types) -> Kernel:
    with gpu.context:
        return load_kernel(gpu, kernel_source(kernel, types, gpu.warp_size))
