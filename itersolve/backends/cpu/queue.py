"""Set-up on the CPU."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from itersolve.backends.cpu import native
from itersolve.backends.cpu.layout import EPILOGUE
from itersolve.backends.cpu.memory import address_of, compact
from itersolve.backends.cpu.processors import thread_limit
from itersolve.backends.cpu.rounds import Job, RoundTable
from itersolve.backends.kernel import Argument, SetUpKernel, Types, Variant, types_of, with_types
from itersolve.backends.queue import Queue
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.memory import Array, on_host
from itersolve.gpu.transfer import to_host
from itersolve.support.dtypes import INT, DType, HostArray
from itersolve.support.handles import Cancellation

CHUNK_ITEMS = 1 << 16  # a kernel of one chunk runs on the caller's thread
_MOST_RANGES = 16  # more would spend their time clearing their words
_BYTES_PER_ITEM = 16  # roughly, so that Python gets to see Ctrl-C often enough

_HEADING = """\
from __future__ import annotations
from itersolve.backends.cpu.intrinsics import SET_UP, jit
globals().update(SET_UP, signed=int64)
globals().update(barrier=jit(lambda: None), other_lane=jit(lambda value, distance, lanes: value))
"""


class CpuQueue(Queue):
    def empty(self, size: int, dtype: DType) -> Array:
        return np.empty(size, dtype)

    def zeros(self, size: int, dtype: DType, clears_again: bool = True) -> Array:
        return np.zeros(size, dtype)

    def take(self, given: Vector | Array, dtype: DType, borrow: bool = False) -> Array:
        host = to_host(given) if isinstance(given, DeviceArray) else on_host(given)
        if host.dtype == dtype and (borrow or host is not given):
            return compact(host).reshape(-1)
        with np.errstate(over="ignore"):  # the check for infinite entries reports it
            return np.array(host, dtype, order="C").reshape(-1)

    def own(self, array: Array) -> Array:
        return array if on_host(array).flags.owndata else on_host(array).copy()

    def read(self, array: Array) -> HostArray:
        return on_host(array)

    def bound(self, kernel: SetUpKernel, items: int, *arguments: Argument, work: int = 1) -> Callable[[], None]:
        function = _load(kernel, types_of(arguments))
        each = items if kernel.has_barriers else max(1, CHUNK_ITEMS // max(work, 1))
        words = [address_of(given) if isinstance(given, np.ndarray) else given for given in arguments]
        table = np.array([items, each, *words], INT)
        if (chunks := -(-items // each)) == 1:
            return lambda: _with_chunk(function)(address_of(table), 0)
        job = Job(function, table, chunks, _BYTES_PER_ITEM * items * work, min(thread_limit(), chunks))
        rounds = RoundTable([[job]], np.ones(1, INT))
        return lambda: rounds.run_job(job, Cancellation())

    def ranges(self, entries: int) -> int:
        """Of rows, for a kernel in which each thread has a word for every column."""
        return 1 if entries < CHUNK_ITEMS else min(thread_limit(), _MOST_RANGES)

    def prepare(self, kernels: tuple[SetUpKernel | Variant, ...], values: DType) -> None:
        _prepare(kernels, values)

    def load(self, kernels: tuple[SetUpKernel, ...], values: DType) -> None:
        for kernel in kernels:
            _load(kernel, kernel.usual_types(values))


HOST = CpuQueue()


def _source(kernel: SetUpKernel, types: Types) -> tuple[str, str]:
    """The function's name and text. Like a stage, it takes a table of words and a chunk."""
    given = (f"table[{k}]" if kind is None else f"pointer(table[{k}], {kind.name})" for k, kind in enumerate(types, 2))
    entry = f"""
def set_up(table, chunk: int):
    if chunk != {EPILOGUE}:
        first = chunk * table[1]
        {kernel.name}(first, min(first + table[1], table[0]), 1, {"0, 1, " * kernel.has_lanes}{", ".join(given)})
"""
    return "set_up", _HEADING + kernel.text + entry


@cache
def _prepare(kernels: tuple[SetUpKernel | Variant, ...], values: DType) -> None:
    sources = [_source(*variant) for variant in with_types(kernels, values)]
    native.prepare_functions([*sources, *native.runtime_functions("lead")])


@cache
def _load(kernel: SetUpKernel, types: Types) -> native.NativeFunction:
    return native.load_function(*_source(kernel, types))


@cache
def _with_chunk(function: native.NativeFunction) -> Callable[[int, int], None]:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(function.address)
