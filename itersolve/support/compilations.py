"""Gets compiled code through the cache: one piece when it is needed, or a batch side by side beforehand."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

from itersolve.support import cache
from itersolve.support.interpreter import run_compiler
from itersolve.support.interrupts import compiler_lock, uninterrupted
from itersolve.support.terminal import announce_compilation
from itersolve.support.worker_pool import job_limit, pool


class Compilation(ABC):
    """Source and all else that decides its code. It can be hashed and pickled."""

    @abstractmethod
    def key(self) -> str:
        """The code's name in the cache."""

    @abstractmethod
    def size(self) -> int:
        """A larger one is expected to take longer."""

    @abstractmethod
    def compile(self) -> bytes: ...

    def compile_in_worker(self) -> bytes:
        return self.compile()

    @abstractmethod
    def warm_up(self) -> "Compilation":
        """The least that gets the same compiler started."""


_seen: set[Compilation] = set()  # there is nothing left to gain by preparing these


def code_of(compilation: Compilation) -> bytes:
    code = cache.compiled(compilation.key(), compilation.compile)
    _seen.add(compilation)
    return code


@functools.cache
def get_ready_if_cache_is_empty() -> None:
    """Workers are then sure to be needed, and can start while this process starts CUDA."""
    if cache.is_empty():
        pool.start_workers(job_limit())


def prepare(compilations: Iterable[Compilation]) -> None:
    """Puts the code where `code_of` will find it. What fails, or has nothing to run beside, is left for that call."""
    new = [compilation for compilation in dict.fromkeys(compilations) if compilation not in _seen]
    if len(new) > 1 and job_limit() > 1:
        missing = _not_cached(_Task(compilation, compilation.key()) for compilation in new)
        # Workers would import the library as it is now, and their code might not fit this process.
        if len(missing) > 1 and not cache.sources_have_changed():
            with compiler_lock:
                _compile_side_by_side(_not_cached(missing))  # another thread may have compiled some meanwhile
    _seen.update(new)


@dataclass(frozen=True)
class _Task:
    compilation: Compilation
    key: str

    def run_here(self) -> bytes | None:
        with uninterrupted(unless_repeated=True):
            try:
                return run_compiler(self.compilation.compile)
            except Exception:  # `code_of` raises it again, to a caller that can explain it
                return None

    def run_in_worker(self) -> bytes | None:
        """Another key means that the worker has other packages or settings, and would make other code."""
        return run_compiler(self.compilation.compile_in_worker) if self.compilation.key() == self.key else None


def _not_cached(tasks: Iterable[_Task]) -> list[_Task]:
    return [task for task in tasks if cache.load(task.key) is None]


def _compile_side_by_side(tasks: list[_Task]) -> None:
    if not tasks:
        return
    tasks = sorted(tasks, key=lambda task: task.compilation.size(), reverse=True)  # so that all end at about one time
    warm_up = tasks[0].compilation.warm_up()

    def keep(number: int, code: bytes | None) -> None:
        if code is not None:
            cache.keep(tasks[number].key, code)
            cache.totals.compilations += 1

    announce_compilation()
    with cache.timed():
        pool.run(tasks, keep, _Task(warm_up, warm_up.key()))
