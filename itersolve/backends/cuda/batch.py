"""Runs a plan on many small systems at once. One block takes a system, so its barriers are the block's own."""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.engine import load, place_in_memory
from itersolve.backends.cuda.library import LIBRARY
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.cuda.shape import BLOCK, Shape
from itersolve.backends.cuda.writer import CudaWriter
from itersolve.backends.engine import Emitted, size_of
from itersolve.compiler.bindings import Bindings, Input
from itersolve.compiler.nodes import Node
from itersolve.compiler.plan import PHASE_WORD, Plan
from itersolve.compiler.stage_writer import Copy, Parameter, Source, indent
from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.device import Device
from itersolve.gpu.kernels import KernelSource
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import GpuArray, MappedWords
from itersolve.gpu.signatures import ParameterType, Pointer
from itersolve.support.dtypes import INT, DType
from itersolve.support.handles import Cancellation

MOST_ROWS = 16_384  # beyond this, one system is better spread over the card
_MOST_STAGES = 32  # every one is compiled into the same kernel
_BLOCKS_PER_SM = 4


class BlockWriter(CudaWriter):
    """A stage as a device function for one block."""

    grid, block_index = "1", "0"

    def _join_blocks(self) -> list[str]:
        return [
            *self._gather_sums(),
            f"sum_threads(sums, {len(self.accumulators)}, scratch, {self.shape.warps})",
            *self._in_one_thread(),
        ]

    def announce(self, phase: int) -> list[str]:
        return super().announce(phase)[:1]

    def log_line(self, log: str, position: Node, value: Node) -> list[str]:
        return []


class BatchKernel(Emitted):
    """Each system has its own `b` and solution, and its own part of each array in `stacked`.

    The scalars and the other vectors belong to the block. `settle` ends row `i` of a system, and the host gets the
    scalars that `outcome` names.
    """

    def __init__(
        self, plan: Plan, shape: Shape, stacked: frozenset[int], settle: Sequence[str], outcome: Sequence[str]
    ) -> None:
        self.outcome = outcome
        writers = [BlockWriter(plan, stage, shape) for stage in plan.stages]
        super().__init__(plan, writers)
        self.block, self.own = shape.block, [Copy(plan.vectors[name], 0) for name in ("b", "solution")]
        # One kernel calls one user's function, and all blocks would share a workspace.
        self.can_run = len(self.callees) <= 1 and not self.workspaces and not any(w.routines for w in writers)
        self.pointers: dict[tuple[Source, DType], str] = {}  # by source and type
        self.numbers: list[Source] = []  # what follows the pointers: a size, or the length of one part of an array
        text = self._write_kernel(plan, writers, stacked, settle)
        types: tuple[ParameterType, ...] = (
            INT,
            *[Pointer(INT)] * 4,
            *(Pointer(dtype) for _, dtype in self.pointers),
            *[INT] * len(self.numbers),
        )
        bounds = (shape.block, _BLOCKS_PER_SM * BLOCK // max(shape.block, 64))
        self.source = KernelSource("solve_many", text, types, LIBRARY, bounds)

    def _number(self, source: Source) -> str:
        self.numbers.append(source)
        return f"size{len(self.numbers) - 1}"

    def _argument(self, parameter: Parameter) -> str:
        if not parameter.is_pointer:
            return f"uint32({self._number(parameter.source)})"
        if parameter.name in ("partials", "ticket", "flag"):
            return "0"
        return self.pointers.setdefault((parameter.source, parameter.dtype), f"m{len(self.pointers)}")

    def _offset(self, source: Source, plan: Plan, stacked: frozenset[int]) -> str:
        if source == "scalars":
            return f"int64(cuda.blockIdx.x) * {plan.words}"
        if isinstance(source, Copy):
            return (
                f"{'system' if source in self.own else 'int64(cuda.blockIdx.x)'} * {self._number(source.buffer.space)}"
            )
        return f"system * {self._number(source)}" if isinstance(source, Input) and source.number in stacked else "0"

    def _write_kernel(
        self, plan: Plan, writers: list[BlockWriter], stacked: frozenset[int], settle: Sequence[str]
    ) -> str:
        functions, calls = [], []
        for number, writer in enumerate(writers):
            functions.append(f"@jit\n{writer.definition(f'stage{number}')}")
            calls += [
                f"if integers[{PHASE_WORD}] == {writer.stage.phase}:",
                f"    stage{number}({', '.join(map(self._argument, writer.parameters))})",
                "    cuda.syncthreads()",
            ]
        named = {name: self.pointers[Copy(plan.vectors[name], 0), plan.dtype] for name in ("solution", "best")}
        named["integers"] = self.pointers["scalars", INT]
        outcome = enumerate(plan.scalars[name].word for name in self.outcome)
        system = [
            "system = chosen[number]",
            *(
                f"{m} = shift(all_{m}, {self._offset(source, plan, stacked)})"
                for (source, _), m in self.pointers.items()
            ),
            *(f"{name} = {value}" for name, value in named.items()),
            f"for word in range(cuda.threadIdx.x, {plan.words}, {self.block}):",
            "    integers[word] = first_words[word]",
            "cuda.syncthreads()",
            "sections = 0",
            f"while integers[{PHASE_WORD}] != 0:",
            *indent(calls),
            "    sections += 1",
            "    if sections % 1024 == 0 and cuda.syncthreads_or(int32(cuda.threadIdx.x == 0 and cancel[0] != 0)):",
            "        return",
            f"for i in range(cuda.threadIdx.x, {self._number(plan.vectors['b'].space)}, {self.block}):",
            *indent(settle),
            "if cuda.threadIdx.x == 0:",
            *(f"    outcomes[{k} * systems + number] = integers[{word}]" for k, word in outcome),
            "cuda.syncthreads()",
        ]
        parameters = [*(f"all_{m}" for m in self.pointers.values()), *(f"size{k}" for k in range(len(self.numbers)))]
        kernel = [f"def solve_many(systems, chosen, first_words, outcomes, cancel, {', '.join(parameters)}):"]
        kernel += indent(["for number in range(cuda.blockIdx.x, systems, cuda.gridDim.x):", *indent(system)])
        return "\n".join([*functions, *kernel, ""])


def batch_kernel(
    plan: Plan, bindings: Bindings, gpu: Device, settle: tuple[str, ...], outcome: tuple[str, ...]
) -> BatchKernel | None:
    """For systems of 1 to `MOST_ROWS` rows. None if a block cannot run the plan."""
    rows = bindings.length(plan.vectors["b"].space)
    if len(plan.stages) > _MOST_STAGES or plan.has_opaque_stages:
        return None
    if any(stage.bases or stage.is_in_order for stage in plan.stages):
        return None
    if any(plan.vectors[name].flip for name in ("solution", "best")):
        return None
    block = min(BLOCK, gpu.largest_block, max(gpu.warp_size, 1 << (rows - 1).bit_length()))
    shape = Shape(block, block // gpu.warp_size, lanes=1)
    stacked = frozenset(
        k for k, value in enumerate(bindings.values) if isinstance(value, GpuArray) and value.systems > 1
    )
    kernel = plan.derived(
        ("batch", shape, stacked, settle, outcome), lambda: BatchKernel(plan, shape, stacked, settle, outcome)
    )
    return kernel if kernel.can_run else None


def run_batch(
    batch: BatchKernel,
    bindings: Bindings,
    queue: GpuQueue,
    chosen: NDArray[np.intp],
    words: NDArray[np.int64],
    own: tuple[int, int],
    cancellation: Cancellation,
) -> NDArray[np.int64]:
    """Solves the chosen systems from these scalars, and returns a row for each of its outcome. B and X are at `own`."""
    stream, systems = queue.stream, len(chosen)
    given, outcomes = (
        [queue.take(array, INT) for array in (chosen, words)],
        queue.empty(len(batch.outcome) * systems, INT),
    )
    kernel = load(queue.gpu, batch.source, bindings.function(batch.callees[0]) if batch.callees else None)
    grid = min(systems, kernel.resident_blocks(batch.block))
    sizes: dict[Source, int] = {c: grid * c.buffer.nbytes(bindings) for c in batch.copies if c not in batch.own}
    queue.follow([array for array in map(bindings.array, batch.arrays) if isinstance(array, DeviceArray)])
    with ExitStack() as held:
        addresses = place_in_memory(queue, sizes | {"scalars": grid * words.nbytes}, batch, bindings, held)
        addresses.update(zip(batch.own, own, strict=True))
        cancel = held.enter_context(MappedWords(queue.gpu, 1))
        arguments = [systems, *(array.address for array in (*given, outcomes)), cancel.address]
        arguments += [addresses[source] for source, _ in batch.pointers]
        arguments += [_value_of(source, bindings) for source in batch.numbers]
        try:
            cancellation.reach(lambda: cancel.words.fill(1))
            Launch("solve_many", kernel, (grid, 1, 1), (batch.block, 1, 1), arguments).enqueue(stream)
            stream.wait("solving a batch")
        except KeyboardInterrupt:
            cancel.words[0] = 1
            stream.wait("stopping a batch")
            raise
        finally:
            cancellation.reach(None)
        cancellation.check()
    return queue.read(outcomes).reshape(len(batch.outcome), systems)


def _value_of(source: Source, bindings: Bindings) -> int:
    if isinstance(source, Input) and isinstance(array := bindings.values[source.number], GpuArray):
        return array.size // array.systems
    return size_of(source, bindings)
