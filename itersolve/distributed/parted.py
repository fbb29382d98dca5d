"""A rank's rows as a plan multiplies by them: parted into the entries in its own columns, and those in its ghosts'."""

from __future__ import annotations

from dataclasses import dataclass, replace

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, signed
from itersolve.distributed.numbering import Numbering, Partition
from itersolve.distributed.rows import LocalRows
from itersolve.distributed.split import Split, lower_ghosts, row_of_values
from itersolve.sparse.block_matrix import BlockMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.support.dtypes import INDEX


@dataclass(frozen=True, eq=False)
class PartedRows:
    """To keep each entry once, it does not hold the whole rows. Set-up joins them again when it needs them."""

    own: BlockMatrix
    ghosts: BlockMatrix
    split: Split
    rows: Partition
    columns: Numbering

    @classmethod
    def of(cls, whole: LocalRows) -> PartedRows:
        return cls(*whole.split.parts_of(whole.blocks), whole.split, whole.rows, whole.columns)

    def joined(self, columns: Numbering | None = None) -> LocalRows:
        """In its own numbering, or in one that has all its ghosts."""
        own, ghosts, queue, columns = self.own, self.ghosts, self.own.queue, columns or self.columns
        if not len(columns.ghosts):
            return LocalRows(own, self.rows, columns)
        entries, work = own.pattern.entries + ghosts.pattern.entries, own.pattern.mean_row
        starts, numbers = queue.empty(own.nodes + 1, INDEX), queue.empty(entries, INDEX)
        values = queue.empty(own.values.size + ghosts.values.size, own.values.dtype)
        places = self.split.before, columns.before, queue.take(columns.to_local(self.columns.ghosts), INDEX)
        indices = *own.parts[:2], *ghosts.parts[:2]
        queue.run(join_columns, own.nodes + 1, *indices, *places, own.nodes, starts, numbers, work=work)
        parts = own.pattern.starts, own.values, *ghosts.parts, self.split.before, own.height, own.width
        queue.run(join_values, own.rows, *parts, starts, values, work=work * own.width)
        pattern = Pattern.made(queue, (own.nodes, columns.size), starts, numbers, own.pattern.longest_row)
        return LocalRows(replace(own, pattern=pattern, values=values), self.rows, columns)


@SetUpKernel
def join_columns(
    first: int,
    end: int,
    step: int,
    own_starts: Indices,
    own_columns: Indices,
    ghost_starts: Indices,
    ghost_columns: Indices,
    before: int,
    new_before: int,
    new_ghosts: Indices,
    nodes: int,
    starts: Indices,
    columns: Indices,
) -> None:
    for node in range(first, end, step):
        own, ghost = signed(own_starts[node]), signed(ghost_starts[node])
        starts[node] = own + ghost
        if node < nodes:
            own_end = signed(own_starts[node + 1])
            higher = ghost + lower_ghosts(ghost_starts, ghost_columns, node, before)
            for k in range(own, own_end):
                columns[k + higher] = signed(own_columns[k]) + new_before
            for k in range(ghost, signed(ghost_starts[node + 1])):
                columns[k + (own if k < higher else own_end)] = new_ghosts[ghost_columns[k]]


@SetUpKernel
def join_values(
    first: int,
    end: int,
    step: int,
    own_starts: Indices,
    own_values: Values,
    ghost_starts: Indices,
    ghost_columns: Indices,
    ghost_values: Values,
    before: int,
    height: int,
    width: int,
    starts: Indices,
    values: Values,
) -> None:
    for row in range(first, end, step):
        node = row // height if height > 1 else row
        lower = lower_ghosts(ghost_starts, ghost_columns, node, before) * width
        target, length = row_of_values(starts, node, row, height, width)
        own, own_length = row_of_values(own_starts, node, row, height, width)
        ghost, _ = row_of_values(ghost_starts, node, row, height, width)
        for k in range(own_length):
            values[target + lower + k] = own_values[own + k]
        for k in range(length - own_length):
            values[target + (k if k < lower else k + own_length)] = ghost_values[ghost + k]
