"""Keeps Ctrl-C, other threads and forks out of steps that must be taken whole."""

import _signal as signal  # type: ignore[import-not-found]  # the public wrappers spend 15 µs a block on enums
import logging  # noqa: F401 - its fork hook takes a lock that a compilation needs, so ours must be registered later
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# Numba and LLVM have locks of their own, which a fork would leave held for ever. So it waits for this one.
# Its holder also puts Ctrl-C off, which Numba may swallow, or which may leave Numba half imported.
compiler_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire, after_in_parent=compiler_lock.release, after_in_child=compiler_lock.release
    )


@contextmanager
def uninterrupted(unless_repeated: bool = False) -> Iterator[None]:
    """Ctrl-C takes effect when the block ends. With `unless_repeated`, a second one does at once."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    frames: list[Any] = []

    def put_off(number: int, frame: Any) -> None:
        if frames and unless_repeated:
            handler(number, frames.pop())
            handler(number, frame)  # an enclosing block must see both
        else:
            frames.append(frame)

    try:
        _handle_with(put_off)
        yield
    finally:
        _handle_with(handler)
        if frames:
            handler(signal.SIGINT, frames.pop())


def _handle_with(handler: Any) -> None:
    with suppress(ValueError):  # an embedded interpreter gets no signals, even on its main thread
        signal.signal(signal.SIGINT, handler)


class Once(Generic[T]):
    """As `functools.cache`, but threads that call it at the same time all get the same object."""

    def __init__(self, make: Callable[..., T]) -> None:
        self._make = make
        self._made: dict[tuple[Any, ...], T] = {}

    def __call__(self, *args: Any) -> T:
        return self._made[args] if args in self._made else self._made.setdefault(args, self._make(*args))

    def cache_clear(self) -> None:
        self._made.clear()
