"""Another Python process that calls pickled functions, and both ends of the pipes to it.

`multiprocessing` does not fit: it either forks, which CUDA and threads do not survive, or imports the user's `__main__`
again. Its pools also outlive a parent that is killed.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TypeVar, cast

T = TypeVar("T")

# The package is taken from the parent's folder, to which the search path may no longer lead. Its `__init__`
# is not run, since a task needs few of the modules.
_PROGRAM = """
import importlib.machinery, importlib.util, sys
folder, *sys.path[:] = sys.argv[1:]
spec = importlib.machinery.PathFinder.find_spec("itersolve", [folder])
sys.modules["itersolve"] = importlib.util.module_from_spec(spec)
from itersolve.support.worker_process import serve
serve()
"""
_PACKAGE_PARENT = Path(__file__).absolute().parents[2]
_INHERITED_FLAGS = {"ignore_environment": "-E", "no_user_site": "-s", "dont_write_bytecode": "-B"}
# A worker starts no workers of its own, and has no use for the threads that NumPy would start.
_ENVIRONMENT = {"ITERSOLVE_COMPILE_JOBS": "1", "OPENBLAS_NUM_THREADS": "1"}


class WorkerLost(Exception):
    """The process has ended, or its answers make no sense."""


def can_start_workers() -> bool:
    """In a frozen or embedding application, `sys.executable` may be that application."""
    return not getattr(sys, "frozen", False) and Path(sys.executable or "").name.lower().startswith("python")


class WorkerProcess:
    def __init__(self) -> None:
        flags = [flag for name, flag in _INHERITED_FLAGS.items() if getattr(sys.flags, name)]
        # The current folder is left out, here and by -P: a user's script there might shadow a module.
        search_path = [entry for entry in sys.path if isinstance(entry, str) and entry]
        self._process = subprocess.Popen(
            [sys.executable, "-P", *flags, "-c", _PROGRAM, _PACKAGE_PARENT, *search_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ENVIRONMENT,
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._requests, self._answers = self._process.stdin, self._process.stdout

    def call(self, task: Callable[[], T]) -> T | None:
        """The task's result, or None if it raised or could not be sent."""
        try:
            request = pickle.dumps(task)
        except Exception:  # pickle raises errors of many kinds
            return None
        if self._process.poll() is not None:  # writing would be fatal where SIGPIPE has its default action
            raise WorkerLost
        try:
            pickle.dump(request, self._requests)  # as bytes, so that the pipe stays in step if they do not load
            self._requests.flush()
            return cast(T | None, pickle.load(self._answers))
        except Exception as error:
            raise WorkerLost from error

    def kill(self) -> None:
        """Any thread may do this. A `call` that is waiting then raises."""
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._answers.close()
        with suppress(OSError):  # it flushes what a failed write has left
            self._requests.close()


def serve() -> None:
    """The worker's whole life."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Numba may swallow a KeyboardInterrupt
    requests: SimpleQueue[bytes] = SimpleQueue()
    threading.Thread(target=_receive, args=(requests,), daemon=True).start()
    with open(os.dup(sys.stdout.fileno()), "wb") as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a task prints must not get among the answers
        while True:
            answers.write(_answer(requests.get()))
            answers.flush()


def _receive(requests: SimpleQueue[bytes]) -> None:
    """The pipe closes however the parent ends. Since a thread reads it, that is noticed in the middle of a task too."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _answer(request: bytes) -> bytes:
    try:
        return pickle.dumps(pickle.loads(request)())
    except Exception:  # the parent does the task itself, and gets the real error
        return pickle.dumps(None)
