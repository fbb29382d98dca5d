"""Spares Numba most of Python's garbage collections, which would go through its millions of objects again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 100_000  # between two collections


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """The setting is the whole process's, so other threads must be kept out, as the compiler's lock does."""
    before = gc.get_threshold()
    try:
        gc.set_threshold(before[0] and max(before[0], _NEW_OBJECTS))  # 0 is never
        yield
    finally:
        gc.set_threshold(*before)
