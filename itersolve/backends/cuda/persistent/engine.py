"""Runs a plan as one kernel, a slice of time at each launch."""

from collections.abc import Hashable

import numpy as np

from itersolve.backends.cuda.engine import CudaEngine, load
from itersolve.backends.cuda.persistent.grid import Grid, choose_grid
from itersolve.backends.cuda.persistent.kernel import PARAMETERS, kernel_source, kinds_of_stage, static_shared_bytes
from itersolve.backends.cuda.persistent.library import barrier_bytes
from itersolve.backends.cuda.persistent.residence import choose_residents, matrix_ranges, private_bytes, ranges_in_brief
from itersolve.backends.cuda.persistent.table import COUNT, TIME, Table, table_words
from itersolve.backends.cuda.persistent.writer import PersistentWriter
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.engine import Emitted, size_of
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import PHASE_WORD, Plan
from itersolve.compiler.stage_writer import Source, StageWriter
from itersolve.compiler.state import LaunchOrder
from itersolve.compiler.workspace import Workspace
from itersolve.gpu import copier, kernels
from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.device import Device
from itersolve.gpu.launch import CooperativeLaunch, Launch
from itersolve.gpu.memory import MappedWords
from itersolve.gpu.transfer import read_into
from itersolve.modes.mode import Mode
from itersolve.modes.nested import GRACE_NANOSECONDS
from itersolve.modes.persistent import Persistent
from itersolve.modes.schedule import CANCEL, Schedule
from itersolve.support.dtypes import INT
from itersolve.support.profiles import Stopwatch

SLICE_NANOSECONDS = 40_000_000  # short enough for Ctrl-C and a display's watchdog
_MOST_STATIC_BYTES = 48 << 10  # of shared memory, on every card


class OneKernel(Emitted):
    def __init__(self, plan: Plan, body: str, lanes: tuple[int | None, ...], device: Device) -> None:
        stages = zip(plan.stages, lanes, strict=True)
        writers = [PersistentWriter(plan, stage, own_lanes, device.warp_size) for stage, own_lanes in stages]
        super().__init__(plan, writers)
        for writer in writers:
            writer.callee_number = 0 if writer.callee is None else self.callees.index(writer.callee)
        self.body = plan.phase(body)
        self.iteration = [writer for writer in writers if writer.stage.phase == self.body]
        self.kinds, self.table_words = kinds_of_stage(writers, self.body), table_words(writers, self.body)
        self.source, self.why_not = kernel_source(self.kinds, device), None
        if (static := static_shared_bytes(writers, device)) > _MOST_STATIC_BYTES:
            self.why_not = "one of its stages has more sums than fit in shared memory"
        elif static + 8 * (plan.words + self.table_words) > device.shared_bytes:
            self.why_not = f"the table of its {len(writers):,} stages does not fit in shared memory"


def emit_persistent(plan: Plan, bindings: Bindings, body: str, grid: Grid, device: Device) -> OneKernel:
    lanes = tuple(grid.lanes(stage, bindings, device) for stage in plan.stages)
    return plan.derived(("persistent", device, body, lanes), lambda: OneKernel(plan, body, lanes, device))


class PersistentEngine(CudaEngine):
    emitted: OneKernel

    def __init__(
        self, plan: Plan, bindings: Bindings, emitted: OneKernel, order: LaunchOrder, queue: GpuQueue, grid: Grid
    ) -> None:
        self._grid, self._body = grid, order.body
        self._stopwatch: Stopwatch | None = None
        super().__init__(plan, bindings, emitted, order, queue, "persistent")

    def _load_kernels(self) -> dict[Source, int]:
        emitted, bindings = self.emitted, self.bindings
        kernels.prepare_kernels(self._gpu, [*[emitted.source] * (not emitted.callees), copier.SOURCE])
        self._kernel = load(self._gpu, emitted.source, *map(bindings.function, emitted.callees))
        self._layout = self._layout_of(bindings, self._grid)
        self._table = self.plan.derived((emitted, self._layout), self._make_table)
        sums = max(1, *(writer.partial_sums(bindings) for writer in emitted.writers))
        return {
            "barrier_memory": barrier_bytes(sums, self._grid.blocks),
            "report": 8 * emitted.table_words,
            "tables": self._table.nbytes,
        }

    def _layout_of(self, bindings: Bindings, grid: Grid) -> Hashable:
        """All that the table depends on."""
        emitted, iteration = self.emitted, self.plan.sections[self._body]
        arrays = map(bindings.array, emitted.arrays)
        return (
            grid.blocks,
            grid.threads,
            *(size_of(size, bindings) for size in emitted.sizes),
            *(bindings.length(copy.buffer.space) for copy in emitted.copies),
            *(bindings[workspace].size for workspace in emitted.workspaces),
            *(None if isinstance(array, DeviceArray) else array.size for array in arrays),
            *((space, bounds.tobytes()) for space, bounds in grid.uneven.items()),
            *ranges_in_brief(iteration, bindings, grid),
        )

    def _make_table(self) -> Table:
        emitted, bindings, grid, gpu = self.emitted, self.bindings, self._grid, self._gpu
        ranges = matrix_ranges(self.plan.sections[self._body], bindings, grid)
        room = range(self._table_end, gpu.shared_bytes - self._kernel.attribute("SHARED_SIZE_BYTES"))
        residents = choose_residents(emitted.iteration, bindings, grid, ranges, room)
        lanes = {w.stage: grid.lanes_of_blocks(w.stage, bindings, gpu) for w in emitted.kinds if w.lanes is None}
        return Table(emitted.kinds, emitted.table_words, bindings, grid, lanes, residents)

    @property
    def _table_end(self) -> int:
        """In shared memory."""
        return 8 * (self.plan.words + self.emitted.table_words)

    def _launches_alike(self, bindings: Bindings) -> bool:
        grid = choose_grid(self.plan.sections[self._body], bindings, self._gpu)
        same_source = emit_persistent(self.plan, bindings, self._body, grid, self._gpu) is self.emitted
        return same_source and self._layout_of(bindings, grid) == self._layout

    def bytes_of(self, workspace: Workspace) -> int:
        return self._grid.blocks * private_bytes(workspace, self.bindings, self._grid)

    def _build_mode(self, schedule: Schedule) -> Mode:
        self._schedule = schedule
        self.stream.upload(self.address_of("tables"), self._table.packed(self.address_of))
        return self._new_mode(report=0)

    def _new_mode(self, report: int) -> Mode:
        return Persistent(
            self._schedule, self.stream, self._launch(report=report), self._read_report if report else None
        )

    def nested(self, outer_signals: MappedWords | None, started_at: int) -> Launch:
        """Nobody is waiting for its scalars, so they need not cross the bus."""
        cancel, scalars = (outer_signals or self._schedule.signals).address + 8 * CANCEL, self.address_of("scalars")
        return self._launch(
            cancel=cancel, slice_length=GRACE_NANOSECONDS, mirror=scalars, flag=scalars + 8 * PHASE_WORD
        )

    def _launch(self, **unusual: int) -> Launch:
        values = {name: self.address_of(name) for name in ("tables", "scalars", "flag", "barrier_memory")} | {
            "table_words": self.emitted.table_words,
            "scalar_words": self.plan.words,
            "mirror": self._mirror_address,
            "body": self.emitted.body,
            "slice_length": SLICE_NANOSECONDS,
        }
        arguments = [(values | unusual).get(name, 0) for name in PARAMETERS]
        grid, block = (self._grid.blocks, 1, 1), (self._grid.threads, 1, 1)
        shared_bytes = max((part.offset + part.nbytes for part in self._table.residents), default=self._table_end)
        kind = Launch if self._grid.blocks == 1 else CooperativeLaunch
        launch = kind("the persistent kernel", self._kernel, grid, block, arguments, shared_bytes)
        launch.check_fit()
        return launch

    def _profiling(self, stopwatch: Stopwatch) -> Mode:
        self._stopwatch = stopwatch
        return self._new_mode(report=self.address_of("report"))

    def _read_report(self) -> None:
        assert self._stopwatch is not None
        read_into(self.stream, self.address_of("report"), INT, words := np.empty(self.emitted.table_words, INT))
        for stage, at in self._table.places.items():
            self._stopwatch.add(stage, stage.name, 1e-9 * int(words[at + TIME]), int(words[at + COUNT]))

    def _fetch_scalars(self) -> None:
        """The kernel writes them to the host itself."""

    def describe_launch(self, writer: StageWriter) -> str:
        assert isinstance(writer, PersistentWriter)
        stage, grid = writer.stage, self._grid
        resident = ", ".join(name for part in self._table.residents for user, name in part.uses if user is stage)
        balanced = ", rows shared out by their entries" * (stage.space in grid.uneven)
        threads = self._describe(grid.blocks, grid.threads, writer.lanes or 1)
        return threads + balanced + f"; in shared memory: {resident}" * bool(resident)
