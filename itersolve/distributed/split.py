"""Parts a rank's rows into the entries in its own columns and those in its ghosts' columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, signed
from itersolve.distributed.numbering import Numbering
from itersolve.sparse.block_matrix import BlockMatrix, block_row
from itersolve.sparse.pattern import Pattern, survey
from itersolve.sparse.scan import exclusive_scan
from itersolve.support.dtypes import INDEX, INT, HostArray


@dataclass(frozen=True, eq=False)
class Split:
    """Each part counts its columns from 0. It serves any values on the pattern, and needs no other rank."""

    own: Pattern
    ghosts: Pattern
    before: int  # the ghosts' columns that come before its own

    @classmethod
    def of(cls, whole: Pattern, columns: Numbering) -> Split:
        return whole.derived((Split, columns), lambda: cls._made(whole, columns))

    @classmethod
    def _made(cls, whole: Pattern, columns: Numbering) -> Split:
        queue, nodes, given = whole.queue, whole.shape[0], (whole.starts, whole.columns, columns.before, columns.own)
        ghost_starts = queue.zeros(nodes + 1, INDEX)
        if not len(columns.ghosts):
            # A copy, or the two would hold each other. Its block size is that of any other rank's own part.
            own = replace(whole, blocksize=1, _derived={})
            return cls(own, Pattern.made(queue, (nodes, 0), ghost_starts, queue.empty(0, INDEX), 0), 0)
        queue.run(count_ghosts, nodes, *given, ghost_starts)
        entries, longest, _ = exclusive_scan(queue, ghost_starts)
        ghost_columns, own_columns = queue.empty(entries, INDEX), queue.empty(whole.entries - entries, INDEX)
        own_starts = queue.empty(nodes + 1, INDEX)
        parts = ghost_starts, ghost_columns, own_starts, own_columns
        queue.run(part_columns, nodes + 1, *given, nodes, *parts, work=whole.mean_row)
        own = Pattern.made(queue, (nodes, columns.own), own_starts, own_columns, whole.longest_row)
        ghosts = Pattern.made(queue, (nodes, len(columns.ghosts)), ghost_starts, ghost_columns, longest)
        return cls(own, ghosts, columns.before)

    @cached_property
    def surveyed(self) -> Pattern:
        """The own part of a square matrix, with its diagonal and all else that a solver's own matrix needs."""
        own = self.own
        return own if own.diagonal_at.size else survey(own.queue, own.shape, own.starts, own.columns).pattern

    @cached_property
    def ghost_entries(self) -> tuple[HostArray, HostArray]:
        """The row and the ghost of each."""
        if not self.ghosts.entries:
            return np.empty(0, INT), np.empty(0, INT)
        lengths = np.diff((read := self.ghosts.queue.read)(self.ghosts.starts))
        rows = np.flatnonzero(lengths)
        return np.repeat(rows, lengths[rows]), read(self.ghosts.columns).astype(INT)

    @cached_property
    def interior(self) -> tuple[int, int]:
        """The longest range of rows that have no ghosts."""
        borders = np.concatenate([[-1], self.ghost_entries[0], [self.own.shape[0]]])
        widest = int(np.argmax(np.diff(borders)))
        return int(borders[widest]) + 1, int(borders[widest + 1])

    def parts_of(self, whole: BlockMatrix) -> tuple[BlockMatrix, BlockMatrix]:
        queue, size, dtype = whole.queue, whole.height * whole.width, whole.values.dtype
        own, ghosts = whole.values, queue.empty(self.ghosts.entries * size, dtype)
        if self.ghosts.entries:
            own = queue.empty(self.own.entries * size, dtype)
            given = *whole.parts, whole.height, whole.width, self.before, self.own.starts, self.ghosts.starts
            queue.run(part_values, whole.rows, *given, own, ghosts, work=whole.pattern.mean_row * whole.width)
        return replace(whole, pattern=self.own, values=own), replace(whole, pattern=self.ghosts, values=ghosts)


@SetUpKernel
def count_ghosts(
    first: int, end: int, step: int, starts: Indices, columns: Indices, before: int, own: int, counts: Indices
) -> None:
    """They are at the two ends of a row."""
    for node in range(first, end, step):
        start, high = signed(starts[node]), signed(starts[node + 1])
        low, length = start + lower_ghosts(starts, columns, node, before), high - start
        while low < high and signed(columns[high - 1]) >= before + own:
            high -= 1
        counts[node] = length - (high - low)


@SetUpKernel
def part_columns(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    before: int,
    own: int,
    nodes: int,
    ghost_starts: Indices,
    ghost_columns: Indices,
    own_starts: Indices,
    own_columns: Indices,
) -> None:
    for node in range(first, end, step):
        ghost = signed(ghost_starts[node])
        own_starts[node] = signed(starts[node]) - ghost
        for k in range(signed(starts[node]), signed(starts[min(node + 1, nodes)])):
            column = signed(columns[k])
            if before <= column < before + own:
                own_columns[k - ghost] = column - before
            else:
                ghost_columns[ghost] = column if column < before else column - own
                ghost += 1


@SetUpKernel
def part_values(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    height: int,
    width: int,
    before: int,
    own_starts: Indices,
    ghost_starts: Indices,
    own_values: Values,
    ghost_values: Values,
) -> None:
    for row in range(first, end, step):
        node = row // height if height > 1 else row
        lower = lower_ghosts(starts, columns, node, before) * width
        source, length = row_of_values(starts, node, row, height, width)
        own, own_length = row_of_values(own_starts, node, row, height, width)
        ghost, _ = row_of_values(ghost_starts, node, row, height, width)
        for k in range(own_length):
            own_values[own + k] = values[source + lower + k]
        for k in range(length - own_length):
            ghost_values[ghost + k] = values[source + (k if k < lower else k + own_length)]


def lower_ghosts(starts: Indices, columns: Indices, node: int, before: int) -> int:
    """How many of a node's entries are in the columns of lower ranks. They come first, whole or parted."""
    start, count = signed(starts[node]), 0
    while start + count < signed(starts[node + 1]) and signed(columns[start + count]) < before:
        count += 1
    return count


def row_of_values(starts: Indices, node: int, row: int, height: int, width: int) -> tuple[int, int]:
    """Where those of one of a node's rows begin, and how many they are."""
    origin, stride = block_row(starts, node, height, width)
    return origin + (row - node * height) * stride + signed(starts[node]) * width, stride
