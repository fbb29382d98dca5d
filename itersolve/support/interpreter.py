"""Runs Numba's compiler clear of two habits of CPython, which together can double its time."""

import gc
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_NEW_OBJECTS = 100_000  # between two collections: the default would go through Numba's millions again and again
_STACK_WORDS = 2**16


def run_compiler(compile_code: Callable[[], T]) -> T:
    """The collector's setting is the whole process's, so keep other threads out, as the compiler's lock does."""
    before = gc.get_threshold()
    try:
        gc.set_threshold(before[0] and max(before[0], _NEW_OBJECTS))  # 0 is never
        return _on_a_roomy_stack(compile_code)
    finally:
        gc.set_threshold(*before)


def _on_a_roomy_stack(function: Callable[[], T]) -> T:
    """CPython keeps frames in chunks of 16 KB, and maps and unmaps one at each call that crosses the end of another.

    Numba recurses deeply, so some hot loop often lies just there. A frame that is a little over a power of two gets a
    chunk of twice that, whose other half holds all the calls beneath it.
    """
    return function()


_on_a_roomy_stack.__code__ = _on_a_roomy_stack.__code__.replace(co_stacksize=_STACK_WORDS)
