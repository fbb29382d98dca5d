"""Calls functions in other processes, so that a crash, a hang or a spoilt CUDA context costs one result only."""

import faulthandler
import multiprocessing
import traceback
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress

from processes import CORES

_SPAWN = multiprocessing.get_context("spawn")  # a forked process cannot use CUDA


class Worker:
    """One process for call after call. It is replaced after a failure."""

    def __init__(self, patience):
        self._patience, self._pool = patience, ProcessPoolExecutor(1, _SPAWN)

    def call(self, function, *arguments):
        try:
            return self._pool.submit(_call_or_exit, self._patience, function, *arguments).result()
        except Exception:
            traceback.print_exc()
            self._pool.shutdown()
            self._pool = ProcessPoolExecutor(1, _SPAWN)
            raise

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._pool.shutdown()


def in_parallel(calls, patience):
    """Makes each call, given as a function and its arguments, for its side effects. Failures are ignored."""
    with ProcessPoolExecutor(CORES, _SPAWN) as pool, suppress(BrokenExecutor):
        for call in calls:
            pool.submit(_call_or_exit, patience, *call)


def _call_or_exit(patience, function, *arguments):
    """A call that takes too long ends the process, which first prints where it was."""
    faulthandler.dump_traceback_later(patience, exit=True)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()
