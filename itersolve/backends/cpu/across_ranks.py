"""Runs a distributed plan on the CPU. Python goes through the stages, and calls MPI between them."""

import time
from dataclasses import dataclass, replace

import numpy as np

from itersolve.backends.cpu.engine import CpuEngine
from itersolve.backends.cpu.memory import address_of
from itersolve.backends.cpu.rounds import Job, RoundTable
from itersolve.backends.engine import Inputs
from itersolve.backends.exchanges import agree_on_collectives, interior_of, ranks_in
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import PHASE_WORD, Exchange, Plan
from itersolve.compiler.stage_writer import StageWriter
from itersolve.gpu.memory import on_host
from itersolve.support.dtypes import HostArray
from itersolve.support.handles import Cancellation
from itersolve.support.profiles import Stopwatch

_NEVER_CANCELLED = Cancellation()


@dataclass(eq=False)
class _Parts:
    """Of one stage."""

    interior: list[Job]  # they run while the ghosts are on their way
    boundary: list[Job]
    epilogue: Job
    chunk_sums: HostArray
    sums: HostArray  # this rank's, and then those of all. After each comes whether a rank wants to stop


class CpuEngineAcrossRanks(CpuEngine):
    def __init__(self, plan: Plan, bindings: Bindings) -> None:
        self._ranks = ranks_in(plan, bindings)
        super().__init__(plan, bindings, "plain")
        self._parts = {writer.stage: self._parts_of(writer) for writer in self.emitted.writers}
        jobs = [job for parts in self._parts.values() for job in (*parts.interior, *parts.boundary, parts.epilogue)]
        self._rounds = RoundTable([jobs], np.ones(1, np.int64))
        self._outgoing: dict[Exchange, tuple[HostArray, HostArray]] = {}  # the places of its entries, and room for them
        for exchange in plan.exchanges:
            places = on_host(bindings[exchange.halo].sent).astype(np.intp)
            self._outgoing[exchange] = places, np.empty(len(places), exchange.dtype)
        agree_on_collectives(plan, bindings)

    def rebind(self, bindings: Bindings) -> bool:
        """Whether that works may differ between ranks, and making an engine is collective."""
        return False

    def _parts_of(self, writer: StageWriter) -> _Parts:
        stage, job, rows = writer.stage, self.jobs[writer.stage], self._chunks[writer.stage].rows
        low, high = interior_of(stage, self.bindings)
        first = min(-(-low // rows), job.chunks)
        end = job.chunks if high == self.bindings.length(stage.space) else max(first, high // rows)

        def chunks(first: int, end: int) -> list[Job]:
            cost, threads = job.cost * (end - first) // max(job.chunks, 1), min(job.threads, end - first)
            part = replace(job, first_chunk=first, chunks=end - first, cost=cost, threads=threads, has_epilogue=False)
            return [part] if end > first else []

        count = writer.partial_sums(self.bindings) if stage.is_reduced else 0
        sums, table = np.zeros((2, count + 1)), job.arguments.copy()
        if stage.is_reduced:  # to its epilogue, the sums of all ranks are those of a single chunk
            for k, parameter in enumerate(writer.parameters):
                if parameter.source in ("partials", "chunks"):
                    table[k] = address_of(sums[1]) if parameter.is_pointer else 1
        chunk_sums = self._arrays["partials"][: job.chunks * count].reshape(job.chunks, count)
        boundary = chunks(0, first) + chunks(end, job.chunks)
        return _Parts(chunks(first, end), boundary, Job(job.function, table, 0, 0, 1), chunk_sums, sums)

    def start(self, section: str, stopwatch: Stopwatch | None = None, inputs: Inputs | None = None) -> None:
        super().start(section, stopwatch, inputs)
        self._ranks.agree()

    def complete(self, cancellation: Cancellation) -> int:
        launches, sections, ranks, run = 0, list(self.plan.sections.values()), self._ranks, self._rounds.run_job
        while phase := int(self.words[PHASE_WORD]):
            must_agree = True  # unless a reduction shows that no rank wants to stop
            for stage in sections[phase - 1]:
                if self.words[PHASE_WORD] != phase:
                    break
                parts, started = self._parts[stage], time.perf_counter()
                requests = [request for exchange in stage.exchanges for request in self._start_exchange(exchange)]
                for job in parts.interior:
                    run(job, _NEVER_CANCELLED)
                ranks.wait(requests)
                for job in parts.boundary:
                    run(job, _NEVER_CANCELLED)
                if stage.is_reduced:
                    must_agree = self._reduce(parts, cancellation.requested or ranks.is_interrupted)
                run(parts.epilogue, _NEVER_CANCELLED)
                launches += 1
                if self._stopwatch is not None:
                    self._stopwatch.add(stage, stage.name, time.perf_counter() - started)
            if must_agree:
                cancellation.check()
                ranks.agree()
        return launches

    def _start_exchange(self, exchange: Exchange) -> list[object]:
        places, outgoing = self._outgoing[exchange]
        source = exchange.constant if exchange.place is None else self.copy_at(exchange.place)
        self._arrays[source].take(places, out=outgoing, mode="clip")  # the default mode would copy twice
        return self._ranks.start_trade(outgoing, self._arrays[exchange], self.bindings[exchange.halo].routes)

    def _reduce(self, parts: _Parts, wants_to_stop: bool) -> bool:
        """Returns whether any rank wants to."""
        own, totals = parts.sums
        with np.errstate(all="ignore"):
            parts.chunk_sums.sum(axis=0, out=own[:-1])
        own[-1] = wants_to_stop
        self._ranks.add_up(own, totals)
        return bool(totals[-1])
