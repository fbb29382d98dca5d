"""Runs Python on the memory of a compiled JAX function, on the CPU or on a GPU, with no copy."""

import copy
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from itersolve.gpu.arrays import is_device_array
from itersolve.gpu.libraries import InFixedPrecision
from itersolve.gpu.signatures import compact_strides
from itersolve.gpu.stream import LEGACY_STREAM


class HostBuffer(InFixedPrecision, np.ndarray[Any, Any]):
    """JAX has settled the type of x when it compiled, and it may hold no double precision."""


class DeviceBuffer(InFixedPrecision):
    """XLA's buffer does not say which stream fills it. This does, so a solve waits for that stream and no other."""

    def __init__(self, buffer: Any, stream: int) -> None:
        self.shape, self.dtype = tuple(buffer.shape), np.dtype(buffer.dtype)
        ordered = {"version": 3, "stream": stream or LEGACY_STREAM}
        self.__cuda_array_interface__ = buffer.__cuda_array_interface__ | ordered

    @property
    def T(self) -> "DeviceBuffer":
        """Of a compact one."""
        other, strides = copy.copy(self), compact_strides(self.shape, self.dtype.itemsize)[::-1]
        other.shape = self.shape[::-1]
        other.__cuda_array_interface__ = self.__cuda_array_interface__ | {"shape": other.shape, "strides": strides}
        return other


def call_on_buffers(function: Callable[..., None], results: Any, *operands: Any) -> Any:
    """Traces `function(outputs, *operands)`, which fills outputs like `results`. Its arrays last only for the call."""
    try:
        from jax.experimental.buffer_callback import buffer_callback
    except ImportError:
        raise ImportError(
            f"itersolve.jax.solve needs jax.experimental.buffer_callback under jit, scan and vmap, and JAX "
            f'{jax.__version__} lacks it. JAX 0.10 and 0.11 have it: pip install "jax>=0.10,<0.12"'
        ) from None

    def callback(context: Any, *buffers: Any) -> None:
        def as_array(buffer: Any) -> object:
            if is_device_array(buffer):
                return DeviceBuffer(buffer, context.stream)
            return np.asarray(buffer).view(HostBuffer)

        function(*jax.tree.map(as_array, buffers))

    return buffer_callback(callback, results)(*operands)


def wait_for_callbacks() -> None:
    """JAX returns before a compiled function has run, and only the arrays that it is to fill tell when it has."""
    if isinstance(threading.current_thread(), threading._DummyThread):  # one of XLA's, which would wait for itself
        return
    for platform in {"cpu", jax.default_backend()}:
        with suppress(RuntimeError):  # JAX may be set to do without the CPU
            for array in jax.live_arrays(platform):
                with suppress(RuntimeError):  # it is deleted, or its function has failed, which its reader will learn
                    array.block_until_ready()
