"""Shares out tasks between this process and its workers. Threads would not do: Numba holds the GIL and a lock."""

import atexit
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from itersolve.support.interrupts import compiler_lock, uninterrupted
from itersolve.support.processors import threads_asked_for, usable_cpus
from itersolve.support.worker_process import WorkerLost, WorkerProcess, can_start_workers

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

IDLE_SECONDS = 5.0  # long enough for a solve's next batch
DEFAULT_JOBS = 8  # each process takes a few hundred megabytes, and a batch is seldom much longer


class Task(Protocol[T_co]):
    """Work that can be pickled. Its result is None if it failed."""

    def run_here(self) -> T_co | None: ...

    def run_in_worker(self) -> T_co | None: ...


def job_limit() -> int:
    """How many processes may work at once, this one included."""
    most = min(threads_asked_for() or DEFAULT_JOBS, DEFAULT_JOBS)
    with suppress(ValueError):
        most = max(1, int(os.environ.get("ITERSOLVE_COMPILE_JOBS", "")))
    return min(most, usable_cpus()) if most > 1 and can_start_workers() else 1


class _Offer(NamedTuple, Generic[T]):
    """A task for whoever claims it first: a worker by starting the future, or the caller by cancelling it."""

    task: Task[T]
    warm_up: Task[object] | None
    future: Future[T | None]


class WorkerPool:
    """Each worker has a thread here, which feeds it while the caller is busy."""

    def __init__(self) -> None:
        self._offers: SimpleQueue[_Offer[Any] | None] = SimpleQueue()
        self._workers: dict[threading.Thread, WorkerProcess] = {}

    def run(
        self, tasks: Sequence[Task[T]], on_result: Callable[[int, T | None], None], warm_up: Task[object] | None = None
    ) -> None:
        """Calls `on_result` in this thread, with each task's number and result. The first task always runs here.

        A worker claims nothing until it has started and done `warm_up`, which must be hashable. So the caller never
        waits for a cold worker, and does all the work itself if none gets ready.
        """
        offers = [_Offer(task, warm_up, Future()) for task in tasks]
        with compiler_lock:  # which keeps forks out
            try:
                self._offer(offers[1:])
                self._take_part(offers, on_result)
            except BaseException:
                self.dismiss()
                raise

    def start_workers(self, wanted: int) -> None:
        """Up to so many, within the limit. They end by themselves if they get nothing to do."""
        with compiler_lock, suppress(OSError, RuntimeError):  # the system may allow no more processes or threads
            self._workers = {thread: worker for thread, worker in self._workers.items() if thread.is_alive()}
            for _ in range(min(job_limit() - 1, wanted) - len(self._workers)):
                self._add_worker()

    def _offer(self, offers: list[_Offer[T]]) -> None:
        self.start_workers(len(offers))
        if self._workers:
            for offer in offers:
                self._offers.put(offer)

    @uninterrupted()
    def _add_worker(self) -> None:
        worker = WorkerProcess()
        thread = threading.Thread(target=_feed, args=(worker, self._offers), name="itersolve compiler", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            worker.close()
            raise
        self._workers[thread] = worker

    def _take_part(self, offers: list[_Offer[T]], on_result: Callable[[int, T | None], None]) -> None:
        with_workers: dict[int, Future[T | None]] = {}
        for number, offer in enumerate(offers):
            if offer.future.cancel():
                on_result(number, offer.task.run_here())
            else:
                with_workers[number] = offer.future
            for finished in [other for other, future in with_workers.items() if future.done()]:
                on_result(finished, with_workers.pop(finished).result())
        for number, future in with_workers.items():
            on_result(number, future.result())

    def dismiss(self) -> None:
        """Ends the workers at once. The next batch starts new ones."""
        with uninterrupted():
            workers, offers = self._workers, self._offers
            self._workers, self._offers = {}, SimpleQueue()
            for worker in workers.values():
                worker.kill()
                offers.put(None)
            for thread in workers:
                thread.join()


def _feed(worker: WorkerProcess, offers: SimpleQueue[_Offer[Any] | None]) -> None:
    warmed_up: set[Task[object]] = set()
    with closing(worker), suppress(Empty, WorkerLost):
        worker.call(os.getpid)  # any answer shows that it has started
        while (offer := offers.get(timeout=IDLE_SECONDS)) is not None:
            if offer.warm_up is not None and offer.warm_up not in warmed_up:
                worker.call(offer.warm_up.run_in_worker)
                warmed_up.add(offer.warm_up)
            if offer.future.set_running_or_notify_cancel():
                result = None
                try:
                    result = worker.call(offer.task.run_in_worker)
                finally:
                    offer.future.set_result(result)


def _before_fork() -> None:
    """A child would hold the workers' pipes open. And Python warns of a fork while there are other threads."""
    compiler_lock.acquire()
    pool.dismiss()


pool = WorkerPool()
atexit.register(pool.dismiss)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=compiler_lock.release, after_in_child=compiler_lock.release
    )
