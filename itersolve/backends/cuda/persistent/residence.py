"""Chooses what each block keeps in shared memory while it iterates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.persistent.grid import Grid
from itersolve.backends.cuda.persistent.writer import PersistentWriter
from itersolve.compiler.plan import Buffer, Stage
from itersolve.compiler.stage_writer import Copy, Parameter
from itersolve.compiler.workspace import Basis, Workspace

_ALIGNMENT = 16
_SMALL = 1024  # bytes of an array that every block takes whole, if it is not known which part it reads
Ranges = tuple[NDArray[np.int64], NDArray[np.int64]]  # of each block


@dataclass(eq=False)
class Resident:
    """The bytes of some memory that each block uses."""

    source: Any
    first: NDArray[np.int64]
    last: NDArray[np.int64]
    written: bool
    uses: list[tuple[Stage, str]] = field(default_factory=list)  # by the parameter's name
    offset: int = 0  # in shared memory

    @property
    def nbytes(self) -> int:
        most = int((self.last - self.first).max())
        return most + -most % _ALIGNMENT


def private_bytes(workspace: Workspace, grid: Grid) -> int:
    """Each block has its own rows of a basis, and its own copy of any other workspace."""
    if isinstance(workspace, Basis):
        return workspace.capacity * grid.share(workspace.length) * workspace.dtype.itemsize
    return workspace.nbytes


def choose_residents(iteration: Sequence[PersistentWriter], grid: Grid, start: int, end: int) -> list[Resident]:
    """Lays parts out between two offsets: first those that save the most traffic for their size."""
    exchanged = set() if grid.blocks == 1 else {b for writer in iteration for b in _exchanged(writer.stage)}
    written = {place.buffer for writer in iteration for place in writer.stage.writes}
    parts: dict[Any, Resident] = {}
    for writer in iteration:
        known = _known_ranges(writer.stage, grid)
        for parameter in writer.arguments:
            source = parameter.source
            if isinstance(source, Copy) and source.buffer in exchanged:
                continue
            if (ranges := _byte_ranges(parameter, grid, known)) is not None:
                key = id(source) if isinstance(source, np.ndarray) else source, ranges[0].tobytes(), ranges[1].tobytes()
                changes = isinstance(source, Workspace) or (isinstance(source, Copy) and source.buffer in written)
                parts.setdefault(key, Resident(source, *ranges, changes)).uses.append((writer.stage, parameter.name))
    residents = []
    for part in sorted(parts.values(), key=lambda p: (p.nbytes > _SMALL, -len(p.uses) - p.written, p.nbytes)):
        part.offset = start + -start % _ALIGNMENT
        if part.nbytes and part.offset + part.nbytes <= end:
            residents.append(part)
            start = part.offset + part.nbytes
    return residents


def _exchanged(stage: Stage) -> Iterator[Buffer]:
    """The vectors of which a block touches other rows than its own."""
    yield from (place.buffer for place in stage.gathers.values())
    if any(node.op == "sweep" for node in stage.products):
        yield from (place.buffer for place in stage.writes)


def _known_ranges(stage: Stage, grid: Grid) -> dict[int, Ranges]:
    """The entries that each block reads, by the constant array's identity."""
    rows = grid.rows(stage.length)
    used: list[tuple[Any, Any, Any]] = [part for matrix in stage.matrices for part in matrix.parts(*rows)]
    used += [(node.detail, *rows) for node in stage.operands]
    for node in stage.products:
        if node.op == "sweep":
            used += [(node.detail.rows, *rows), (node.detail.weights, *rows)]
        if node.args[0].op == "operand":
            used.append((node.args[0].detail, *_whole(node.args[0].detail.size, grid)))
    known: dict[int, Ranges] = {}
    for array, first, last in used:
        earlier = known.get(id(array), (first, last))
        known[id(array)] = np.minimum(earlier[0], first), np.maximum(earlier[1], last)
    return known


def _whole(size: int, grid: Grid) -> Ranges:
    return np.zeros(grid.blocks, np.int64), np.full(grid.blocks, size, np.int64)


def _byte_ranges(parameter: Parameter, grid: Grid, known: dict[int, Ranges]) -> Ranges | None:
    source = parameter.source
    if isinstance(source, Workspace):
        bounds = private_bytes(source, grid) * np.arange(grid.blocks + 1, dtype=np.int64)
        return bounds[:-1], bounds[1:]
    if isinstance(source, Copy):
        first, last = grid.rows(source.buffer.length)
    elif isinstance(source, np.ndarray) and (id(source) in known or source.nbytes <= _SMALL or grid.blocks == 1):
        first, last = known.get(id(source)) or _whole(source.size, grid)
    else:
        return None
    first, last = (parameter.dtype.itemsize * bound.astype(np.int64) for bound in (first, last))
    return first - first % 4, last + -last % 4  # they are copied by words
