"""Tells someone who is watching why a first call takes long."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_announced = threading.Event()
_is_silent = ContextVar("is_silent", default=False)


@contextmanager
def silent_if(condition: bool) -> Iterator[None]:
    """For all ranks but the one that warns and prints."""
    token = _is_silent.set(condition)
    try:
        yield
    finally:
        _is_silent.reset(token)


def is_silent() -> bool:
    return _is_silent.get()


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook."""
    if is_silent():
        return False
    return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


def announce_compilation() -> None:
    """Once per process. It needs no timer: the first compilation starts Numba, so it always takes about a second."""
    with suppress(OSError, ValueError, AttributeError):  # a stream that is closed, or is not quite a file
        if not _announced.is_set() and is_watched():
            _announced.set()
            print("itersolve: compiling kernels, which are cached for later runs", file=sys.stderr, flush=True)
