"""Chooses what each block keeps in shared memory while it iterates."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from itersolve.backends.cuda.persistent.grid import Grid
from itersolve.backends.cuda.persistent.writer import PersistentWriter
from itersolve.compiler.bindings import Bindings, Input
from itersolve.compiler.matrix import Rows
from itersolve.compiler.plan import Buffer, Stage
from itersolve.compiler.stage_writer import Copy, Parameter, Source
from itersolve.compiler.workspace import Basis, Workspace
from itersolve.gpu.arrays import DeviceArray

_ALIGNMENT = 16
_SMALL = 1024  # bytes of an array that every block takes whole, if it is not known which part it reads

Ranges = tuple[Rows, Rows]  # of each block
KnownRanges = dict[Stage, dict[int, Ranges]]  # the entries that each block reads, by the array's number


@dataclass(eq=False)
class Resident:
    """The bytes of some memory that each block uses."""

    source: Source
    first: Rows
    last: Rows
    written: bool
    uses: list[tuple[Stage, str]] = field(default_factory=list)  # by the parameter's name
    offset: int = 0  # in shared memory

    def __post_init__(self) -> None:
        most = int((self.last - self.first).max())
        self.nbytes = most + -most % _ALIGNMENT


def private_bytes(workspace: Workspace, bindings: Bindings, grid: Grid) -> int:
    """Each block has its own rows of a basis, and its own copy of any other workspace."""
    if isinstance(workspace, Basis):
        return bindings[workspace].capacity * grid.share(workspace.space, bindings) * workspace.dtype.itemsize
    return bindings[workspace].nbytes


def matrix_ranges(iteration: Sequence[Stage], bindings: Bindings, grid: Grid) -> KnownRanges:
    """All that the choice takes from the data, apart from sizes."""
    known: KnownRanges = {}
    for stage in iteration:
        known[stage] = ranges = dict[int, Ranges]()
        for matrix in () if stage.is_in_order else stage.matrices:  # there, any block may take any row
            for array, first, last in bindings[matrix].parts(grid.bounds(stage.space, bindings)):
                _widen(ranges, bindings.number_of(array), (first, last))
    return known


def ranges_in_brief(iteration: Sequence[Stage], bindings: Bindings, grid: Grid) -> list[Hashable]:
    """Beside the sizes, it tells one set of `matrix_ranges` from another."""
    if grid.blocks == 1:  # it reads all that is in use
        return [bindings[matrix].nbytes for stage in iteration for matrix in stage.matrices]
    known = matrix_ranges(iteration, bindings, grid).values()
    return [(number, first.tobytes(), last.tobytes()) for own in known for number, (first, last) in own.items()]


def choose_residents(
    iteration: Sequence[PersistentWriter], bindings: Bindings, grid: Grid, known: KnownRanges, room: range
) -> list[Resident]:
    """Lays parts out within a range of offsets: first those that save the most traffic for their size."""
    exchanged = set() if grid.blocks == 1 else {b for writer in iteration for b in _exchanged(writer.stage)}
    written = {place.buffer for writer in iteration for place in writer.stage.writes}
    parts: dict[object, Resident] = {}
    for writer in iteration:
        entries = _with_operands(writer.stage, bindings, grid, known[writer.stage])
        for parameter in writer.arguments:
            source = parameter.source
            if not parameter.is_pointer or (isinstance(source, Copy) and source.buffer in exchanged):
                continue
            if (ranges := _byte_ranges(parameter, bindings, grid, entries)) is not None:
                key = source, ranges[0].tobytes(), ranges[1].tobytes()
                changes = isinstance(source, Workspace) or (isinstance(source, Copy) and source.buffer in written)
                parts.setdefault(key, Resident(source, *ranges, changes)).uses.append((writer.stage, parameter.name))
    residents, start = [], room.start
    for part in sorted(parts.values(), key=lambda p: (p.nbytes > _SMALL, -len(p.uses) - p.written, p.nbytes)):
        part.offset = start + -start % _ALIGNMENT
        if part.nbytes and part.offset + part.nbytes <= room.stop:
            residents.append(part)
            start = part.offset + part.nbytes
    return residents


def _exchanged(stage: Stage) -> Iterator[Buffer]:
    """The vectors of which a block touches other rows than its own."""
    yield from (place.buffer for place in stage.gathers.values())
    if stage.scatters:
        yield from (place.buffer for place in stage.writes)


def _with_operands(stage: Stage, bindings: Bindings, grid: Grid, of_matrices: dict[int, Ranges]) -> dict[int, Ranges]:
    known, bounds = dict(of_matrices), grid.bounds(stage.space, bindings)
    own_rows = [node.detail for node in stage.operands]
    for node in stage.products:
        if node.traits.scatters:
            own_rows += [node.detail.rows, node.detail.weights]
        if (gathered := node.args[0]).is_operand:
            _widen(known, gathered.detail.number, _whole(bindings.length(gathered.space), grid))
    for array in own_rows:
        _widen(known, array.number, (bounds[:-1], bounds[1:]))
    return known


def _widen(known: dict[int, Ranges], number: int, ranges: Ranges) -> None:
    if (earlier := known.get(number)) is not None:
        ranges = np.minimum(earlier[0], ranges[0]), np.maximum(earlier[1], ranges[1])
    known[number] = ranges


def _whole(size: int, grid: Grid) -> Ranges:
    return np.zeros(grid.blocks, np.int64), np.full(grid.blocks, size, np.int64)


def _byte_ranges(parameter: Parameter, bindings: Bindings, grid: Grid, known: dict[int, Ranges]) -> Ranges | None:
    source = parameter.source
    if isinstance(source, Workspace):
        bounds = private_bytes(source, bindings, grid) * np.arange(grid.blocks + 1, dtype=np.int64)
        return bounds[:-1], bounds[1:]
    if isinstance(source, Copy):
        bounds = grid.bounds(source.buffer.space, bindings)
        first, last = bounds[:-1], bounds[1:]
    elif not isinstance(source, Input) or isinstance(array := bindings.array(source), DeviceArray):
        return None  # a user's own array may end within a word
    elif source.number in known or array.nbytes <= _SMALL or grid.blocks == 1:
        first, last = known.get(source.number) or _whole(array.size, grid)
    else:
        return None
    first, last = (parameter.dtype.itemsize * bound for bound in (first, last))
    return first - first % 4, last + -last % 4  # they are copied by words
