"""Lays out a plan's stages as the table of rounds that the compiled loop follows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cpu import layout as at
from itersolve.backends.cpu.chunks import chunks_of, cost_of
from itersolve.backends.cpu.native import NativeFunction, load_runtime
from itersolve.backends.cpu.thread_pool import thread_pool
from itersolve.compiler.plan import PHASE_WORD, Plan, Stage
from itersolve.support.handles import Cancellation

ROUND_BYTES = 100_000_000  # about 10 ms on one thread. A slice can end only between rounds
CALL_BYTES = 1_000  # what calling a stage costs, in the same coin


class CompiledStage(NamedTuple):
    function: NativeFunction
    arguments: NDArray[np.int64]
    threads: int


class RoundTable:
    def __init__(self, plan: Plan, scalars: NDArray[np.int64], stages: dict[Stage, CompiledStage]) -> None:
        self._scalars, self._stages, self._lead, self._pool = scalars, stages, load_runtime("lead").call, thread_pool()
        self._threads = max((stage.threads for stage in stages.values()), default=1)
        self._pool.grow_to(self._threads)
        rounds: list[list[int]] = []
        firsts: dict[Stage, int] = {}
        for stage in plan.stages:
            firsts[stage] = len(rounds)
            rounds += _rounds(stage, stages[stage]) if stage in stages else []
        self._rounds, self._time = np.array(rounds, np.int64), np.zeros(2, np.int64)
        address, stride = self._rounds.ctypes.data, 8 * at.ROUND_WORDS
        self._positions = {stage: address + first * stride for stage, first in firsts.items()}
        phases = [self._positions[section[0]] for section in plan.sections.values()]
        self._words = np.array([0] * at.PHASES + phases + [address + self._rounds.nbytes], np.int64)
        self._words[[at.SCALARS, at.LEADER_TIME]] = scalars.ctypes.data, self._time.ctypes.data
        self._words[at.POOL], self._address = self._pool.address, self._words.ctypes.data

    def run_program(self, cancellation: Cancellation) -> int:
        """From the start of the current section until it halts. Returns the number of slices."""
        self._words[at.POSITION] = self._words[at.ONE_STAGE] = slices = 0
        while self._scalars[PHASE_WORD]:
            self._run_slice(cancellation)
            slices += 1
        return slices

    def run_stage(self, stage: Stage, cancellation: Cancellation) -> None:
        self._words[at.POSITION], self._words[at.ONE_STAGE] = self._positions[stage], 1
        while self._words[at.POSITION]:
            self._run_slice(cancellation)

    def _run_slice(self, cancellation: Cancellation) -> None:
        cancellation.check()
        self._pool.grow_to(self._threads)  # a fork ends the workers
        self._lead(self._address)


def _rounds(stage: Stage, compiled: CompiledStage) -> Iterator[list[int]]:
    chunks, cost = chunks_of(stage).number, cost_of(stage) + CALL_BYTES
    count = max(1, min(-(-cost // ROUND_BYTES), chunks // compiled.threads))
    for first, end in pairwise(chunks * k // count for k in range(count + 1)):
        words = {
            at.FUNCTION: compiled.function.address,
            at.ARGUMENTS: compiled.arguments.ctypes.data,
            at.FIRST_CHUNK: first,
            at.END_CHUNK: end,
            at.THREADS: compiled.threads,
            at.COST: cost // count,
            at.ENDS_STAGE: int(end == chunks),
        }
        yield [words[k] for k in range(at.ROUND_WORDS)]
