"""A plan's memory on a GPU, and the host's side of a run. Subclasses supply the kernels."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.cuda.rebinding import hold_addresses, keep_addresses
from itersolve.backends.cuda.writer import ROW_TICKET
from itersolve.backends.engine import Emitted, Engine, Inputs, compiling, size_of
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import PHASE_WORD, Plan
from itersolve.compiler.stage_writer import Copy, Source
from itersolve.compiler.state import LaunchOrder
from itersolve.errors import Error
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.copier import Copier
from itersolve.gpu.device import Device
from itersolve.gpu.kernels import Kernel, KernelSource, load_kernel, load_wrapper
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import GpuArray, MappedWords
from itersolve.gpu.stream import Stream
from itersolve.gpu.transfer import copy_in, read_into
from itersolve.modes.mode import Mode
from itersolve.modes.nested import InnerLoop
from itersolve.modes.schedule import FLAG, SIGNALS, Schedule
from itersolve.support.handles import Cancellation
from itersolve.support.profiles import Stopwatch


class CudaEngine(Engine):
    queue: GpuQueue
    width = 1  # the systems of a group

    def __init__(
        self, plan: Plan, bindings: Bindings, emitted: Emitted, order: LaunchOrder, queue: GpuQueue, mode: str
    ) -> None:
        super().__init__(plan, bindings, emitted, queue)
        self._gpu, self.device, self.mode, self.stream = queue.gpu, str(queue.gpu), mode, queue.stream
        with self.active(), ExitStack() as held:
            self._held = held
            sizes = self._load_kernels()
            self._copy_in, self._copy_out = Copier(self.stream), Copier(self.stream)
            signals = self._allocate(sizes)
            phases = tuple(map(plan.phase, order.before)), plan.phase(order.body), tuple(map(plan.phase, order.after))
            schedule = Schedule({}, *phases, self._addresses["scalars"] + 8 * PHASE_WORD, signals, order.period)
            self._mode = self._running = self._build_mode(schedule)
            held.callback(self._mode.close)
            self._held = held.pop_all()

    @abstractmethod
    def _load_kernels(self) -> dict[Source, int]:
        """Returns the sizes of the memory that they need for themselves."""

    @abstractmethod
    def _build_mode(self, schedule: Schedule) -> Mode:
        """The schedule lacks its launches."""

    @abstractmethod
    def _profiling(self, stopwatch: Stopwatch) -> Mode: ...

    @abstractmethod
    def nested(self, outer_signals: MappedWords | None, started_at: int) -> Launch | InnerLoop:
        """The whole loop as a step of another's graph, which sets the scalars. The arguments are an InnerLoop's."""

    @abstractmethod
    def _launches_alike(self, bindings: Bindings) -> bool:
        """Whether other data of the same sizes would be spread over the threads in the same way."""

    def _allocate(self, sizes: dict[Source, int]) -> MappedWords:
        plan, held, bindings, emitted = self.plan, self._held, self.bindings, self.emitted
        words = plan.words * (1 if self.width == 1 else 1 + self.width)
        mapped = held.enter_context(MappedWords(self._gpu, SIGNALS + words))
        self.words, self._mirror_address = mapped.words[SIGNALS:], mapped.address + 8 * SIGNALS
        sizes["scalars"], sizes[ROW_TICKET] = 8 * words, 4
        sizes.update((name, 8 * size) for name, size in plan.logs.items())
        sizes.update((copy, self.width * copy.buffer.nbytes(bindings)) for copy in emitted.copies)
        sizes.update((workspace, self.width * self.bytes_of(workspace)) for workspace in emitted.workspaces)
        sizes.update((e, bindings[e.halo].routes.sizes[1] * e.dtype.itemsize) for e in plan.exchanges)
        self._addresses = place_in_memory(self.queue, sizes, emitted, bindings, held)
        self._addresses["flag"] = mapped.address + 8 * FLAG
        hold_addresses(self, emitted.arrays, bindings)
        return mapped

    def address_of(self, source: Source) -> int:
        return self._addresses[source]

    def rebind(self, bindings: Bindings) -> bool:
        """The graphs stay as they are, so the new arrays must come to where the old ones were."""
        old, emitted = self.bindings, self.emitted
        matrices = (matrix for stage in self.plan.stages for matrix in stage.matrices)
        if not (
            all(size_of(size, bindings) == size_of(size, old) for size in emitted.sizes)
            and all(bindings.length(copy.buffer.space) == old.length(copy.buffer.space) for copy in emitted.copies)
            and all(bindings[workspace].size == old[workspace].size for workspace in emitted.workspaces)
            and all(bindings.function(callee) is old.function(callee) for callee in emitted.callees)
            and (all(bindings[m].structure == old[m].structure for m in matrices) or self._launches_alike(bindings))
            and keep_addresses(
                self, self.queue, {array: self._addresses[array] for array in emitted.arrays}, old, bindings
            )
        ):
            return False
        self._note(bindings)
        return True

    def active(self) -> AbstractContextManager[None]:
        return self._gpu.context

    def follow(self, vectors: list[Vector], stream: int | None) -> None:
        self._running.abort()  # a second Ctrl-C may have cut the last one short
        super().follow(vectors, stream)

    def start(self, section: str, stopwatch: Stopwatch | None = None, inputs: Inputs | None = None) -> None:
        self.words[PHASE_WORD] = phase = self.plan.phase(section)
        self._running = self._mode if stopwatch is None else self._profiling(stopwatch)
        copies = [(self._addresses["scalars"], self._mirror_address, self.words.nbytes)]
        for name, vector in (inputs or {}).items():
            copy = self.current(name)
            if isinstance(vector, DeviceArray) and vector.dtype == copy.buffer.dtype and vector.view.layout == "C":
                copies.append((self._addresses[copy], vector.view.address, copy.buffer.nbytes(self.bindings)))
            else:
                self.write_copy(copy, vector)
        self._copy_in.enqueue(copies)
        self._running.start(phase)
        # Often one launch is all, and then one wait is too.
        self._launches_seen = self._running.launches
        self._fetch_scalars()

    def complete(self, cancellation: Cancellation) -> int:
        self._running.complete(cancellation)
        if self._running.launches > self._launches_seen:
            self._fetch_scalars()
            self.stream.wait("reading the outcome")
        return self._running.launches

    def _fetch_scalars(self) -> None:
        self._copy_out.enqueue([(self._mirror_address, self._addresses["scalars"], self.words.nbytes)])

    def _words_now(self) -> NDArray[np.int64]:
        words = np.empty_like(self.words)
        with self.active(), Stream(self._gpu) as beside_the_loop:
            read_into(beside_the_loop, self._addresses["scalars"], words.dtype, words)
        return words

    def abort(self) -> None:
        self._running.abort()
        with suppress(Error):
            self.stream.wait("stopping the solve")

    def write_copy(self, copy: Copy, vector: Vector | None) -> None:
        if vector is None:
            self.stream.zero(self._addresses[copy], copy.buffer.nbytes(self.bindings))
        else:
            copy_in(self.stream, self._addresses[copy], copy.buffer.dtype, vector)

    def read_copy(self, copy: Copy, vector: Vector) -> None:
        read_into(self.stream, self._addresses[copy], copy.buffer.dtype, vector)

    def read_log(self, name: str, count: int) -> NDArray[np.float64]:
        entries = np.empty(count)
        read_into(self.stream, self._addresses[name], entries.dtype, entries)
        return entries

    def _describe(self, blocks: int, threads: int, lanes: int) -> str:
        return f"{blocks} × {threads} threads" + f", {lanes} lanes per row" * (lanes > 1)

    def close(self) -> None:
        with suppress(Error), self.active():
            self._running.abort()
        self._held.close()
        for array in map(self.bindings.array, self.emitted.arrays):
            if isinstance(array, GpuArray):
                array.holders.discard(id(self))


def place_in_memory(
    queue: GpuQueue, sizes: dict[Source, int], emitted: Emitted, bindings: Bindings, held: ExitStack
) -> dict[Source, int]:
    """The addresses of zeroed memory of those sizes, and of the plan's arrays. Those on the host are uploaded."""
    arrays = {given: bindings.array(given) for given in emitted.arrays}
    on_host = {given: array for given, array in arrays.items() if isinstance(array, np.ndarray)}
    for array in arrays.values():
        if isinstance(array, DeviceArray):
            array.check_on(queue.gpu.index)
    addresses = queue.allocator.zeros_until(held, sizes | {given: array.nbytes for given, array in on_host.items()})
    for given, array in arrays.items():
        if isinstance(array, np.ndarray):
            queue.stream.upload(addresses[given], array)
        else:
            addresses[given] = array.view.address if isinstance(array, DeviceArray) else array.address
    return addresses


def load(
    device: Device,
    source: KernelSource,
    callee: Callable[..., object] | None = None,
    *others: Callable[..., object] | None,
) -> Kernel:
    """The source may call a user's functions."""
    if callee is None:
        return load_kernel(device, source)
    with compiling(callee, *filter(None, others)):
        return load_wrapper(device, source, callee, *others)
