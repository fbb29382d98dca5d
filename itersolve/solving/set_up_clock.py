"""The seconds of set-up and compilation that the next result will report."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from itersolve.support import cache


class SetUpClock:
    def __init__(self) -> None:
        self._seconds = {"setup": 0.0, "compile": 0.0}

    @contextmanager
    def running(self) -> Iterator[None]:
        started, compiled_before = time.perf_counter(), cache.this_thread.seconds
        yield
        compiling = cache.this_thread.seconds - compiled_before
        self._seconds["compile"] += compiling
        self._seconds["setup"] += time.perf_counter() - started - compiling

    @property
    def total(self) -> float:
        return sum(self._seconds.values())

    def take(self) -> dict[str, float]:
        seconds, self._seconds = self._seconds, {"setup": 0.0, "compile": 0.0}
        return seconds
