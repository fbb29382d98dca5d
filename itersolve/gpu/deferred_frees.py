"""Holds back whatever might free GPU memory or unload a kernel, which in the middle of a capture can invalidate it."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from itersolve.gpu.driver import Context


class _NoCollection:
    """The collector has one switch for all threads, so the last capture to end turns it on again."""

    def __init__(self) -> None:
        self._lock, self._captures, self._was_on = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            self._was_on = gc.isenabled() or (self._was_on and self._captures > 0)
            self._captures += 1
            gc.disable()

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._captures -= 1
            if self._was_on and not self._captures:
                gc.enable()


_NO_COLLECTION = _NoCollection()


@contextmanager
def frees_deferred(context: Context) -> Iterator[None]:
    """Finalisers, Numba's frees and the library's own all wait for a later chance.

    The context must be current. Put Ctrl-C off meanwhile, or it may leave the collector off.
    """
    with ExitStack() as deferring:
        deferring.enter_context(_NO_COLLECTION)
        deferring.callback(context.running_loops.discard, deferring)
        context.running_loops.add(deferring)
        numba_cuda: Any = sys.modules.get("numba.cuda")  # another thread may be half way through importing it
        if all(hasattr(numba_cuda, name) for name in ("is_available", "defer_cleanup")) and numba_cuda.is_available():
            deferring.enter_context(numba_cuda.defer_cleanup())
        yield
