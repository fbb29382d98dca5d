"""A group's memory and launches. Any graph mode drives it, by the group's phase."""

from contextlib import ExitStack

from itersolve.backends.cuda.group.dense import MOST_SLICES, DenseProduct
from itersolve.backends.cuda.group.writer import GroupWriter
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.cuda.shape import Shape
from itersolve.backends.cuda.staged import StagedEngine
from itersolve.backends.cuda.writer import CudaWriter
from itersolve.backends.engine import size_of
from itersolve.backends.group import Group, members_of
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Plan, Stage
from itersolve.compiler.stage_writer import Copy, Source
from itersolve.compiler.state import LaunchOrder
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.graphs import Step
from itersolve.gpu.kernels import load_kernel, prepare_kernels
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import DeviceMemory
from itersolve.gpu.signatures import View
from itersolve.gpu.transfer import compact_view, copy_view, read_into
from itersolve.support.dtypes import HostArray
from itersolve.support.handles import Cancellation


class CudaGroup(StagedEngine, Group):
    def __init__(
        self,
        plan: Plan,
        bindings: Bindings,
        order: LaunchOrder,
        queue: GpuQueue,
        mode: str,
        unroll: int | None,
        width: int,
    ) -> None:
        """The width is a power of two, from 2 to the warp's size."""
        self.width = width
        super().__init__(plan, bindings, order, queue, mode, unroll)
        self.members = members_of(plan, self.words)

    def _writer(self, plan: Plan, stage: Stage, shape: Shape) -> CudaWriter:
        return GroupWriter(plan, stage, shape, self.width)

    def _load_kernels(self) -> dict[Source, int]:
        writers = [writer for writer in self.emitted.writers if isinstance(writer, GroupWriter)]
        self._dense = {writer.stage: writer.dense_products for writer in writers}
        every = [dense for products in self._dense.values() for dense in products]
        if every and self._gpu not in self.emitted.loaded:
            prepare_kernels(self._gpu, [*self.emitted.sources, *(dense.kernel_source for dense in every)])
        sizes = super()._load_kernels()
        for dense in every:
            rows, columns = self.bindings[dense.product.matrix].shape
            resident = load_kernel(self._gpu, dense.kernel_source).resident_blocks(dense.threads)
            slices = max(1, min(resident // -(-rows // dense.threads), -(-columns // dense.tile_columns), MOST_SLICES))
            self._words[dense.slices] = slices
            nbytes = slices * rows * self.width * dense.parts * dense.product.node.dtype.itemsize
            sizes[dense.sums] = max(nbytes, sizes.get(dense.sums, 0))
        return sizes

    def _launches_of(self, stage: Stage) -> list[Step]:
        return [*(self._dense_launch(dense, stage) for dense in self._dense[stage]), *super()._launches_of(stage)]

    def _dense_launch(self, dense: DenseProduct, stage: Stage) -> Launch:
        sources, rows = dense.arguments(stage.phase, self.plan.words), self.bindings.length(stage.space)
        arguments = [self._words[s] if s in self._words else size_of(s, self.bindings) for s in sources]
        grid = -(-rows // dense.threads) * self._words[dense.slices], 1, 1
        kernel = load_kernel(self._gpu, dense.kernel_source)
        return Launch(f"{stage.name}, dense product", kernel, grid, (dense.threads, 1, 1), arguments)

    def write_rows(self, copy: Copy, rows: Vector | None) -> None:
        if rows is None:
            self.stream.zero(self.address_of(copy), self.width * copy.buffer.nbytes(self.bindings))
            return
        with ExitStack() as held:
            if isinstance(rows, DeviceArray):
                columns = _as_columns(rows.view)
            elif _is_by_rows(rows):
                columns = _as_columns(compact_view(self.stream, rows, held, copy.buffer.dtype))
            else:
                columns = compact_view(self.stream, _transposed(rows), held, copy.buffer.dtype)
            copy_view(self.stream, self._columns(copy, 0, rows.shape[0]), columns)

    def read_rows(self, copy: Copy, first: int, rows: Vector) -> None:
        columns, dtype = self._columns(copy, first, rows.shape[0]), copy.buffer.dtype
        if isinstance(rows, DeviceArray):
            copy_view(self.stream, _as_columns(rows.view), columns)
            self.stream.wait("reading a result")
            return
        target = rows if _is_by_rows(rows) else _transposed(rows)
        with DeviceMemory(self.stream, columns.nbytes) as memory:
            compact = View.compact(memory.address, target.shape, dtype)
            copy_view(self.stream, _as_columns(compact) if target is rows else compact, columns)
            read_into(self.stream, memory.address, dtype, target)

    def run(self, section: str, cancellation: Cancellation) -> None:
        self.start(section)
        self.complete(cancellation)

    def _columns(self, copy: Copy, first: int, count: int) -> View:
        """Copies go through the entries in the order in which they lie here."""
        dtype, rows = copy.buffer.dtype, self.bindings.length(copy.buffer.space)
        address = self.address_of(copy) + first * dtype.itemsize
        return View(address, (rows, count), (self.width * dtype.itemsize, dtype.itemsize), dtype)


def _as_columns(rows: View) -> View:
    """A third axis, of length 1, is dropped."""
    return rows._replace(shape=rows.shape[1::-1], strides=rows.strides[1::-1])


def _is_by_rows(rows: HostArray) -> bool:
    """An array crosses the bus as it lies, because the GPU transposes it far faster than the host."""
    return bool(rows.strides[0] >= rows.strides[1])


def _transposed(rows: HostArray) -> HostArray:
    return rows.reshape(rows.shape[:2]).T
