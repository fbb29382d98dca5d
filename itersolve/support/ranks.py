"""The processes of one MPI communicator, and how they fail together.

Every collective begins with `agree`, a sum of one flag. A rank that fails leaves what it was doing, and joins that sum
with its flag set. So it meets the others wherever they are next, and they all raise. Between an `agree` and the
collective after it, nothing may fail: memory is taken first, and Ctrl-C is put off.
"""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from itersolve.support import processors, terminal
from itersolve.support.dtypes import HostArray
from itersolve.support.interrupts import PutOff, interrupts_put_off

T = TypeVar("T")

_SPIN_SECONDS, _LONGEST_SLEEP = 5e-3, 2e-3
_KNOWN_EVERYWHERE = ("builtins", "concurrent", "itersolve")  # packages whose exceptions keep their types


class Message(NamedTuple):
    """A range of a buffer, and the rank that it goes to or comes from."""

    rank: int
    first: int
    end: int


class Routes(NamedTuple):
    """Of one exchange. Both are in the order of the ranks, and have no empty message."""

    sent: tuple[Message, ...]
    received: tuple[Message, ...]

    @classmethod
    def of_counts(cls, sent: HostArray, received: HostArray) -> Routes:
        def messages(counts: HostArray) -> tuple[Message, ...]:
            ends = np.cumsum(counts)
            return tuple(Message(int(k), int(ends[k] - counts[k]), int(ends[k])) for k in np.flatnonzero(counts))

        return cls(messages(sent), messages(received))

    def through(self, sent: Callable[[int], Any], received: Callable[[int], Any]) -> Routes:
        """For other buffers, into which these functions map a position."""
        sides = []
        for messages, place in zip(self, (sent, received), strict=True):
            mapped = (Message(rank, int(place(first)), int(place(end))) for rank, first, end in messages)
            sides.append(tuple(message for message in mapped if message.end > message.first))
        return Routes(*sides)

    def widened(self, width: int) -> Routes:
        """With so many numbers for each."""
        return self.through(lambda k: k * width, lambda k: k * width)

    @property
    def sizes(self) -> tuple[int, int]:
        """Of the two buffers."""
        sent, received = (messages[-1].end if messages else 0 for messages in self)
        return sent, received


@cache
def mpi() -> Any:
    """Importing it starts MPI, which a process that only compiles must not do."""
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise ImportError(f'itersolve.mpi needs mpi4py and an MPI: pip install "itersolve[mpi]" ({error})') from error
    return MPI


def ranks_of(comm: Any) -> Ranks:
    """The same object for the life of the communicator. None is the world. The first call is collective."""
    comm = mpi().COMM_WORLD if comm is None else comm
    if not isinstance(comm, mpi().Intracomm) or not comm:
        raise TypeError(f"comm must be an mpi4py communicator that this process is in, not {comm!r}")
    if (ranks := comm.Get_attr(_key())) is None:
        comm.Set_attr(_key(), ranks := Ranks(comm))
    return ranks  # type: ignore[no-any-return]


@cache
def _key() -> int:
    """Our copy of a communicator is freed with it, since MPI has room for only a few thousand."""
    return int(mpi().Comm.Create_keyval(delete_fn=lambda comm, key, ranks: ranks._comm.Free()))


class Ranks:
    def __init__(self, given: Any) -> None:
        self._comm = given.Dup()  # so that no message of the caller's is taken for ours
        self.rank, self.size = int(given.rank), int(given.size)
        machine = self._comm.Split_type(mpi().COMM_TYPE_SHARED)
        self.place_on_machine, self.ranks_on_machine = int(machine.rank), int(machine.size)
        own_cpus = processors.allowed_cpus()
        users = Counter(cpu for cpus in machine.allgather(own_cpus) for cpu in cpus)
        machine.Free()
        self._is_crowded = not processors.share_cpus(sum(1 / users[cpu] for cpu in own_cpus), self.ranks_on_machine)
        self._put_off: PutOff | None = None
        self._flags = np.zeros((2, 1))

    @contextmanager
    def together(self) -> Iterator[None]:
        """What fails in it on one rank raises on all. Wrap in it, too, anything whose failure may be caught."""
        with ExitStack() as outermost:
            if self._put_off is None:
                self._put_off = outermost.enter_context(interrupts_put_off())
                outermost.callback(setattr, self, "_put_off", None)
                outermost.enter_context(terminal.silent_if(self.rank != 0))
            try:
                yield
                self.agree()
            except BaseException as error:
                if hasattr(error, "_is_on_all_ranks"):
                    raise
                self._count(failed=True)
                if (common := self._common_error(error)) is error:
                    raise
                raise common from error

    @property
    def is_interrupted(self) -> bool:
        return self._put_off is not None and self._put_off.is_pending

    def agree(self) -> None:
        """Raises if any rank has failed."""
        if self._put_off is not None:
            self._put_off.deliver()
        if self._count(failed=False):
            raise self._common_error(None)

    def gathered(self, own: T) -> list[T]:
        """Every rank's, for small things."""
        self.agree()
        return list(self._comm.allgather(own))

    def same_on_all(self, **options: object) -> None:
        """Ranks that differ in these would part ways, and wait for each other for ever."""
        first, *others = self.gathered(options)
        for rank, theirs in enumerate(others, 1):
            for name in (name for name in first | theirs if first.get(name) != theirs.get(name)):
                raise on_all_ranks(
                    ValueError(
                        f"all ranks must make the same call, but {name.replace('_', ' ')} is {first.get(name)} on "
                        f"rank 0 and {theirs.get(name)} on rank {rank}"
                    )
                )

    def routes(self, counts: HostArray) -> Routes:
        """On which this rank sends so many to each."""
        sent, received = np.asarray(counts, np.int64), np.empty(self.size, np.int64)
        self.agree()
        self.wait([self._comm.Ialltoall(sent, received)])
        return Routes.of_counts(sent, received)

    def trade(self, sent: HostArray, routes: Routes) -> HostArray:
        """Returns what comes in. It has the same type."""
        sent, received = np.ascontiguousarray(sent), np.empty(routes.sizes[1], sent.dtype)
        self.agree()
        self.wait(self.start_trade(sent, received, routes))
        return received

    # A loop's own collectives, which come with no `agree`. Nothing fails between the stages of a loop.

    def start_trade(self, sent: HostArray, received: HostArray, routes: Routes) -> list[Any]:
        requests = [self._comm.Irecv(received[first:end], rank) for rank, first, end in routes.received]
        return requests + [self._comm.Isend(sent[first:end], rank) for rank, first, end in routes.sent]

    def add_up(self, own: HostArray, totals: HostArray) -> None:
        self.wait([self._comm.Iallreduce(own, totals)])

    def wait(self, requests: Sequence[Any]) -> None:
        """MPI's own wait spins, which starves a rank that is still working on the same CPU."""
        are_done, started = mpi().Request.Testall, time.perf_counter()
        while not are_done(requests):
            if (waited := time.perf_counter() - started) > _SPIN_SECONDS:
                time.sleep(min(waited / 50, _LONGEST_SLEEP))
            elif self._is_crowded:
                os.sched_yield()

    def _count(self, failed: bool) -> int:
        own, total = self._flags
        own[0] = failed
        self.add_up(own, total)
        return int(total[0])

    def _common_error(self, own: BaseException | None) -> BaseException:
        """That of the lowest rank that has one. It is left as it is if all have the same."""
        reports = self._comm.allgather(None if own is None else (_portable_type(own), str(own)))
        if own is not None and len(set(reports)) == 1:
            return on_all_ranks(own)
        failed = [rank for rank, report in enumerate(reports) if report is not None]
        kind, text = reports[failed[0]]
        others = f" (and on {len(failed) - 1} more)" * (len(failed) > 1)
        return on_all_ranks(kind(f"on rank {failed[0]}{others}: {text or kind.__name__}"))


def on_all_ranks(error: BaseException) -> BaseException:
    """Marks one that every rank is raising already."""
    vars(error)["_is_on_all_ranks"] = True
    return error


def _portable_type(error: BaseException) -> type[BaseException]:
    """The nearest of its classes that every rank has, and that can be made from a message."""
    for kind in type(error).__mro__:
        if issubclass(kind, BaseException) and kind.__module__.partition(".")[0] in _KNOWN_EVERYWHERE:
            with suppress(TypeError):
                return type(kind(""))
    return BaseException
