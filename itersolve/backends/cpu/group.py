"""A group on the CPU. A chunk of rows is run for each system in turn, while its part of the matrix is in the cache.

The stages and chunks are those of a single solve, and so are the bits.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from itersolve.backends.cpu import layout as at
from itersolve.backends.cpu.engine import CpuEngine
from itersolve.backends.cpu.memory import address_of
from itersolve.backends.cpu.native import load_runtime
from itersolve.backends.cpu.rounds import Job, RoundTable
from itersolve.backends.group import Group, members_of
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import PHASE_WORD, Plan, Stage
from itersolve.compiler.stage_writer import Copy
from itersolve.gpu.arrays import Vector
from itersolve.support.handles import Cancellation


class CpuGroup(Group):
    def __init__(self, plan: Plan, bindings: Bindings, width: int) -> None:
        self._plan, self._words = plan, np.zeros((width + 1) * plan.words, np.int64)
        self.members = members_of(plan, self._words)
        self._engines = [CpuEngine(plan, bindings, "persistent", member.words) for member in self.members]
        self._rounds = RoundTable([list(map(self._job, stages)) for stages in plan.sections.values()], self._words)

    def _job(self, stage: Stage) -> Job:
        jobs = [engine.jobs[stage] for engine in self._engines]
        heading = {
            at.GROUP_WORDS: address_of(self._words),
            at.STRIDE: self._plan.words,
            at.WIDTH: len(jobs),
            at.SECTIONS: len(self._plan.sections),
            at.STAGE: jobs[0].function.address,
        }
        table = np.array([*map(heading.get, range(at.TABLES)), *(address_of(job.arguments) for job in jobs)], np.int64)
        return replace(jobs[0], function=load_runtime("in_turn"), arguments=table, cost=len(jobs) * jobs[0].cost)

    def active(self) -> AbstractContextManager[None]:
        return nullcontext()

    def write_rows(self, copy: Copy, rows: Vector | None) -> None:
        for k, engine in enumerate(self._engines[: None if rows is None else rows.shape[0]]):
            engine.write_copy(copy, None if rows is None else rows[k])

    def read_rows(self, copy: Copy, first: int, rows: Vector) -> None:
        for k in range(rows.shape[0]):
            self._engines[first + k].read_copy(copy, rows[k])

    def run(self, section: str, cancellation: Cancellation) -> None:
        self._words[PHASE_WORD] = self._plan.phase(section)
        self._rounds.run_program(cancellation)

    def close(self) -> None:
        for engine in self._engines:
            engine.close()
