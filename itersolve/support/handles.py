"""Work that goes on while the caller does something else."""

import atexit
import math
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, Generic, Protocol, TypeVar

from itersolve.support.interrupts import uninterrupted

T = TypeVar("T")


class Cancellation:
    """A request to stop one run. It never reaches a later run of the same solver or loop."""

    def __init__(self) -> None:
        self.requested = False
        self._lock = threading.Lock()
        self._tell_device: Callable[[], None] | None = None

    def request(self) -> None:
        with self._lock:
            self.requested = True
            if self._tell_device is not None:
                self._tell_device()

    def reach(self, tell_device: Callable[[], None] | None) -> None:
        """Says how to tell the device, or None once the run has left it."""
        with self._lock:
            self._tell_device = tell_device
            if self.requested and tell_device is not None:
                tell_device()

    def check(self) -> None:
        if self.requested:
            raise CancelledError("the run was cancelled")


class _Ending:
    """As `threading.Event`, whose own lock Ctrl-C can leave held."""

    def __init__(self) -> None:
        self.has_come, self._gate = False, threading.Lock()
        self._gate.acquire()

    def announce(self) -> None:
        self.has_come = True
        self._gate.release()

    def wait(self, timeout: float | None = None) -> bool:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self.has_come and (left := deadline - time.monotonic()) > 0:
            if self._gate.acquire(timeout=min(left, 0.1)):  # a waiter that is interrupted may keep the gate shut
                self._gate.release()
        return self.has_come


class Handle(Generic[T]):
    """What `submit` returns."""

    _value: T

    def __init__(self, complete: Callable[[], T], cancellation: Cancellation) -> None:
        self._cancellation, self._ending = cancellation, _Ending()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._work, args=(complete,), name="itersolve", daemon=True)
        _unfinished.add(self)
        try:
            self._thread.start()
        except RuntimeError:  # the system allows no more threads, or Python is shutting down
            _unfinished.discard(self)
            raise

    def _work(self, complete: Callable[[], T]) -> None:
        try:
            self._value = complete()
        except BaseException as error:
            self._error = error
        finally:
            self._ending.announce()
            _unfinished.discard(self)

    def done(self) -> bool:
        return self._ending.has_come

    def result(self, timeout: float | None = None) -> T:
        """Waits for the outcome. Raises `concurrent.futures.CancelledError` after `cancel()`; Ctrl-C cancels too."""
        try:
            if not self._ending.wait(timeout):
                raise TimeoutError(f"still running after {timeout} s")
        except KeyboardInterrupt:
            self.cancel()
            raise
        if self._error is not None:
            raise self._error
        return self._value

    def cancel(self) -> bool:
        """Stops the run and waits until it has. Returns False if it had finished first."""
        if not self.done():
            self._cancellation.request()
            self._ending.wait()
        return isinstance(self._error, CancelledError)


Start = Callable[[Cancellation], Callable[[], T]]


class Borrower(Protocol):
    """Uses a lock's owner between the other calls, and leaves it changed."""

    def wait(self) -> None:
        """For the uses that it has queued. They need the lock, so a call must not take that first."""

    def give_back(self) -> None:
        """Undoes its changes, once a call has its turn."""


class CallLock:
    """Lets one call at a time use a solver or a loop.

    It takes functions, because Ctrl-C can come between a context manager's taking a lock and the block that frees it.
    """

    def __init__(self, owner: str) -> None:
        self._owner, self._lock = owner, threading.RLock()
        self._refusal: str | None = None
        self._current: Cancellation | None = None
        self._in_call = self._changing = False
        self._submitted: _Ending | None = None  # not the handle, which holds its result
        self._completing: threading.Thread | None = None
        self.borrower: Borrower | None = None
        _call_locks.add(self)

    def run(self, start: Start[T], abort: Callable[[], None]) -> T:
        """`start` queues the work, and returns a function that waits for its outcome. `abort` follows a failure."""
        if self._completing is not None:  # before the lock, whose holder may be waiting for that thread
            self._refuse_if(self._completing is threading.current_thread())
        if self.borrower is not None:
            self.borrower.wait()
        with self._lock:
            cancellation = self._wait_for_turn()
            try:
                self._in_call = True
                if self.borrower is not None:
                    self.borrower.give_back()
                return start(cancellation)()
            except BaseException:
                abort()
                raise
            finally:
                self._in_call = False

    def submit(self, start: Start[T], abort: Callable[[], None]) -> Handle[T]:
        """As `run`, but only `start` happens on this thread, where the caller's current streams are."""
        handles: list[Handle[T]] = []

        def hand_over(complete: Callable[[], T], cancellation: Cancellation) -> Handle[T]:
            def complete_or_abort() -> T:
                self._completing = threading.current_thread()
                try:
                    return complete()
                except BaseException:
                    abort()
                    raise
                finally:
                    self._completing = None

            with uninterrupted():
                handles.append(handle := Handle(complete_or_abort, cancellation))
                self._submitted = handle._ending
            return handle

        def start_here(cancellation: Cancellation) -> Callable[[], Handle[T]]:
            complete = start(cancellation)
            return lambda: hand_over(complete, cancellation)

        def take_back() -> None:
            for handle in handles:  # the caller will never get it
                handle.cancel()
            abort()

        return self.run(start_here, take_back)

    def call(self, function: Callable[[], T], changes: bool = False) -> T:
        """For a function that leaves no work queued."""

        def noted() -> T:
            try:
                self._changing = changes
                return function()
            finally:
                self._changing = False

        return self.run(lambda _: noted, lambda: None)

    def close(self, release: Callable[[], None]) -> None:
        """Cancels the current run, refuses later ones, and calls `release` once nothing runs."""
        if self.borrower is not None:
            self.borrower.wait()
        self._refusal = f"this {self._owner} is closed"
        if self._current is not None:
            self._current.request()
        self._refuse_if(self._completing is threading.current_thread())
        with self._lock:
            self._wait_until_idle()
            with uninterrupted():
                release()
                self.borrower = None

    def check_open(self) -> None:
        if self._refusal is not None:
            raise ValueError(self._refusal)

    def _wait_for_turn(self) -> Cancellation:
        if self._in_call or self._submitted is not None:
            self._wait_until_idle()
        self._current = cancellation = Cancellation()
        self.check_open()
        return cancellation

    def _wait_until_idle(self) -> None:
        self._refuse_if(self._in_call)
        if self._submitted is not None:
            self._submitted.wait()
            self._submitted = None

    def _refuse_if(self, is_nested: bool) -> None:
        if is_nested:
            raise ValueError(f"this {self._owner} is in the middle of the call that this one came from: use another")

    def _forget_other_threads(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock, self._in_call = threading.RLock(), False
            if self._changing:
                self._refusal = f"another thread was changing this {self._owner} when the process forked: make another"
        self._current = self._submitted = self._completing = None


_unfinished: set[Handle[Any]] = set()
_call_locks: weakref.WeakSet[CallLock] = weakref.WeakSet()


@atexit.register
def _cancel_unfinished() -> None:
    handles = list(_unfinished)
    for handle in handles:  # all at once, since one may be queued behind another
        handle._cancellation.request()
    for handle in handles:
        handle.cancel()


def _after_fork_in_child() -> None:
    """The other threads are gone, so nothing may wait for them."""
    while _unfinished:
        if not (handle := _unfinished.pop()).done():
            handle._error = CancelledError("the run was submitted before the fork, and goes on in the parent only")
            handle._ending.announce()
    for turn in _call_locks:
        turn._forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
