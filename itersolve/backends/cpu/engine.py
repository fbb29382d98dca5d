"""Runs a plan on the CPU."""

import time
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cpu import native
from itersolve.backends.cpu.chunks import chunks_of, threads_of
from itersolve.backends.cpu.memory import address_of, compact, staggered_zeros
from itersolve.backends.cpu.native import NativeFunction, load_function
from itersolve.backends.cpu.queue import HOST
from itersolve.backends.cpu.rounds import Job, RoundTable
from itersolve.backends.cpu.writer import CpuWriter
from itersolve.backends.engine import Emitted, Engine, Inputs, compiling, size_of
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import PHASE_WORD, Plan
from itersolve.compiler.stage_writer import Copy, Source, StageWriter
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.memory import on_host
from itersolve.gpu.transfer import as_host, from_host
from itersolve.support.dtypes import HostArray
from itersolve.support.handles import Cancellation
from itersolve.support.profiles import Stopwatch

CPU_MODES = ("plain", "persistent")


class Functions(Emitted):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, [CpuWriter(plan, stage) for stage in plan.stages if not stage.is_opaque])
        self._sources = {writer: (writer.stage.function_name, writer.source()) for writer in self.writers}

    @cached_property
    def _own(self) -> dict[StageWriter, NativeFunction]:
        """Those that call no user's function."""
        sources = {writer: source for writer, source in self._sources.items() if writer.callee is None}
        native.prepare_functions([*sources.values(), *native.runtime_functions("lead")])
        return {writer: load_function(*source) for writer, source in sources.items()}

    def load(self, writer: StageWriter, bindings: Bindings) -> NativeFunction:
        if (callee := bindings.function(writer.callee)) is None:
            return self._own[writer]
        with compiling(callee):
            return load_function(*self._sources[writer], callee)


class CpuEngine(Engine):
    device = "cpu"
    emitted: Functions

    def __init__(self, plan: Plan, bindings: Bindings, mode: str, words: NDArray[np.int64] | None = None) -> None:
        """In a group, it is given the words for its scalars."""
        super().__init__(plan, bindings, plan.derived("cpu", lambda: Functions(plan)), HOST)
        self.mode, self.words = mode, self.words if words is None else words
        self._arrays: dict[Source, HostArray] = {"scalars": self.words}
        self._arrays.update((name, np.zeros(size)) for name, size in plan.logs.items())
        for number, copy in enumerate(self.emitted.copies):
            self._arrays[copy] = staggered_zeros(bindings.length(copy.buffer.space), copy.buffer.dtype, number)
        for workspace in self.emitted.workspaces:
            self._arrays[workspace] = staggered_zeros(bindings[workspace].size, workspace.dtype)
        for exchange in plan.exchanges:
            self._arrays[exchange] = np.zeros(bindings[exchange.halo].routes.sizes[1], exchange.dtype)
        self._bind(bindings)

    def rebind(self, bindings: Bindings) -> bool:
        """The vectors stay, which saves the system from clearing their pages again."""
        old, emitted = self.bindings, self.emitted
        same_vectors = all(bindings.length(c.buffer.space) == old.length(c.buffer.space) for c in emitted.copies)
        if not same_vectors or any(bindings[workspace].size != old[workspace].size for workspace in emitted.workspaces):
            return False
        self._bind(bindings)
        self._note(bindings)
        return True

    def _bind(self, bindings: Bindings) -> None:
        writers, arrays = self.emitted.writers, dict(self._arrays)
        for given in self.emitted.arrays:
            if isinstance(array := bindings.array(given), DeviceArray):
                raise ValueError(f"the Operator's {array.name} is on the GPU, so the solve must be too")
            arrays[given] = compact(on_host(array))
        chunks = {writer.stage: chunks_of(writer.stage, bindings) for writer in writers}
        arrays["partials"] = np.zeros(
            max((chunks[w.stage].number * w.partial_sums(bindings) for w in writers), default=0)
        )
        words: dict[Source, int] = {source: address_of(array) for source, array in arrays.items()}
        words.update((size, size_of(size, bindings)) for size in self.emitted.sizes)
        threads, jobs = threads_of(chunks), {}
        for writer in writers:
            stage = writer.stage
            words["chunk_rows"], words["chunks"], cost = chunks[stage]
            table = np.array(
                [words.get(parameter.source, parameter.source) for parameter in writer.parameters], np.int64
            )
            jobs[stage] = Job(self.emitted.load(writer, bindings), table, chunks[stage].number, cost, threads[stage])
        phases = [[jobs[stage] for stage in stages if stage in jobs] for stages in self.plan.sections.values()]
        self._rounds, self._arrays, self.jobs, self._chunks = RoundTable(phases, self.words), arrays, jobs, chunks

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
                    if stage in self.jobs:
                        self._rounds.run_job(self.jobs[stage], cancellation)
                    else:
                        cancellation.check()
                        self._run_opaque(stage)
                    launches += 1
                    if stopwatch is not None:
                        stopwatch.add(stage, stage.name, time.perf_counter() - started)
        return launches

    def write_copy(self, copy: Copy, vector: Vector | None) -> None:
        host = None if vector is None else as_host(vector)
        self._arrays[copy][:] = 0 if host is None else host.reshape(-1)

    def read_copy(self, copy: Copy, vector: Vector) -> None:
        array = self._arrays[copy]
        if isinstance(vector, DeviceArray):
            from_host(vector, array.reshape(vector.shape))
        else:
            vector[...] = array.reshape(vector.shape)

    def read_log(self, name: str, count: int) -> NDArray[np.float64]:
        return self._arrays[name][:count].copy()

    def describe_launch(self, writer: StageWriter) -> str:
        threads, chunks = self.jobs[writer.stage].threads, self._chunks[writer.stage]
        who = "one thread" if threads == 1 else f"{threads} threads"
        return who if chunks.number <= 1 else f"{who}, {chunks.number} chunks of {chunks.rows:,} rows"

    def close(self) -> None:
        self._arrays.clear()
