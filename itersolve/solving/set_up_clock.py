"""The seconds of set-up and compilation that the next result will report."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from itersolve.support import cache


class SetUpClock:
    def __init__(self) -> None:
        self._seconds, self._is_running = {"setup": 0.0, "compile": 0.0}, False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Within another, it counts nothing twice."""
        started, compiled_before, was_running = time.perf_counter(), cache.this_thread.seconds, self._is_running
        self._is_running = True
        try:
            yield
        finally:
            self._is_running = was_running
        if not was_running:
            compiling = cache.this_thread.seconds - compiled_before
            self._seconds["compile"] += compiling
            self._seconds["setup"] += time.perf_counter() - started - compiling

    @property
    def total(self) -> float:
        return sum(self._seconds.values())

    def take(self) -> dict[str, float]:
        seconds, self._seconds = self._seconds, {"setup": 0.0, "compile": 0.0}
        return seconds
