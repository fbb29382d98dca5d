"""A distributed plan's memory and launches.

A collective cannot obey the guard, so every rank runs the surplus ones too. They touch only buffers of their own.
"""

from collections.abc import Callable
from functools import partial

from itersolve.backends.cuda.across_ranks import writer as parts
from itersolve.backends.cuda.across_ranks.writer import WriterAcrossRanks, pack_source
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.cuda.shape import Shape
from itersolve.backends.cuda.staged import StagedEngine
from itersolve.backends.cuda.writer import CudaWriter
from itersolve.backends.engine import Inputs
from itersolve.backends.exchanges import agree_on_collectives, interior_of, ranks_in
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import PHASE_WORD, Exchange, Plan, Stage
from itersolve.compiler.stage_writer import Source, copies_at
from itersolve.compiler.state import LaunchOrder
from itersolve.gpu.elementwise import elementwise_shape
from itersolve.gpu.graphs import Step
from itersolve.gpu.kernels import load_kernel
from itersolve.gpu.launch import Calls, Launch
from itersolve.gpu.memory import GpuArray
from itersolve.gpu.nccl import nccl_for
from itersolve.gpu.stream import Stream
from itersolve.modes.calls import PlainCalls
from itersolve.modes.choice import build_mode
from itersolve.modes.mode import Mode
from itersolve.modes.schedule import Schedule
from itersolve.support.handles import Cancellation
from itersolve.support.profiles import Stopwatch
from itersolve.support.ranks import Ranks

MODES = ("plain", "captured")  # NCCL's calls can be captured, but neither a WHILE node nor the device can launch them
_KERNELS_OF_A_COLLECTIVE = 4  # what one counts as when a trip is sized, since a surplus one costs as much as any
Call = Callable[[Stream], None]


class CudaEngineAcrossRanks(StagedEngine):
    def __init__(
        self, plan: Plan, bindings: Bindings, order: LaunchOrder, queue: GpuQueue, mode: str, unroll: int | None
    ) -> None:
        self._ranks = ranks_in(plan, bindings)
        agree_on_collectives(plan, bindings)
        self._nccl, self._collectives = nccl_for(self._ranks, queue.gpu), list[Call]()
        super().__init__(plan, bindings, order, queue, "captured" if mode == "auto" else mode, unroll)
        self._ranks.agree()

    def rebind(self, bindings: Bindings) -> bool:
        """Whether that works may differ between ranks, and making an engine is collective."""
        return False

    def _writer(self, plan: Plan, stage: Stage, shape: Shape) -> CudaWriter:
        return (WriterAcrossRanks if stage.exchanges or stage.is_reduced else CudaWriter)(plan, stage, shape)

    def _load_kernels(self) -> dict[Source, int]:
        sizes = super()._load_kernels()
        self._beside = self._held.enter_context(Stream(self._gpu))  # for the exchanges
        self._writers = {writer.stage: writer for writer in self._kernels}
        for exchange in self.plan.exchanges:
            sizes[_outgoing(exchange)] = self.bindings[exchange.halo].sent.size * exchange.dtype.itemsize
        for stage in (stage for stage in self.plan.stages if stage.is_reduced):
            sizes |= dict.fromkeys(_sums_of(stage).values(), 8 * self._sums_in(stage))
        return sizes

    def _sums_in(self, stage: Stage) -> int:
        return parts.RANGES * self._writers[stage].partial_sums(self.bindings)

    def _launch(self, writer: CudaWriter) -> Launch:
        """For `explain`: it stands for all the stage's parts."""
        return self._part(writer.stage, parts.INTERIOR, 0, self.bindings.length(writer.stage.space))

    def _part(self, stage: Stage, part: int, first: int, end: int) -> Launch:
        writer = self._writers[stage]
        self._words |= {parts.PART: part, parts.FIRST_ROW: first, parts.LAST_ROW: end}
        if stage.is_reduced:
            self._words |= {name: self._addresses[memory] for name, memory in _sums_of(stage).items()}
        if part == parts.EPILOGUE:
            return self._launch_with(writer, 1, 1)
        needed = -(-(end - first) * self._lanes[stage] // writer.shape.block)
        return self._launch_with(writer, max(1, min(needed, self._grids[writer])), writer.shape.block)

    def _launches_of(self, stage: Stage) -> list[Step]:
        if not (stage.exchanges or stage.is_reduced):
            return [Calls(stage.name, [self._launches[stage].enqueue], kernels=1)]
        (low, high), rows = interior_of(stage, self.bindings), self.bindings.length(stage.space)
        ranges = {parts.INTERIOR: (low, high), parts.BEFORE: (0, low), parts.AFTER: (high, rows)}
        interior, *boundary = (
            [self._part(stage, part, first, end).enqueue] if end > first else []
            for part, (first, end) in ranges.items()
        )
        calls: list[Call] = [*interior]
        if stage.exchanges:
            packs = [self._pack(stage, exchange).enqueue for exchange in stage.exchanges]
            calls = [*packs, self._start_trade(stage), *interior, lambda stream: stream.follow(self._beside.handle)]
        calls += [call for launches in boundary for call in launches]
        if stage.is_reduced:
            own, totals = (self._addresses[memory] for memory in _sums_of(stage).values())
            calls.append(partial(self._nccl.add_up, own=own, totals=totals, count=self._sums_in(stage)))
            self._collectives.append(calls[-1])
        if stage.has_epilogue:
            calls.append(self._part(stage, parts.EPILOGUE, 0, 0).enqueue)
        collectives = bool(stage.exchanges) + stage.is_reduced
        return [Calls(stage.name, calls, kernels=1 + _KERNELS_OF_A_COLLECTIVE * collectives)]

    def _pack(self, stage: Stage, exchange: Exchange) -> Launch:
        places, place = self.bindings[exchange.halo].sent, exchange.place
        assert isinstance(places, GpuArray)
        *sources, flip = (exchange.constant, exchange.constant, PHASE_WORD) if place is None else copies_at(place)
        memory = (self._addresses[source] for source in (*sources, _outgoing(exchange)))
        arguments = stage.phase, flip, places.size, self._addresses["scalars"], places.address, *memory
        kernel = load_kernel(self._gpu, pack_source(exchange.dtype))
        return Launch(f"{stage.name}, packing", kernel, *elementwise_shape(self._gpu, places.size), arguments)

    def _start_trade(self, stage: Stage) -> Call:
        """On the stream beside the loop's, so that the interior rows run meanwhile."""
        exchanges = []
        for exchange in stage.exchanges:
            routes = self.bindings[exchange.halo].routes.widened(exchange.dtype.itemsize)
            exchanges.append((self._addresses[_outgoing(exchange)], self._addresses[exchange], routes))
        self._collectives.append(trade := partial(self._nccl.trade, exchanges=exchanges))

        def start(stream: Stream) -> None:
            self._beside.follow(stream.handle)
            trade(self._beside)

        return start

    def _mode_for(self, schedule: Schedule, seconds_each: float) -> Mode:
        """All ranks must launch the same trips."""
        seconds_each = max(self._ranks.gathered(seconds_each))
        self._connect()
        mode, unroll = self._asked_for
        if mode == "plain":
            return PlainCalls(schedule, self.stream)
        return build_mode(mode, schedule, self.stream, unroll, seconds_each)

    def _connect(self) -> None:
        """NCCL connects two ranks at their first exchange, which must not be in a capture.

        Each collective is waited for, or NCCL 2.28 may hang. The likely cause: while it remembers a closed solver's
        graph, it hands a call that has just connected to a callback. Once it forgets, the next call can overtake that.
        """
        for collective in self._collectives:
            collective(self.stream)
            self.stream.wait("connecting the ranks")

    def _profiling(self, stopwatch: Stopwatch) -> Mode:
        return PlainCalls(self._mode.schedule, self.stream, stopwatch)

    def start(self, section: str, stopwatch: Stopwatch | None = None, inputs: Inputs | None = None) -> None:
        """Writing an input may fail for lack of memory, and a rank that has launched must not be left alone."""
        for name, vector in (inputs or {}).items():
            self.write(name, vector)
        self._ranks.agree()
        super().start(section, stopwatch)

    def complete(self, cancellation: Cancellation) -> int:
        return super().complete(_AgreedCancellation(cancellation, self._ranks))


class _AgreedCancellation(Cancellation):
    """A mode checks it between two trips, when all ranks have launched the same."""

    def __init__(self, own: Cancellation, ranks: Ranks) -> None:
        super().__init__()
        self._own, self._ranks = own, ranks

    def check(self) -> None:
        self._own.check()
        self._ranks.agree()


def _outgoing(exchange: Exchange) -> str:
    return f"sent for product {exchange.product.order} of {exchange.section}"


def _sums_of(stage: Stage) -> dict[str, Source]:
    """The memory for each of the kernel's two parameters."""
    return {name: f"{name} of {stage.name}" for name in (parts.OWN_SUMS, parts.ALL_SUMS)}
