"""The table that each block of the persistent kernel follows.

Word 0 says where the moves begin, and word `phase` where that phase's first stage does. A move is an address in
device memory, one in shared memory, the bytes to fetch and the bytes to put back; a zero ends the list. A stage is a
header, the block's range of rows, and its arguments.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.persistent.grid import Grid
from itersolve.backends.cuda.persistent.residence import Resident, private_bytes
from itersolve.backends.cuda.persistent.writer import PersistentWriter
from itersolve.backends.cuda.writer import LANE_BITS
from itersolve.backends.engine import size_of
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.matrix import Rows
from itersolve.compiler.plan import Stage
from itersolve.compiler.stage_writer import Parameter, Source
from itersolve.compiler.workspace import Basis, Workspace

KIND, NEXT, COUNT, TIME = range(4)
HEADER, MOVE_WORDS = 4, 4


def table_words(writers: Sequence[PersistentWriter], body: int) -> int:
    """With room to move every argument of an iteration."""
    moves = sum(p.is_pointer for writer in writers if writer.stage.phase == body for p in writer.arguments)
    stages = sum(HEADER + 2 + len(writer.arguments) for writer in writers)
    return 1 + writers[-1].stage.phase + stages + MOVE_WORDS * moves + 1


class Table:
    """It lacks the addresses in device memory, so it serves every solve of the same sizes."""

    def __init__(
        self,
        kinds: dict[PersistentWriter, int],
        words: int,
        bindings: Bindings,
        grid: Grid,
        lanes: dict[Stage, Rows],
        residents: list[Resident],
    ) -> None:
        self.residents, self.places = residents, dict[Stage, int]()
        self._addressed: dict[int, Source] = {}  # the words to which an address must be added
        self._words = np.zeros((words, grid.blocks), np.int64)
        self._in_shared = np.zeros(words, np.int64)
        self._filled = 1 + max(writer.stage.phase for writer in kinds)
        homes, link = {use: part for part in residents for use in part.uses}, 0
        for writer, kind in kinds.items():
            stage, bounds = writer.stage, grid.bounds(writer.stage.space, bindings)
            self._words[stage.phase if stage.number == 1 else link] = self.places[stage] = self._filled
            link = self._filled + NEXT
            self._append(kind, 0, 0, 0, bounds[:-1], bounds[1:])
            for parameter in writer.arguments:
                if parameter.is_pointer:
                    self._append_pointer(parameter, homes.get((stage, parameter.name)), bindings, grid)
                elif parameter.source == LANE_BITS:
                    self._append(np.log2(lanes[stage]).astype(np.int64))
                elif parameter.name == "n":
                    self._append(grid.share(stage.space, bindings))
                else:
                    self._append(size_of(parameter.source, bindings))
        self._words[0] = self._filled
        for part in residents:
            self._addressed[self._filled], self._in_shared[self._filled + 1] = part.source, True
            nbytes = part.last - part.first
            self._append(part.first, part.offset, nbytes, nbytes * part.written)
        self._packed = self._pack()
        del self._words

    def packed(self, address_of: Callable[[Source], int]) -> NDArray[np.int64]:
        packed = self._packed.copy()
        packed[list(self._addressed)] += list(map(address_of, self._addressed.values()))
        return packed

    @property
    def nbytes(self) -> int:
        return self._packed.nbytes

    def _pack(self) -> NDArray[np.int64]:
        """The first block's table; marks for addresses in shared memory; for each word, where the other blocks'
        differences begin; and those."""
        (words, blocks), first = self._words.shape, self._words[:, 0]
        differences: dict[bytes, int] = {}
        which = [differences.setdefault(row.tobytes(), len(differences)) for row in self._words - first[:, None]]
        starts = 3 * words + blocks * np.array(which, np.int64)
        return np.concatenate([first, self._in_shared, starts, np.frombuffer(b"".join(differences), np.int64)])

    def _append_pointer(self, parameter: Parameter, home: Resident | None, bindings: Bindings, grid: Grid) -> None:
        """It is moved so that the stage can index it as if all of the array were there."""
        source = parameter.source
        offset: Rows | int = 0
        if home is None:
            self._addressed[self._filled] = source
        else:
            self._in_shared[self._filled], offset = True, home.offset - home.first
        if isinstance(source, Workspace):
            offset = offset + private_bytes(source, bindings, grid) * np.arange(grid.blocks)
        if isinstance(source, Basis):
            offset = offset - grid.bounds(source.space, bindings)[:-1] * source.dtype.itemsize
        self._append(offset)

    def _append(self, *words: Rows | int) -> None:
        for word in words:
            self._words[self._filled] = word
            self._filled += 1
