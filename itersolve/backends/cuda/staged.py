"""Runs a plan as one kernel a stage, which any mode but `persistent` then drives."""

from dataclasses import replace
from functools import partial

from itersolve.backends.cuda.engine import CudaEngine, load
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.cuda.shape import Shape, lanes_of, shape_of
from itersolve.backends.cuda.writer import LANE_BITS, CudaWriter
from itersolve.backends.engine import Emitted, size_of
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Plan, Stage
from itersolve.compiler.stage_writer import Source, StageWriter
from itersolve.compiler.state import LaunchOrder
from itersolve.gpu import copier, kernels
from itersolve.gpu.device import Device
from itersolve.gpu.graphs import Step
from itersolve.gpu.kernels import Kernel
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import MappedWords
from itersolve.modes.choice import build_mode, resolve_mode
from itersolve.modes.interleaved import Interleaved
from itersolve.modes.mode import Mode
from itersolve.modes.nested import InnerLoop
from itersolve.modes.profiling import Profiling
from itersolve.modes.schedule import Schedule
from itersolve.support.profiles import Stopwatch

_BYTES_PER_SECOND = 2.5e12  # of a fast card: on a slower one, trips only take longer than they need to


class Staged(Emitted):
    def __init__(self, plan: Plan, writers: list[CudaWriter]) -> None:
        self.kernel_writers = writers
        self.sources = [writer.kernel_source() for writer in self.kernel_writers]
        self.loaded: dict[Device, dict[CudaWriter, Kernel]] = {}  # unless they call a user's function
        super().__init__(plan, self.kernel_writers)


def _lanes(plan: Plan, bindings: Bindings, device: Device, width: int) -> dict[Stage, int]:
    return {stage: lanes_of(stage, bindings, device, width) for stage in plan.stages if not stage.is_opaque}


class StagedEngine(CudaEngine):
    emitted: Staged

    def __init__(
        self, plan: Plan, bindings: Bindings, order: LaunchOrder, queue: GpuQueue, mode: str, unroll: int | None
    ) -> None:
        self._asked_for, self._lanes = (mode, unroll), _lanes(plan, bindings, queue.gpu, self.width)
        self._words: dict[Source, int] = {}  # what is passed for each parameter
        shapes = {stage: shape_of(stage, lanes, queue.gpu) for stage, lanes in self._lanes.items()}
        emitted = plan.derived(
            ("staged", self.width, *shapes.values()),
            lambda: Staged(plan, [self._writer(plan, stage, shape) for stage, shape in shapes.items()]),
        )
        super().__init__(plan, bindings, emitted, order, queue, resolve_mode(queue.gpu, mode))
        self.unrolls = () if mode == "plain" else self._mode.unrolls

    def _writer(self, plan: Plan, stage: Stage, shape: Shape) -> CudaWriter:
        return CudaWriter(plan, stage, shape)

    def _loaded(self) -> dict[CudaWriter, Kernel]:
        emitted, gpu = self.emitted, self._gpu
        if gpu in emitted.loaded:
            return emitted.loaded[gpu]
        stages = list(zip(emitted.kernel_writers, emitted.sources, strict=True))
        kernels.prepare_kernels(gpu, [*(source for w, source in stages if w.callee is None), copier.SOURCE])
        loaded = {writer: load(gpu, source, self.bindings.function(writer.callee)) for writer, source in stages}
        return loaded if emitted.callees else emitted.loaded.setdefault(gpu, loaded)

    def _load_kernels(self) -> dict[Source, int]:
        bindings, self._kernels = self.bindings, self._loaded()
        # No more blocks than run at once: each then loops over rows, and there are few partial sums.
        self._grids = {}
        for writer, kernel in self._kernels.items():
            threads = bindings.length(writer.stage.space) * self._lanes[writer.stage] * self.width
            block = writer.shape.block
            self._grids[writer] = max(1, min(-(-threads // block), kernel.resident_blocks(block)))
        partial_sums = max(writer.partial_sums(bindings) * blocks for writer, blocks in self._grids.items())
        return {"partials": 8 * self.width * partial_sums, "ticket": 4}

    def _launches_alike(self, bindings: Bindings) -> bool:
        return _lanes(self.plan, bindings, self._gpu, self.width) == self._lanes

    def _launch(self, writer: CudaWriter) -> Launch:
        return self._launch_with(writer, self._grids[writer], writer.shape.block)

    def _launch_with(self, writer: CudaWriter, blocks: int, threads: int) -> Launch:
        self._words[LANE_BITS] = self._lanes[writer.stage].bit_length() - 1
        arguments = [p.source if isinstance(p.source, int) else self._words[p.source] for p in writer.parameters]
        return Launch(writer.stage.name, self._kernels[writer], (blocks, 1, 1), (threads, 1, 1), arguments)

    def _launches_of(self, stage: Stage) -> list[Step]:
        return [self._launches[stage]] if stage in self._launches else []

    def _build_mode(self, schedule: Schedule) -> Mode:
        self._words |= self._addresses | {size: size_of(size, self.bindings) for size in self.emitted.sizes}
        self._launches = launches = {writer.stage: self._launch(writer) for writer in self._kernels}
        sections = {self.plan.phase(name): stages for name, stages in self.plan.sections.items()}
        phases = {
            phase: tuple(launch for stage in stages for launch in self._launches_of(stage))
            for phase, stages in sections.items()
        }
        schedule = replace(schedule, phases=phases)
        if self.plan.has_opaque_stages:
            steps = {
                phase: [launches.get(s) or partial(self._run_opaque, s) for s in stages]
                for phase, stages in sections.items()
            }
            return Interleaved(schedule, self.stream, steps)
        large = [stage for stage in sections[schedule.body] if not stage.is_coarse]
        bytes_each = sum(stage.bytes_moved(self.bindings, self.width) for stage in large)
        return self._mode_for(schedule, bytes_each / _BYTES_PER_SECOND)

    def _mode_for(self, schedule: Schedule, seconds_each: float) -> Mode:
        mode, unroll = self._asked_for
        return build_mode(mode, schedule, self.stream, unroll, seconds_each, self.width > 1)

    def _profiling(self, stopwatch: Stopwatch) -> Mode:
        if self.plan.has_opaque_stages:
            raise ValueError("profile() times stages inside a graph, which cannot hold a Python matvec")
        return Profiling(self._mode.schedule, self.stream, stopwatch)

    def nested(self, outer_signals: MappedWords | None, started_at: int) -> InnerLoop:
        schedule = self._mode.schedule
        return InnerLoop(schedule, outer_signals or schedule.signals, started_at)

    def describe_launch(self, writer: StageWriter) -> str:
        launch = self._launches[writer.stage]
        return self._describe(launch.grid[0], launch.block[0], self._lanes[writer.stage])
