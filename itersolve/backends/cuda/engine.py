"""A plan's memory on a GPU, and the host's side of a run. Subclasses supply the kernels."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.engine import Engine, Inputs, compiling
from itersolve.compiler.plan import PHASE_WORD, Plan
from itersolve.compiler.stage_writer import Copy, StageWriter
from itersolve.compiler.state import LaunchOrder
from itersolve.errors import Error
from itersolve.gpu.arrays import DeviceArray, Vector, wait_for_producers
from itersolve.gpu.copier import Copier
from itersolve.gpu.device import Device
from itersolve.gpu.kernels import Kernel, KernelSource, load_kernel, load_wrapper
from itersolve.gpu.memory import MappedWords, allocate_all
from itersolve.gpu.stream import Stream
from itersolve.gpu.transfer import copy_in, read_into
from itersolve.modes.mode import Mode
from itersolve.modes.schedule import FLAG, SIGNALS, Schedule
from itersolve.support.handles import Cancellation
from itersolve.support.profiles import Stopwatch


class CudaEngine(Engine):
    def __init__(self, plan: Plan, order: LaunchOrder, device: Device, mode: str) -> None:
        super().__init__(plan)
        self._gpu, self.device, self.mode = device, str(device), mode
        self.writers = self._write_stages(plan)
        for array in self.referenced:
            array.check_on(device.index)
        with self.active(), ExitStack() as held:
            self.held = held
            self.stream = held.enter_context(Stream(device))
            self._copy_in, self._copy_out = Copier(self.stream), Copier(self.stream)
            signals = self._allocate(self._load_kernels())
            phases = tuple(map(plan.phase, order.before)), plan.phase(order.body), tuple(map(plan.phase, order.after))
            schedule = Schedule({}, *phases, self._addresses["scalars"] + 8 * PHASE_WORD, signals, order.period)
            self._mode = self._running = self._build_mode(schedule)
            held.callback(self._mode.close)
            self.stream.wait("copying the matrix to the device")
            self.held = held.pop_all()

    @abstractmethod
    def _write_stages(self, plan: Plan) -> Sequence[StageWriter]: ...

    @abstractmethod
    def _load_kernels(self) -> dict[Any, int]:
        """Returns the sizes of the memory that they need for themselves."""

    @abstractmethod
    def _build_mode(self, schedule: Schedule) -> Mode:
        """The schedule lacks its launches."""

    @abstractmethod
    def _profiling(self, stopwatch: Stopwatch) -> Mode: ...

    @abstractmethod
    def _after_adopting(self, old_writers: Sequence[StageWriter]) -> None: ...

    def _allocate(self, sizes: dict[Any, int]) -> MappedWords:
        plan, held, stream = self.plan, self.held, self.stream
        self._mirror = held.enter_context(MappedWords(self._gpu, plan.words))
        self.words, flag = self._mirror.words, held.enter_context(MappedWords(self._gpu, SIGNALS))
        sizes |= {"scalars": 8 * plan.words} | {name: 8 * size for name, size in plan.program.logs.items()}
        sizes |= {Copy(buffer, number): buffer.nbytes for buffer in plan.buffers for number in range(buffer.copies)}
        sizes |= {workspace: self.bytes_of(workspace) for workspace in self.workspaces()}
        operands = {id(array): array.nbytes for array in self.operands()}
        self._addresses = allocate_all(stream, sizes | operands, held) | {"flag": flag.address + 8 * FLAG}
        for key, nbytes in sizes.items():
            stream.zero(self._addresses[key], nbytes)
        for array in self.operands():
            self.reload(array)
        return flag

    def key_of(self, source: Any) -> Any:
        return id(source) if isinstance(source, np.ndarray) else source

    def address_of(self, source: Any) -> int:
        return source.view.address if isinstance(source, DeviceArray) else self._addresses[self.key_of(source)]

    def adopt(self, plan: Plan) -> bool:
        """The memory and the graphs stay as they are, and go by the new plan's names from here on."""
        writers = self._write_stages(plan)
        same_buffers = [(b.nbytes, b.copies) for b in plan.buffers] == [(b.nbytes, b.copies) for b in self.plan.buffers]
        if self._has_opaque_stages or plan.has_opaque_stages or not same_buffers:
            return False
        if _outline(writers) != _outline(self.writers):
            return False
        before = self._in_memory()
        addresses = [self._addresses.pop(self.key_of(source)) for source in before]
        old_writers, self.plan, self.writers = self.writers, plan, writers
        vars(self).pop("referenced", None)
        for old, source, address in zip(before, self._in_memory(), addresses, strict=True):
            self._addresses[self.key_of(source)] = address
            if isinstance(source, np.ndarray) and source is not old:
                self.reload(source)
        self._after_adopting(old_writers)
        return True

    def _in_memory(self) -> list[Any]:
        copies = (Copy(buffer, number) for buffer in self.plan.buffers for number in range(buffer.copies))
        return [*copies, *self.workspaces(), *self.operands()]

    def reload(self, operand: NDArray[Any]) -> None:
        self.stream.upload(self.address_of(operand), operand)

    def finish_copies(self) -> None:
        self.stream.wait("copying to the device")

    def follow_arrays(self, vectors: list[Vector], stream: int | None = None) -> None:
        wait_for_producers(self.stream, [vector for vector in vectors if isinstance(vector, DeviceArray)], stream)

    def active(self) -> AbstractContextManager[None]:
        return self._gpu.context

    def follow(self, vectors: list[Vector], stream: int | None) -> None:
        self._running.abort()  # a second Ctrl-C may have cut the last one short
        super().follow(vectors, stream)

    def start(self, section: str, stopwatch: Stopwatch | None = None, inputs: Inputs | None = None) -> None:
        self.words[PHASE_WORD] = phase = self.plan.phase(section)
        self._running = self._mode if stopwatch is None else self._profiling(stopwatch)
        copies = [(self._addresses["scalars"], self._mirror.address, self.words.nbytes)]
        for name, vector in (inputs or {}).items():
            copy = self._current(name)
            if isinstance(vector, DeviceArray) and vector.dtype == copy.buffer.dtype and vector.view.layout == "C":
                copies.append((self._addresses[copy], vector.view.address, copy.buffer.nbytes))
            else:
                self._write(copy, vector)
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
        self._copy_out.enqueue([(self._mirror.address, self._addresses["scalars"], self.words.nbytes)])

    def _words_now(self) -> NDArray[np.int64]:
        words = np.empty_like(self.words)
        with self.active(), Stream(self._gpu) as beside_the_loop:
            read_into(beside_the_loop, self._addresses["scalars"], words.dtype, words)
        return words

    def abort(self) -> None:
        self._running.abort()
        with suppress(Error):
            self.stream.wait("stopping the solve")

    def _write(self, copy: Copy, vector: Vector | None) -> None:
        if vector is None:
            self.stream.zero(self._addresses[copy], copy.buffer.nbytes)
        else:
            copy_in(self.stream, self._addresses[copy], copy.buffer.dtype, vector)

    def _read(self, copy: Copy, vector: Vector) -> None:
        read_into(self.stream, self._addresses[copy], copy.buffer.dtype, vector)

    def read_log(self, name: str, count: int) -> NDArray[np.float64]:
        entries = np.empty(count)
        read_into(self.stream, self._addresses[name], entries.dtype, entries)
        return entries

    def _describe(self, blocks: int, threads: int, lanes: int) -> str:
        return f"{blocks} × {threads} threads" + f", {lanes} lanes a row" * (lanes > 1)

    def close(self) -> None:
        with suppress(Error), self.active():
            self._running.abort()
        self.held.close()


def load(device: Device, source: KernelSource, writer: StageWriter) -> Kernel:
    """The source may call the writer's user function."""
    with compiling(writer):
        return load_kernel(device, source) if writer.callee is None else load_wrapper(device, source, writer.callee)


def _outline(writers: Sequence[StageWriter]) -> list[Any]:
    """All about the stages but the entries of their operands."""
    numbers: dict[Any, int] = {}

    def outline(source: Any) -> Any:
        if isinstance(source, int | str):
            return source
        if isinstance(source, DeviceArray):
            return source.view
        number = numbers.setdefault(id(source) if isinstance(source, np.ndarray) else source, len(numbers))
        return number, source.buffer.nbytes if isinstance(source, Copy) else source.nbytes

    return [(w.source(), w.callee, [(p.dtype, outline(p.source)) for p in w.parameters]) for w in writers]
