"""Runs a plan on the CPU."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cpu.chunks import chunks_of, threads_of
from itersolve.backends.cpu.memory import staggered_zeros
from itersolve.backends.cpu.native import load_function
from itersolve.backends.cpu.rounds import CompiledStage, RoundTable
from itersolve.backends.cpu.writer import CpuWriter
from itersolve.backends.engine import Engine, Inputs, compiling
from itersolve.compiler.plan import PHASE_WORD, Plan
from itersolve.compiler.stage_writer import Copy, StageWriter
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.transfer import as_host, from_host
from itersolve.support.handles import Cancellation
from itersolve.support.profiles import Stopwatch

CPU_MODES = ("plain", "persistent")


class CpuEngine(Engine):
    device = "cpu"

    def __init__(self, plan: Plan, mode: str) -> None:
        super().__init__(plan)
        self.mode, self.words = mode, np.zeros(plan.words, np.int64)
        writers = [CpuWriter(plan, stage) for stage in plan.stages if not stage.is_opaque]
        self.writers = list(writers)
        if self.referenced:
            raise ValueError(f"the Operator's {self.referenced[0].name} is on the GPU, so the solve must be too")
        self._arrays: dict[Any, NDArray[Any]] = {"scalars": self.words}
        self._arrays |= {name: np.zeros(size) for name, size in plan.program.logs.items()}
        copies = [Copy(buffer, k) for buffer in plan.buffers for k in range(buffer.copies)]
        self._arrays |= {c: staggered_zeros(c.buffer.length, c.buffer.dtype, k) for k, c in enumerate(copies)}
        self._arrays |= {id(array): np.require(array, requirements=("C", "A")) for array in self.operands()}
        self._arrays |= {space: staggered_zeros(space.size, space.dtype) for space in self.workspaces()}
        partial_sums = max((writer.chunks.number * writer.partial_sums for writer in writers), default=0)
        self._arrays["partials"] = np.zeros(partial_sums)
        self._threads = threads_of([writer.stage for writer in self.writers])
        self._rounds = RoundTable(plan, self.words, {writer.stage: self._compile(writer) for writer in self.writers})

    def _compile(self, writer: StageWriter) -> CompiledStage:
        with compiling(writer):
            function = load_function(writer.stage.section, writer.source(), writer.callee)
        return CompiledStage(function, self._table(writer), self._threads[writer.stage])

    def _table(self, writer: StageWriter) -> NDArray[np.int64]:
        def value(source: Any) -> int:
            if isinstance(source, int):
                return source
            return self._arrays[id(source) if isinstance(source, np.ndarray) else source].ctypes.data

        return np.array([value(parameter.source) for parameter in writer.parameters], np.int64)

    def start(self, section: str, stopwatch: Stopwatch | None = None, inputs: Inputs | None = None) -> None:
        for name, vector in (inputs or {}).items():
            self.write(name, vector)
        self.words[PHASE_WORD], self._stopwatch = self.plan.phase(section), stopwatch

    def complete(self, cancellation: Cancellation) -> int:
        if self.mode == "persistent" and self._stopwatch is None:
            return self._rounds.run_program(cancellation)
        launches, stopwatch, sections = 0, self._stopwatch, list(self.plan.sections.values())
        while phase := int(self.words[PHASE_WORD]):
            for stage in sections[phase - 1]:
                if self.words[PHASE_WORD] == phase:
                    started = time.perf_counter()
                    if stage in self._threads:
                        self._rounds.run_stage(stage, cancellation)
                    else:
                        cancellation.check()
                        self._run_opaque(stage)
                    launches += 1
                    if stopwatch is not None:
                        stopwatch.add(stage, stage.name, time.perf_counter() - started)
        return launches

    def _write(self, copy: Copy, vector: Vector | None) -> None:
        host = None if vector is None else as_host(vector)
        self._arrays[copy][:] = 0 if host is None else host.reshape(-1)

    def _read(self, copy: Copy, vector: Vector) -> None:
        array = self._arrays[copy]
        if isinstance(vector, DeviceArray):
            from_host(vector, array.reshape(vector.shape))
        else:
            vector[...] = array.reshape(vector.shape)

    def read_log(self, name: str, count: int) -> NDArray[np.float64]:
        return self._arrays[name][:count].copy()

    def describe_launch(self, writer: StageWriter) -> str:
        threads, chunks = self._threads[writer.stage], chunks_of(writer.stage)
        who = "one thread" if threads == 1 else f"{threads} threads"
        return who if chunks.number <= 1 else f"{who}, {chunks.number} chunks of {chunks.rows:,} rows"

    def close(self) -> None:
        self._arrays.clear()
