"""Tells someone who is watching why a first call takes long."""

import sys
import threading
from contextlib import suppress

_announced = threading.Event()


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook."""
    return sys.stderr is not None and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


def announce_compilation() -> None:
    """Once per process. It needs no timer: the first compilation starts Numba, so it always takes about a second."""
    with suppress(OSError, ValueError, AttributeError):  # a stream that is closed, or is not quite a file
        if not _announced.is_set() and is_watched():
            _announced.set()
            print("itersolve: compiling kernels, which are cached for later runs", file=sys.stderr, flush=True)
