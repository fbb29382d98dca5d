"""The table that each block of the persistent kernel follows.

Word 0 says where the moves begin, and word `phase` where that phase's first stage does. A move is an address in
device memory, one in shared memory, the bytes to fetch and the bytes to put back; a zero ends the list. A stage is a
header, the block's range of rows, and its arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.persistent.grid import Grid
from itersolve.backends.cuda.persistent.residence import Resident, private_bytes
from itersolve.backends.cuda.persistent.writer import PersistentWriter
from itersolve.compiler.plan import Stage
from itersolve.compiler.stage_writer import Parameter
from itersolve.compiler.workspace import Basis, Workspace

KIND, NEXT, COUNT, TIME = range(4)
HEADER, MOVE_WORDS = 4, 4


def table_words(writers: Sequence[PersistentWriter], body: int) -> int:
    """With room to move every argument of an iteration."""
    moves = sum(p.is_pointer for writer in writers if writer.stage.phase == body for p in writer.arguments)
    stages = sum(HEADER + 2 + len(writer.arguments) for writer in writers)
    return 1 + writers[-1].stage.phase + stages + MOVE_WORDS * moves + 1


class Table:
    def __init__(self, grid: Grid, words: int, address_of: Callable[[Any], int]) -> None:
        self._grid, self._address_of = grid, address_of
        self.words = np.zeros((grid.blocks + 1, words), np.int64)  # the last row marks addresses in shared memory
        self.places: dict[Stage, int] = {}
        self._filled = 0

    def fill(self, writers: Sequence[PersistentWriter], kinds: dict[str, int], residents: list[Resident]) -> None:
        self._filled = 1 + writers[-1].stage.phase
        homes, link = {use: part for part in residents for use in part.uses}, 0
        for writer in writers:
            stage = writer.stage
            self.words[:-1, stage.phase if stage.number == 1 else link] = self.places[stage] = self._filled
            link = self._filled + NEXT
            self._append(kinds[writer.definition("stage")], 0, 0, 0, *self._grid.rows(stage.length))
            for parameter in writer.arguments:
                self._append_argument(stage, parameter, homes.get((stage, parameter.name)))
        self.words[:-1, 0] = self._filled
        for part in residents:
            nbytes = part.last - part.first
            self._append(self._address_of(part.source) + part.first)
            self._append(part.offset, in_shared=True)
            self._append(nbytes, nbytes * part.written)

    def packed(self) -> NDArray[np.int64]:
        """The first block's table; the marks; for each word, where the other blocks' differences begin; and those."""
        first, marks = self.words[0], self.words[-1]
        differences, which = np.unique((self.words[:-1] - first).T, axis=0, return_inverse=True)
        return np.concatenate([first, marks, 3 * len(first) + self._grid.blocks * which.ravel(), differences.ravel()])

    def _append_argument(self, stage: Stage, parameter: Parameter, home: Resident | None) -> None:
        """A pointer is moved so that the stage can index it as if all of the array were there."""
        source, grid = parameter.source, self._grid
        if isinstance(source, int):
            self._append(grid.share(stage.length) if parameter.name == "n" else source)
            return
        address: Any = self._address_of(source) if home is None else home.offset - home.first
        if isinstance(source, Workspace):
            address = address + private_bytes(source, grid) * np.arange(grid.blocks)
        if isinstance(source, Basis):
            address = address - grid.rows(source.length)[0] * source.dtype.itemsize
        self._append(address, in_shared=home is not None)

    def _append(self, *columns: Any, in_shared: bool = False) -> None:
        for column in columns:
            self.words[:-1, self._filled], self.words[-1, self._filled] = column, in_shared
            self._filled += 1
