"""Threads that the simulator uses again and again, because starting one costs more than most kernels do."""

import contextlib
import os
import queue
import threading

_idle = []
os.register_at_fork(after_in_child=_idle.clear)


def run_together(tasks):
    """Gives each task a thread of its own, and waits for them all. They must not raise."""
    done = queue.SimpleQueue()
    for task in tasks:
        try:
            inbox = _idle.pop()
        except IndexError:
            threading.Thread(target=_serve, args=(inbox := queue.SimpleQueue(),), daemon=True).start()
        inbox.put((task, done))
    for _ in tasks:
        done.get()


def _serve(inbox):
    _stay_on_one_core()
    while True:
        task, done = inbox.get()
        task()
        del task  # tests check that nothing keeps a kernel's arguments alive
        _idle.append(inbox)
        done.put(None)


def _stay_on_one_core():
    """Only one of them runs at a time, and handing the GIL to another core is slow."""
    with contextlib.suppress(AttributeError):  # only Linux has these
        cores = sorted(os.sched_getaffinity(0))
        worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
        os.sched_setaffinity(0, {cores[worker % len(cores)]})
