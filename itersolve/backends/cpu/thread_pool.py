"""The process's worker threads. Each spends its life in one compiled call, asleep between solves."""

import atexit
import ctypes
import os
import sys
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cpu import layout as at
from itersolve.backends.cpu.memory import staggered_zeros
from itersolve.backends.cpu.native import load_runtime
from itersolve.backends.cpu.processors import MOST_THREADS
from itersolve.support.interrupts import Once, uninterrupted


class ThreadPool:
    def __init__(self) -> None:
        self._words = staggered_zeros((1 + MOST_THREADS) * at.SLOT_WORDS, np.dtype(np.int64))
        self.address: int = self._words.ctypes.data
        self._start_afresh()
        atexit.register(self.dismiss)
        if hasattr(os, "register_at_fork"):  # Python warns of a fork while there are other threads
            os.register_at_fork(before=self.dismiss, after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()  # a signal handler may fork
        self._workers: list[tuple[threading.Thread, NDArray[np.int64]]] = []
        self._size = 1  # with the leader
        self._words[at.TAKEN] = self._words[at.SLOT_WORDS :] = 0
        for word, function in _system_functions().items():
            self._words[word] = ctypes.cast(function, ctypes.c_void_p).value or 0

    def grow_to(self, threads: int) -> None:
        """A slot without a worker is harmless: the others take its chunks."""
        if threads <= self._size:
            return
        work = load_runtime("work")
        self._dismiss, drain, share = map(load_runtime, ("dismiss", "drain", "share"))
        with self._lock, uninterrupted():
            self._words[at.DRAIN], self._words[at.SHARE] = drain.address, share.address
            self._words[at.LEAVING] = 0
            while self._size < threads:
                self._size += 1
                slot = self._words[self._size * at.SLOT_WORDS :]
                slot[at.LOCK] = slot[at.LOCK] or _held_lock()
                words = np.array([self.address, slot.ctypes.data], np.int64)
                thread = threading.Thread(target=work.call, args=(words.ctypes,), name="itersolve worker", daemon=True)
                self._workers.append((thread, words))
                try:
                    thread.start()
                except RuntimeError:  # the system allows no more threads, or Python is shutting down
                    self._size = threads

    def dismiss(self) -> None:
        """A solve that is running goes on alone, and starts new workers with its next slice."""
        with self._lock:
            for _, words in self._workers:
                self._dismiss.call(words.ctypes)
            for thread, _ in self._workers:
                if thread.is_alive():
                    thread.join()
            self._workers, self._size = [], 1


@Once
def thread_pool() -> ThreadPool:
    return ThreadPool()


def _system_functions() -> dict[int, Any]:
    """Python's own locks are the one way to sleep that every system has, and they do not need the GIL."""
    if sys.platform == "win32":
        clock, yield_cpu = ctypes.cdll.ucrtbase["_timespec64_get"], ctypes.windll.kernel32.SwitchToThread
    else:
        clock, yield_cpu = (ctypes.CDLL(None)[name] for name in ("timespec_get", "sched_yield"))
    return {
        at.READ_CLOCK: clock,
        at.YIELD_CPU: yield_cpu,
        at.ACQUIRE_LOCK: ctypes.pythonapi.PyThread_acquire_lock,
        at.RELEASE_LOCK: ctypes.pythonapi.PyThread_release_lock,
    }


def _held_lock() -> int:
    lock: int | None = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))()
    if lock is None:
        raise MemoryError("no memory for a worker thread's lock")
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    return lock
