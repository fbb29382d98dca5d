"""A capture that is under way on a stream: finding it, adding to it, and keeping alive what its graph will need.

The driver is called directly, because `cuda.core` takes part only in captures that it has begun.
"""

import ctypes
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from itersolve.gpu import driver
from itersolve.gpu.deferred_frees import frees_deferred
from itersolve.gpu.device import Device, package_generation
from itersolve.gpu.driver import call
from itersolve.gpu.graphs import After, Builder
from itersolve.gpu.libraries import library_of
from itersolve.gpu.stream import LEGACY_STREAM, stream_handle
from itersolve.support.interrupts import uninterrupted

_ADDING = "adding to a capture"
_REPLACE_DEPENDENCIES = _NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1


def current_streams(device: Device, array: Any = None) -> Iterator[int]:
    """Where the libraries in use, and that of the array, would queue this thread's work."""
    torch: Any = sys.modules.get("torch")
    cupy: Any = sys.modules.get("cupy")
    with suppress(AttributeError):  # it is not imported, or another thread is half way through that
        if torch.cuda.is_initialized():
            yield torch.cuda.current_stream(device.index).cuda_stream or LEGACY_STREAM
    with suppress(AttributeError):
        yield cupy.cuda.get_current_stream(device.index).ptr or LEGACY_STREAM
    with suppress(AttributeError, RuntimeError):  # it is on the host
        if (library := library_of(array)) in ("numba", "warp"):
            yield stream_handle((array.device if library == "warp" else array).stream or 0) or LEGACY_STREAM


def capturing_stream(device: Device, given: int | None, array: object = None) -> int | None:
    """The first that is being captured, of the one given and the current ones.

    Failing that, the default stream counts as such while a blocking one is, since using it would end the capture.
    """
    is_capturing, found = driver.api().cuStreamIsCapturing, None
    with device.context:
        for stream in dict.fromkeys([*([] if given is None else [given]), *current_streams(device, array)]):
            status, state = is_capturing(stream)
            if status != driver.SUCCESS:
                found = stream if status.name == "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT" else found
            elif state:
                return stream
    return found


@contextmanager
def relaxed_capture_mode() -> Iterator[None]:
    """Lets this thread allocate, load kernels and wait for its own streams. PyTorch's capture would end at any."""
    exchange = "cuThreadExchangeStreamCaptureMode"
    before = call(_ADDING, exchange, driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        call(_ADDING, exchange, before)


@contextmanager
def beside_a_capture(device: Device) -> Iterator[None]:
    """For a set-up that must leave a caller's capture valid."""
    with uninterrupted(unless_repeated=True), device.context, relaxed_capture_mode():
        collects = gc.isenabled() and gc.get_threshold()[0] > 0
        with frees_deferred(device.context):
            try:
                yield
            finally:
                # An overdue collection would start right after this block, in the caller's strict mode.
                if collects and gc.get_count()[0] > gc.get_threshold()[0]:
                    gc.collect(0)


@uninterrupted()
def add_to_capture(device: Device, stream: Any, add: Callable[[Builder, After], After]) -> None:
    """The nodes follow what has been captured, and what is captured next follows them."""
    _, _, graph, before, *_ = call(_ADDING, "cuStreamGetCaptureInfo", stream)
    after = list(add(Builder(device, graph), before or ()))
    edge_data = () if package_generation() == 12 else (None,)
    call(_ADDING, "cuStreamUpdateCaptureDependencies", stream, after, *edge_data, len(after), _REPLACE_DEPENDENCIES)


def _from_python(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_new_lock = _from_python("PyThread_allocate_lock", ctypes.c_void_p)
_acquire = _from_python("PyThread_acquire_lock_timed", ctypes.c_int, ctypes.c_void_p, ctypes.c_longlong, ctypes.c_int)
_release = _from_python("PyThread_release_lock", None, ctypes.c_void_p)
_free_lock = _from_python("PyThread_free_lock", None, ctypes.c_void_p)


class Lease:
    """Keeps something alive until a graph, its copies and its executables are gone, and their launches have ended.

    The driver says so on a thread of its own, perhaps while Python shuts down. So it calls no Python, but releases
    one of the interpreter's bare locks.
    """

    @uninterrupted()
    def __init__(self, graph: Builder, kept: object) -> None:
        self._lock, self.has_ended = _new_lock(), False
        _acquire(self._lock, 0, 0)
        destructor = ctypes.cast(_release, ctypes.c_void_p).value
        owner = call(_ADDING, "cuUserObjectCreate", self._lock, destructor, 1, _NO_DESTRUCTOR_SYNC)
        call(_ADDING, "cuGraphRetainUserObject", graph.handle, owner, 1, _MOVE_REFERENCE)
        _leased[self] = kept

    def end_if_due(self, seconds: float = 0.0) -> bool:
        """Waits for at most so long, and returns whether it has ended."""
        if not self.has_ended and _acquire(self._lock, int(1e6 * seconds), 0):
            self.has_ended = True
            del _leased[self]
        return self.has_ended

    def __del__(self) -> None:
        if self.has_ended:
            _free_lock(self._lock)


_leased: dict[Lease, object] = {}


def end_due_leases() -> None:
    for lease in list(_leased):
        lease.end_if_due()
