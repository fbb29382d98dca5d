"""Runs a plan as one kernel a stage, which any mode but `persistent` then drives."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from itersolve.backends.cuda.engine import CudaEngine, load
from itersolve.backends.cuda.shape import choose_shape
from itersolve.backends.cuda.writer import CudaWriter
from itersolve.compiler.plan import Plan
from itersolve.compiler.stage_writer import StageWriter
from itersolve.compiler.state import LaunchOrder
from itersolve.gpu.device import Device
from itersolve.gpu.kernels import Kernel
from itersolve.gpu.launch import Launch
from itersolve.modes.choice import build_mode
from itersolve.modes.interleaved import Interleaved
from itersolve.modes.mode import Mode
from itersolve.modes.profiling import Profiling
from itersolve.modes.schedule import Schedule
from itersolve.support.profiles import Stopwatch

_BYTES_A_TRIP = 10**11  # the device looks for Ctrl-C once a trip, so an automatic one stays well under a second


class StagedEngine(CudaEngine):
    writers: Sequence[CudaWriter]

    def __init__(self, plan: Plan, order: LaunchOrder, device: Device, mode: str, unroll: int | None) -> None:
        self._unroll = unroll
        super().__init__(plan, order, device, mode)
        self.unrolls = () if mode == "plain" else self._mode.unrolls

    def _write_stages(self, plan: Plan) -> list[CudaWriter]:
        return [CudaWriter(plan, stage, choose_shape(stage, self._gpu)) for stage in plan.stages if not stage.is_opaque]

    def _load_kernels(self) -> dict[Any, int]:
        self._kernels = [load(self._gpu, writer.kernel_source(), writer) for writer in self.writers]
        partial_sums = (w.partial_sums * _grid(w, k) for w, k in zip(self.writers, self._kernels, strict=True))
        return {"partials": 8 * max(partial_sums), "ticket": 4}

    def _launch(self, writer: CudaWriter, kernel: Kernel) -> Launch:
        arguments = [p.source if isinstance(p.source, int) else self.address_of(p.source) for p in writer.parameters]
        return Launch(writer.stage.name, kernel, (_grid(writer, kernel), 1, 1), (writer.shape.block, 1, 1), arguments)

    def _build_mode(self, schedule: Schedule) -> Mode:
        self._launches = launches = {
            w.stage: self._launch(w, k) for w, k in zip(self.writers, self._kernels, strict=True)
        }
        sections = {self.plan.phase(name): stages for name, stages in self.plan.sections.items()}
        phases = {phase: tuple(launches[s] for s in stages if s in launches) for phase, stages in sections.items()}
        schedule = replace(schedule, phases=phases)
        if self._has_opaque_stages:
            steps = {
                phase: [launches.get(s) or partial(self._run_opaque, s) for s in stages]
                for phase, stages in sections.items()
            }
            return Interleaved(schedule, self.stream, steps)
        bytes_each = sum(stage.bytes_moved for stage in sections[schedule.body])
        return build_mode(self.mode, schedule, self.stream, self._unroll, _BYTES_A_TRIP // (bytes_each + 1))

    def _after_adopting(self, old_writers: Sequence[StageWriter]) -> None:
        pairs = zip(old_writers, self.writers, strict=True)
        self._launches = {new.stage: self._launches[old.stage] for old, new in pairs}

    def _profiling(self, stopwatch: Stopwatch) -> Mode:
        if self._has_opaque_stages:
            raise ValueError("profile() times stages inside a graph, which cannot hold a Python matvec")
        return Profiling(self._mode.schedule, self.stream, stopwatch)

    def describe_launch(self, writer: StageWriter) -> str:
        launch = self._launches[writer.stage]
        return self._describe(launch.grid[0], launch.block[0], writer.lanes)


def _grid(writer: CudaWriter, kernel: Kernel) -> int:
    """No more blocks than run at once: each then loops over rows, and there are few partial sums."""
    needed = -(-writer.stage.length * writer.lanes // writer.shape.block)
    return max(1, min(needed, kernel.resident_blocks(writer.shape.block)))
