"""Streams and events. Their methods expect the device's context to be current."""

import sys
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.errors import Error
from itersolve.gpu import driver
from itersolve.gpu.device import Device
from itersolve.gpu.driver import Resource, call
from itersolve.support.interrupts import uninterrupted

LEGACY_STREAM = 1  # the default stream, which also waits for every blocking one, such as Numba's
_NON_BLOCKING, _WITHOUT_TIMING = 1, 2
_SPIN_SECONDS = 0.05
_MOST_SPARE = 4

spare_streams: defaultdict[Device, list["Stream"]] = defaultdict(list)


def stream_handle(stream: Any) -> int | None:
    """The driver's handle for a caller's stream."""
    if stream is None:
        return None
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = next((getattr(stream, name) for name in ("ptr", "cuda_stream") if hasattr(stream, name)), stream)
    if isinstance(handle, bool) or not (isinstance(handle, int | np.integer) or type(handle).__name__ == "CUstream"):
        raise TypeError(f"stream must be a CuPy, PyTorch, Numba or cuda.core stream, or a handle, not {stream!r}")
    if int(handle) < 0:
        raise ValueError(f"stream is not a handle: {handle}")
    return int(handle) or LEGACY_STREAM


class Event(Resource):
    @uninterrupted()
    def __init__(self, device: Device, timed: bool = False) -> None:
        self.handle = handle = call("creating an event", "cuEventCreate", 0 if timed else _WITHOUT_TIMING)
        self._own(device.context, lambda cu: cu.cuEventDestroy(handle))

    def seconds_since(self, earlier: "Event") -> float:
        return float(call("reading a time", "cuEventElapsedTime", earlier.handle, self.handle)) / 1e3


class Stream(Resource):
    """A non-blocking stream of the library's own. Events tie it to other streams."""

    @uninterrupted()
    def __init__(self, device: Device) -> None:
        self.device, self._event = device, Event(device)
        self.handle = handle = call("creating a stream", "cuStreamCreate", _NON_BLOCKING)
        # CUDA may get to a copy of pageable memory long after it was queued, so the arrays are kept until a wait.
        self._in_transfer = in_transfer = deque[NDArray[Any]]()

        def release(cu: Any) -> None:
            if in_transfer:
                cu.cuStreamSynchronize(handle)
            cu.cuStreamDestroy(handle)

        self._own(device.context, release)

    @classmethod
    def spare_or_new(cls, device: Device) -> "Stream":
        """Making one and destroying it takes as long as twenty iterations of a small system."""
        try:
            return spare_streams[device].pop()
        except IndexError:
            return cls(device)

    def put_by(self) -> None:
        """In place of `close`, for the next `spare_or_new`."""
        if self._in_transfer or sys.exception() is not None or len(spare_streams[self.device]) >= _MOST_SPARE:
            self.close()
        else:
            spare_streams[self.device].append(self)

    def close(self) -> None:
        if self._finalizer.alive and isinstance(sys.exception(), MemoryError):
            self.give_back_freed_memory()
        self._event.close()
        super().close()

    def give_back_freed_memory(self) -> None:
        """After a failure that filled the card. A pool keeps all of it until the host has seen the frees end."""
        with suppress(Error), self.device.context:
            self.wait("freeing memory")
            self.device.context.trim_pool()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            call("copying memory", "cuMemcpyAsync", target, source, nbytes, self.handle)

    def upload(self, target: int, array: NDArray[Any]) -> None:
        """The array must stay unchanged until the next `wait`."""
        self._in_transfer.append(array := np.ascontiguousarray(array))
        self.copy(target, array.ctypes.data, array.nbytes)

    def download(self, array: NDArray[Any], source: int) -> None:
        """Fills a compact array, by the next `wait`."""
        self._in_transfer.append(array)
        self.copy(array.ctypes.data, source, array.nbytes)

    def zero(self, target: int, nbytes: int) -> None:
        if nbytes:
            call("clearing memory", "cuMemsetD8Async", target, 0, nbytes, self.handle)

    def follow(self, other: int) -> None:
        """Puts later work on this stream after what is now queued on another."""
        self._order(other, self.handle)

    def precede(self, other: int) -> None:
        """Puts later work on another stream after what is now queued on this one."""
        self._order(self.handle, other)

    def mark(self, event: Event) -> None:
        call("ordering two streams", "cuEventRecord", event.handle, self.handle)

    def follow_mark(self, event: Event) -> None:
        call("ordering two streams", "cuStreamWaitEvent", self.handle, event.handle, 0)

    def _order(self, first: Any, second: Any) -> None:
        call("ordering two streams", "cuEventRecord", self._event.handle, first)
        call("ordering two streams", "cuStreamWaitEvent", second, self._event.handle, 0)

    def wait(self, doing: str) -> None:
        transfers = len(self._in_transfer)
        self._wait(doing)
        for _ in range(min(transfers, len(self._in_transfer))):
            self._in_transfer.popleft()

    def _wait(self, doing: str) -> None:
        """The main thread polls, because a blocking wait would not see Ctrl-C. A long wait sleeps between looks."""
        if threading.current_thread() is not threading.main_thread():
            call(doing, "cuStreamSynchronize", self.handle)
            return
        query, started = driver.api().cuStreamQuery, time.perf_counter()
        while (status := query(self.handle)[0]) == driver.NOT_READY:
            if (waited := time.perf_counter() - started) > _SPIN_SECONDS:
                time.sleep(min(waited / 500, 0.01))
        if status != driver.SUCCESS:
            raise driver.failure(doing, "cuStreamQuery", status)


def follows_default_stream(handle: int) -> bool:
    return handle == LEGACY_STREAM or not call("looking at the stream", "cuStreamGetFlags", handle) & _NON_BLOCKING
