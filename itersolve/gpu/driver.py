"""Calls the CUDA driver, and puts its failures into words."""

import contextlib
import gc
import weakref
from collections.abc import Callable, Iterator
from functools import cache
from threading import get_ident
from types import TracebackType
from typing import Any, Self

from itersolve.errors import Error
from itersolve.support.interrupts import uninterrupted

SUCCESS, OUT_OF_MEMORY, NOT_READY = 0, 2, 600

FREE_SOME = "Close solvers that are no longer needed, or empty the memory pool of CuPy or PyTorch"
_FATAL = "CUDA cannot recover from this: restart the process, and find the access with compute-sanitizer"
_ADVICE = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": f"A kernel reached outside an array. {_FATAL}",
    "CUDA_ERROR_MISALIGNED_ADDRESS": f"A kernel used a misaligned address. {_FATAL}",
    "CUDA_ERROR_LAUNCH_FAILED": f"A kernel failed while it ran. {_FATAL}",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES": "The kernel needs too many registers for this block: use a smaller one",
    "CUDA_ERROR_LAUNCH_TIMEOUT": "The display's watchdog ended a kernel: use a GPU that drives no display",
    "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED": "Nothing may wait, allocate or use the default stream during a capture",
    "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED": "A stream is being captured: add a solve to it with Solver.record",
    "CUDA_ERROR_STREAM_CAPTURE_UNJOINED": "A stream that branched off the captured one must be waited for by it",
    "CUDA_ERROR_NOT_INITIALIZED": "CUDA does not survive a fork: start workers with the 'spawn' method",
    "CUDA_ERROR_INVALID_IMAGE": "The CUDA packages may not match the driver: see `itersolve info`",
    "CUDA_ERROR_NO_BINARY_FOR_GPU": "The CUDA packages may not support this GPU: see `itersolve info`",
}


@cache
@uninterrupted()  # an extension module cannot be imported a second time
def api() -> Any:
    from cuda.bindings import driver

    return driver


def call(doing: str, function: str, *args: Any) -> Any:
    """Calls the driver, and returns what it gives beside its status. `doing` follows "while" in an error."""
    status, *results = getattr(api(), function)(*args)
    if status != SUCCESS:
        if status == OUT_OF_MEMORY:
            reclaim_memory()
            status, *results = getattr(api(), function)(*args)
        if status != SUCCESS:
            raise failure(doing, function, status)
    return results[0] if len(results) == 1 else results


def failure(doing: str, function: str, status: Any) -> Exception:
    advice = _ADVICE.get(status.name, "Run `itersolve info` to check the installation")
    if status == OUT_OF_MEMORY:
        free = "" if (nbytes := free_bytes()) is None else f", with {nbytes:,} bytes free"
        return MemoryError(f"the GPU ran out of memory while {doing}{free}. {FREE_SOME}")
    return Error(f"CUDA failed while {doing}: {function} gave {status.name}. {advice}")


def free_bytes() -> int | None:
    """On the current context's device, if there is one."""
    status, free, _ = api().cuMemGetInfo()
    return int(free) if status == SUCCESS else None


def reclaim_memory() -> None:
    """Gives back what only garbage holds, and what the pools keep for reuse."""
    if gc.isenabled():  # a capture turns it off
        gc.collect()
    for context in list(_contexts):
        context.catch_up()
        context.trim_pool()


class Context:
    """Makes a CUDA context current for a while, and leaves the caller's own as it was."""

    def __init__(self, handle: Any) -> None:
        self.handle, self.api = handle, api()
        self.pool: Any = None
        self.running_loops: set[object] = set()  # and captures
        self._put_off: list[Callable[[Any], object]] = []
        self._holders: set[int] = set()  # threads
        _contexts.add(self)

    def trim_pool(self) -> None:
        if self.pool is not None:
            self.api.cuMemPoolTrimTo(self.pool, 0)

    def release(self, release: Callable[[Any], object], waits_for_device: bool) -> None:
        """Some frees wait for the whole device. They are put off while a loop is running, which may never end."""
        if waits_for_device:
            self._put_off.append(release)
            self.catch_up()
        else:
            with contextlib.suppress(Error), self:  # after a fatal error there is nothing left to free
                release(self.api)

    def catch_up(self) -> None:
        while self._put_off and not self.running_loops:
            with contextlib.suppress(IndexError), uninterrupted():  # another thread may take the last one
                self.release(self._put_off.pop(), waits_for_device=False)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Current throughout, so that blocks within need not call the driver. It cannot nest, or hold a user's code."""
        with self:
            try:
                self._holders.add(get_ident())
                yield
            finally:
                self._holders.discard(get_ident())

    def __enter__(self) -> None:
        if get_ident() not in self._holders:
            (status,) = self.api.cuCtxPushCurrent(self.handle)
            if status != SUCCESS:
                raise failure("selecting the device", "cuCtxPushCurrent", status)

    def __exit__(self, *exception: object) -> None:
        if get_ident() not in self._holders:
            self.api.cuCtxPopCurrent()


_contexts: weakref.WeakSet[Context] = weakref.WeakSet()


class Resource:
    """Something of the driver's that is given back on `close()`, or when it is dropped.

    A constructor is `uninterrupted`, or Ctrl-C during the driver's call would leave what it made without an owner.
    """

    def _own(self, context: Context, release: Callable[[Any], object], waits_for_device: bool = False) -> None:
        """`release` is called with the driver, and must not refer to this object."""
        self._finalizer = weakref.finalize(self, context.release, release, waits_for_device)
        self._finalizer.atexit = False  # the end of the process frees it, and the driver may be gone by then

    @uninterrupted()
    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()
