"""Runs a plan on many small systems at once. One block takes a system, so its barriers are the block's own."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.engine import CudaEngine
from itersolve.backends.cuda.library import LIBRARY
from itersolve.backends.cuda.shape import BLOCK, Shape
from itersolve.backends.cuda.writer import CudaWriter
from itersolve.compiler.nodes import INT
from itersolve.compiler.plan import PHASE_WORD
from itersolve.compiler.stage_writer import Copy, indent
from itersolve.gpu.kernels import KernelSource, load_kernel, load_wrapper
from itersolve.gpu.launch import Launch
from itersolve.gpu.memory import DeviceMemory, MappedWords
from itersolve.gpu.signatures import Pointer
from itersolve.support.handles import Cancellation

MOST_ROWS = 16_384  # beyond this, one system is better spread over the card
_MOST_STAGES = 32  # every one is compiled into the same kernel
_BLOCKS_AN_SM = 4


def fits_in_blocks(engine: CudaEngine, rows: int) -> bool:
    plan, stages = engine.plan, list(engine.plan.stages)
    if len({writer.callee for writer in engine.writers} - {None}) > 1:  # one kernel calls one user's function
        return False
    if engine.workspaces() or any(writer.routines for writer in engine.writers):  # all blocks would share a workspace
        return False
    in_one_thread = all(node.op in ("dot", "squares") for stage in stages for node in stage.sums)
    single = all(plan.vectors[name].copies == 1 for name in ("solution", "best"))
    return (
        0 < rows <= MOST_ROWS
        and len(stages) <= _MOST_STAGES
        and in_one_thread
        and single
        and not plan.has_opaque_stages
    )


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

    def log_line(self, *details: Any) -> list[str]:
        return []


class Batch:
    """`own` gives the size of each variable and operand of which every system has its own. `settle` ends row `i`."""

    def __init__(self, engine: CudaEngine, own: Mapping[Any, int], settle: list[str]) -> None:
        self._engine, self._own, plan, gpu = engine, own, engine.plan, engine.stream.device
        rows = plan.vectors["b"].length
        self._block = min(BLOCK, gpu.largest_block, max(gpu.warp_size, 1 << (rows - 1).bit_length()))
        shape = Shape(self._block, self._block // gpu.warp_size, lanes=1)
        self._writers = [BlockWriter(plan, stage, shape) for stage in plan.stages]
        self._memory: dict[Any, tuple[str, Any]] = {}  # each thing that a stage points to: its name, type and source
        self._sizes: list[int] = []
        self._text = self._write_kernel(settle)

    def _name_of(self, parameter: Any) -> str:
        source = parameter.source
        if isinstance(source, int):
            self._sizes.append(source)
            return f"uint32(size{len(self._sizes) - 1})"
        if parameter.name in ("partials", "ticket", "flag"):
            return "0"
        key = (source, parameter.name) if isinstance(source, str) else self._engine.key_of(source)
        return self._memory.setdefault(key, (f"m{len(self._memory)}", parameter))[0]

    def _write_kernel(self, settle: list[str]) -> str:
        plan, functions, calls = self._engine.plan, [], []
        for number, writer in enumerate(self._writers):
            functions.append(
                "@jit\n" + writer.source().replace(f"def {writer.stage.section}(", f"def stage{number}(", 1)
            )
            calls += [
                f"if integers[{PHASE_WORD}] == {writer.stage.phase}:",
                f"    stage{number}({', '.join(map(self._name_of, writer.parameters))})",
                "    cuda.syncthreads()",
            ]
        pointers = []
        for key, (name, parameter) in self._memory.items():
            if isinstance(parameter.source, str):
                offset = f"system * {plan.words}"
            elif key in self._own or isinstance(parameter.source, Copy):
                self._sizes.append(
                    parameter.source.buffer.length if isinstance(parameter.source, Copy) else self._own[key]
                )
                offset = f"{'system' if key in self._own else 'int64(cuda.blockIdx.x)'} * size{len(self._sizes) - 1}"
            else:
                offset = "0"
            pointers.append(f"{name} = shift(all_{name}, {offset})")
        named = {name: self._memory[Copy(buffer, 0)][0] for name, buffer in plan.vectors.items() if "." not in name}
        named |= {"integers": self._memory["scalars", "integers"][0]}
        self._sizes.append(plan.vectors["b"].length)
        system = [
            *pointers,
            *(f"{name} = {value}" for name, value in named.items()),
            "sections = 0",
            f"while integers[{PHASE_WORD}] != 0:",
            *indent(calls),
            "    sections += 1",
            "    if sections % 1024 == 0 and cuda.syncthreads_or(int32(cuda.threadIdx.x == 0 and cancel[0] != 0)):",
            "        return",
            f"for i in range(cuda.threadIdx.x, size{len(self._sizes) - 1}, {self._block}):",
            *indent(settle),
            "cuda.syncthreads()",
        ]
        parameters = [
            *(f"all_{name}" for name, _ in self._memory.values()),
            *(f"size{k}" for k in range(len(self._sizes))),
        ]
        kernel = [f"def solve_many(systems, cancel, {', '.join(parameters)}):"]
        kernel += indent(["for system in range(cuda.blockIdx.x, systems, cuda.gridDim.x):", *indent(system)])
        return "\n".join([*functions, *kernel, ""])

    def run(
        self, words: NDArray[np.int64], own: Mapping[Any, int], held: ExitStack, cancellation: Cancellation
    ) -> None:
        """`words` has a row of scalars for each system, which it leaves as they end. `own` gives addresses."""
        engine, stream, systems = self._engine, self._engine.stream, len(words)
        types = [Pointer(parameter.dtype) for _, parameter in self._memory.values()]
        signature: tuple[Any, ...] = (INT, Pointer(INT), *types, *[INT] * len(self._sizes))
        source = KernelSource(
            "solve_many", self._text, signature, LIBRARY, (self._block, _BLOCKS_AN_SM * BLOCK // max(self._block, 64))
        )
        callees = {writer.callee for writer in self._writers} - {None}
        kernel = load_wrapper(stream.device, source, callees.pop()) if callees else load_kernel(stream.device, source)
        grid = min(systems, kernel.resident_blocks(self._block))

        scalars = held.enter_context(DeviceMemory.holding(stream, words))
        cancel, addresses = held.enter_context(MappedWords(stream.device, 1)), []
        for key, (_, parameter) in self._memory.items():
            if key in self._own:
                addresses.append(own[key])
            elif isinstance(parameter.source, Copy):
                addresses.append(
                    held.enter_context(DeviceMemory(stream, grid * parameter.source.buffer.nbytes)).address
                )
            else:
                addresses.append(
                    scalars.address if isinstance(parameter.source, str) else engine.address_of(parameter.source)
                )
        arguments = (systems, cancel.address, *addresses, *self._sizes)
        try:
            cancellation.reach(lambda: cancel.words.fill(1))
            Launch("solve_many", kernel, (grid, 1, 1), (self._block, 1, 1), arguments).enqueue(stream)
            stream.wait("solving a batch")
        except KeyboardInterrupt:
            cancel.words[0] = 1
            stream.wait("stopping a batch")
            raise
        finally:
            cancellation.reach(None)
        cancellation.check()
        stream.download(words, scalars.address)
        stream.wait("reading a batch's outcomes")
