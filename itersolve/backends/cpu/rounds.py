"""Lays out jobs as the table of rounds that the compiled loop follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cpu import layout as at
from itersolve.backends.cpu.memory import address_of
from itersolve.backends.cpu.native import NativeFunction, load_runtime
from itersolve.backends.cpu.thread_pool import thread_pool
from itersolve.compiler.plan import PHASE_WORD
from itersolve.support.handles import Cancellation

ROUND_BYTES = 100_000_000  # about 10 ms on one thread. A slice can end only between rounds
CALL_BYTES = 1_000  # what calling a stage costs, in the same coin


@dataclass(eq=False)
class Job:
    """A stage, or a set-up kernel."""

    function: NativeFunction
    arguments: NDArray[np.int64]
    chunks: int
    cost: int  # in bytes
    threads: int
    first_chunk: int = 0
    has_epilogue: bool = True


class RoundTable:
    def __init__(self, phases: list[list[Job]], scalars: NDArray[np.int64]) -> None:
        self._phases, self._scalars, self._lead, self._pool = phases, scalars, load_runtime("lead").call, thread_pool()
        self._threads = max((job.threads for jobs in phases for job in jobs), default=1)
        self._pool.grow_to(self._threads)
        rounds: list[list[int]] = []
        firsts: dict[Job, int] = {}
        phase_starts = []
        for jobs in phases:
            phase_starts.append(len(rounds))
            for job in jobs:
                firsts[job] = len(rounds)
                rounds += _rounds(job)
        self._rounds, self._time = np.array(rounds, np.int64), np.zeros(2, np.int64)
        address, stride = address_of(self._rounds), 8 * at.ROUND_WORDS
        self._positions = {job: address + first * stride for job, first in firsts.items()}
        starts = [address + first * stride for first in (*phase_starts, len(rounds))]
        self._words = np.array([0] * at.PHASES + starts, np.int64)
        self._words[at.SCALARS], self._words[at.LEADER_TIME] = address_of(scalars), address_of(self._time)
        self._words[at.POOL], self._address = self._pool.address, address_of(self._words)

    def run_program(self, cancellation: Cancellation) -> int:
        """From the start of the current section until it halts. Returns the number of slices."""
        self._words[at.POSITION] = self._words[at.ONE_STAGE] = slices = 0
        while self._scalars[PHASE_WORD]:
            self._run_slice(cancellation)
            slices += 1
        return slices

    def run_job(self, job: Job, cancellation: Cancellation) -> None:
        self._words[at.POSITION], self._words[at.ONE_STAGE] = self._positions[job], 1
        while self._words[at.POSITION]:
            self._run_slice(cancellation)

    def _run_slice(self, cancellation: Cancellation) -> None:
        cancellation.check()
        self._pool.grow_to(self._threads)  # a fork ends the workers
        self._lead(self._address)


def _rounds(job: Job) -> Iterator[list[int]]:
    chunks, cost = job.chunks, job.cost + CALL_BYTES
    count = max(1, min(-(-cost // ROUND_BYTES), chunks // job.threads))
    for first, end in pairwise(chunks * k // count for k in range(count + 1)):
        words = {
            at.FUNCTION: job.function.address,
            at.ARGUMENTS: address_of(job.arguments),
            at.FIRST_CHUNK: job.first_chunk + first,
            at.END_CHUNK: job.first_chunk + end,
            at.THREADS: job.threads,
            at.COST: cost // count,
            at.ENDS_STAGE: int(end == chunks),
            at.HAS_EPILOGUE: int(job.has_epilogue),
        }
        yield [words[k] for k in range(at.ROUND_WORDS)]
