"""Keeps Ctrl-C, other threads and forks out of steps that must be taken whole."""

import _signal as signal  # type: ignore[import-not-found]  # the public wrappers spend 15 µs a block on enums
import logging  # noqa: F401 - its fork hook takes a lock that a compilation needs, so ours must be registered later
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Handler = Callable[[int, FrameType | None], object]

# Numba and LLVM have locks of their own, which a fork would leave held for ever. So it waits for this one.
# Its holder also puts Ctrl-C off, which Numba may swallow, or which may leave Numba half imported.
compiler_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiler_lock.acquire, after_in_parent=compiler_lock.release, after_in_child=compiler_lock.release
    )


class _Relay:
    """Stands in for the handler of Ctrl-C. Changing the handler behind it needs no system call."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.handler(number, frame)


def _handler_here() -> Handler | None:
    """None on a thread that never sees Ctrl-C, or if Python does not handle it."""
    handler = signal.getsignal(signal.SIGINT)
    return handler if callable(handler) and threading.get_ident() == threading.main_thread().ident else None


@contextmanager
def relaying_interrupts() -> Iterator[None]:
    """For a set-up, whose many `uninterrupted` steps then cost less, and whose arrays are freed as they are dropped.

    Python would swallow a Ctrl-C in such a finalizer, so that one takes effect when the block ends. Others do at once.
    """
    handler = _handler_here()
    if handler is None or isinstance(handler, _Relay):
        yield
        return

    is_owed = False

    def step_aside() -> None:
        if _handler_here() is relay:  # the user's code may have installed its own meanwhile
            _handle_with(handler)

    def pass_on(number: int, frame: FrameType | None) -> None:
        nonlocal is_owed
        if is_owed := _is_in_a_finalizer(frame):
            return
        step_aside()  # Ctrl-C on the way into or out of the block would skip the `finally`
        handler(number, frame)

    relay = _Relay(pass_on)
    try:
        _handle_with(relay)
        yield
    finally:
        step_aside()
        if is_owed:
            handler(signal.SIGINT, None)


def _is_in_a_finalizer(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_globals.get("__name__") not in ("weakref", "_weakrefset"):
        frame = frame.f_back
    return frame is not None


@contextmanager
def uninterrupted(unless_repeated: bool = False) -> Iterator[None]:
    """Ctrl-C takes effect when the block ends. With `unless_repeated`, a second one does at once."""
    if (installed := _handler_here()) is None:
        yield
        return
    relay = installed if isinstance(installed, _Relay) else _Relay(installed)
    handler, frames = relay.handler, list[FrameType | None]()

    def put_off(number: int, frame: FrameType | None) -> None:
        if frames and unless_repeated:
            handler(number, frames.pop())
            handler(number, frame)  # an enclosing block must see both
        else:
            frames.append(frame)

    try:
        relay.handler = put_off
        if relay is not installed:
            _handle_with(relay)
        yield
    finally:
        relay.handler = handler
        if relay is not installed:
            _handle_with(installed)
        if frames:
            handler(signal.SIGINT, frames.pop())


class PutOff:
    """A Ctrl-C that is waiting for a moment at which it does no harm."""

    def __init__(self, handler: Handler | None) -> None:
        self._handler, self.is_pending = handler, False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.is_pending = True

    def deliver(self) -> None:
        if self.is_pending and self._handler is not None:
            self.is_pending = False
            self._handler(signal.SIGINT, None)


@contextmanager
def interrupts_put_off() -> Iterator[PutOff]:
    """Ctrl-C takes effect when the block delivers it, or ends."""
    put_off = PutOff(handler := _handler_here())
    try:
        if handler is not None:
            _handle_with(put_off)
        yield put_off
    finally:
        if handler is not None:
            _handle_with(handler)
        put_off.deliver()


def _handle_with(handler: Handler) -> None:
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
