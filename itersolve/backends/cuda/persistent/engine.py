"""Runs a plan as one kernel, a slice of time at each launch."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from itersolve.backends.cuda.engine import CudaEngine, load
from itersolve.backends.cuda.persistent.grid import Grid, choose_grid
from itersolve.backends.cuda.persistent.kernel import PARAMETERS, kernel_source, kinds_of_stage, static_shared_bytes
from itersolve.backends.cuda.persistent.library import barrier_bytes
from itersolve.backends.cuda.persistent.residence import choose_residents, private_bytes
from itersolve.backends.cuda.persistent.table import COUNT, TIME, Table, table_words
from itersolve.backends.cuda.persistent.writer import PersistentWriter
from itersolve.compiler.plan import Plan
from itersolve.compiler.stage_writer import StageWriter
from itersolve.compiler.state import LaunchOrder
from itersolve.compiler.workspace import Workspace
from itersolve.gpu.device import Device
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import DeviceMemory
from itersolve.gpu.transfer import read_into
from itersolve.modes.mode import Mode
from itersolve.modes.persistent import Persistent
from itersolve.modes.schedule import Schedule
from itersolve.support.profiles import Stopwatch

SLICE_NANOSECONDS = 40_000_000  # short enough for Ctrl-C and a display's watchdog
_MOST_STATIC_BYTES = 48 << 10  # of shared memory, on every card


def write_stages(plan: Plan, grid: Grid, device: Device) -> list[PersistentWriter]:
    return [PersistentWriter(plan, stage, grid.lanes(stage, device), device.warp_size) for stage in plan.stages]


def why_not_persistent(plan: Plan, order: LaunchOrder, device: Device) -> str | None:
    writers = write_stages(plan, choose_grid(plan.sections[order.body], device), device)
    if len({writer.callee for writer in writers} - {None}) > 1:
        return "A and M are different row functions, and one kernel can call only one"
    if (static := static_shared_bytes(writers, device)) > _MOST_STATIC_BYTES:
        return "one of its stages has more sums than fit in shared memory"
    if static + 8 * (plan.words + table_words(writers, plan.phase(order.body))) > device.shared_bytes:
        return f"the table of its {len(writers):,} stages does not fit in shared memory"
    return None


class PersistentEngine(CudaEngine):
    writers: Sequence[PersistentWriter]

    def __init__(self, plan: Plan, order: LaunchOrder, device: Device) -> None:
        self._grid, self._body = choose_grid(plan.sections[order.body], device), plan.phase(order.body)
        self._stopwatch: Stopwatch | None = None
        super().__init__(plan, order, device, "persistent")

    def _write_stages(self, plan: Plan) -> list[PersistentWriter]:
        return write_stages(plan, self._grid, self._gpu)

    def _load_kernels(self) -> dict[Any, int]:
        caller = max(self.writers, key=lambda writer: writer.callee is not None)
        self._kernel = load(self._gpu, kernel_source(self.writers, self._body, self._gpu), caller)
        self._table_words, blocks = table_words(self.writers, self._body), self._grid.blocks
        return {
            "barrier_memory": barrier_bytes(max(1, *(writer.partial_sums for writer in self.writers)), blocks),
            "report": 8 * self._table_words,
        }

    def bytes_of(self, workspace: Workspace) -> int:
        return self._grid.blocks * private_bytes(workspace, self._grid)

    def _build_mode(self, schedule: Schedule) -> Mode:
        self._schedule, self._table_memory = schedule, self.held.enter_context(ExitStack())
        self._write_table()
        return self._new_mode(report=0)

    def _after_adopting(self, old_writers: Sequence[StageWriter]) -> None:
        self._write_table()  # a block's part of a matrix may have moved
        self._mode = self._running = self._new_mode(report=0)

    def _write_table(self) -> None:
        start = 8 * (self.plan.words + self._table_words)
        end = self._gpu.shared_bytes - self._kernel.attribute("SHARED_SIZE_BYTES")
        iteration = [writer for writer in self.writers if writer.stage.phase == self._body]
        self._residents = choose_residents(iteration, self._grid, start, end)
        self._shared_bytes = max((part.offset + part.nbytes for part in self._residents), default=start)
        self._table = Table(self._grid, self._table_words, self.address_of)
        self._table.fill(self.writers, kinds_of_stage(self.writers, self._body), self._residents)
        memory = DeviceMemory.holding(self.stream, self._table.packed())
        self._table_memory.close()  # only now, so that a full card leaves no launch pointing at freed memory
        self._addresses["tables"] = self._table_memory.enter_context(memory).address

    def _new_mode(self, report: int) -> Mode:
        values = {name: self.address_of(name) for name in ("tables", "scalars", "flag", "barrier_memory")} | {
            "table_words": self._table_words,
            "scalar_words": self.plan.words,
            "mirror": self._mirror.address,
            "body": self._body,
            "slice_length": SLICE_NANOSECONDS,
            "report": report,
        }
        grid, block, arguments = (self._grid.blocks, 1, 1), (self._grid.threads, 1, 1), [values[n] for n in PARAMETERS]
        launch = Launch("the persistent kernel", self._kernel, grid, block, arguments, self._shared_bytes)
        launch.check_fit()
        return Persistent(self._schedule, self.stream, launch, self._read_report if report else None)

    def _profiling(self, stopwatch: Stopwatch) -> Mode:
        self._stopwatch = stopwatch
        return self._new_mode(report=self.address_of("report"))

    def _read_report(self) -> None:
        assert self._stopwatch is not None
        read_into(self.stream, self.address_of("report"), np.dtype(np.int64), words := self._table.words[0].copy())
        for stage, at in self._table.places.items():
            self._stopwatch.add(stage, stage.name, 1e-9 * int(words[at + TIME]), int(words[at + COUNT]))

    def _fetch_scalars(self) -> None:
        """The kernel writes them to the host itself."""

    def describe_launch(self, writer: StageWriter) -> str:
        uses = (name for part in self._residents for stage, name in part.uses if stage is writer.stage)
        resident = ", ".join(uses)
        return self._describe(*self._grid, writer.lanes) + f"; in shared memory: {resident}" * bool(resident)
