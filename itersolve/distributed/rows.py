"""A rank's rows of a distributed matrix, and the rows that it borrows from others for a product or an adjoint."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, signed
from itersolve.distributed.arrays import copy_and_add, copy_into, distinct, joined, part_of, picked, ranges
from itersolve.distributed.numbering import Numbering, Partition, spread
from itersolve.distributed.split import Split
from itersolve.gpu.memory import Array
from itersolve.sparse.block_matrix import BlockMatrix, in_blocks
from itersolve.sparse.limits import check_entries
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.support.dtypes import INDEX, INT, DType, HostArray
from itersolve.support.ranks import Routes


@dataclass(frozen=True, eq=False)
class LocalRows:
    """Its partitions and numberings count nodes, which are the rows and columns of its blocks."""

    blocks: BlockMatrix
    rows: Partition
    columns: Numbering

    @property
    def split(self) -> Split:
        return Split.of(self.blocks.pattern, self.columns)

    def astype(self, dtype: DType) -> LocalRows:
        return replace(self, blocks=self.blocks.astype(dtype))

    def renumbered(self, columns: Numbering) -> LocalRows:
        """In a numbering that has all its ghosts."""
        old = self.blocks.pattern
        if columns.size == self.columns.size:
            return replace(self, columns=columns)

        def make() -> Pattern:
            numbers = renumbered(old, self.columns, columns)
            return Pattern.made(old.queue, (old.shape[0], columns.size), old.starts, numbers, old.longest_row)

        return LocalRows(replace(self.blocks, pattern=old.derived(columns, make)), self.rows, columns)

    def in_blocks(self, size: int) -> LocalRows:
        """Of a square matrix of single entries, whose shares are all whole nodes."""
        if size == 1:
            return self

        def numberings() -> tuple[Numbering, Numbering]:
            nodes = Numbering(
                Partition(self.rows.ranks, self.rows.bounds // size), distinct(self.columns.ghosts // size)
            )
            return nodes, Numbering(self.rows, spread(nodes.ghosts, size))

        nodes, entries = self.blocks.pattern.derived((Numbering, self.columns, size), numberings)
        whole = self.renumbered(entries).blocks
        return LocalRows(in_blocks(SparseMatrix(whole.pattern, whole.values), size), nodes.partition, nodes)

    def padded(self, rows: Numbering) -> BlockMatrix:
        """With an empty row for each ghost of that numbering."""
        old = self.blocks.pattern
        lower, higher = np.zeros(rows.before, INDEX), np.full(len(rows.ghosts) - rows.before, old.entries, INDEX)
        starts = joined(old.queue, [lower, old.starts, higher], INDEX)
        pattern = Pattern.made(old.queue, (rows.size, self.columns.size), starts, old.columns, old.longest_row)
        return replace(self.blocks, pattern=pattern)

    def squared_off(self) -> BlockMatrix:
        """Of a square matrix, so that a serial kernel finds its diagonal."""
        return self.padded(self.columns)

    def adjoint(self) -> LocalRows:
        """Each rank borrows every row that has an entry in its columns."""
        (nodes, ghosts), owners = self.split.ghost_entries, self.columns.partition.owners(self.columns.ghosts)
        to, lent = np.divmod(distinct(owners[ghosts] * self.rows.own + nodes), self.rows.own)
        borrowed = Numbering(self.rows, self.rows.ranks.trade(lent + self.rows.first, self.rows.routes_to(to)))
        loan = Loan.of(self, borrowed)
        own_columns, _ = Split.of(loan.pattern, loan.columns).parts_of(loan.with_borrowed(self.blocks))
        del loan  # to make room for the sort
        return LocalRows(own_columns.adjoint(), self.columns.partition, borrowed)


@dataclass(frozen=True, eq=False)
class Loan:
    """A matrix's own rows among some that are borrowed from other ranks. It serves any values on the same pattern."""

    pattern: Pattern
    columns: Numbering
    lent: tuple[HostArray, HostArray]  # the first entry and the length of each row that it sends, among its own
    routes: Routes  # they count entries
    entries_before: int  # its own

    @classmethod
    def of(cls, matrix: LocalRows, rows: Numbering) -> Loan:
        """It has a row for each of `rows`."""
        old, queue, trade = matrix.blocks.pattern, matrix.blocks.queue, rows.partition.ranks.trade
        wanted, routes = rows.exchange
        firsts, ends = picked(queue, old.starts, np.concatenate([wanted, wanted + 1])).astype(INT).reshape(2, -1)
        lengths = trade(ends - firsts, routes)
        sent_before, received_before = (np.cumsum(np.append(0, each)) for each in (ends - firsts, lengths))
        routes = routes.through(sent_before.item, received_before.item)
        borrowed = trade(matrix.columns.to_global(picked(queue, old.columns, ranges(firsts, ends - firsts))), routes)
        check_entries(old.entries + len(borrowed), "a rank's part of a level of multigrid")

        columns = Numbering.with_ghosts_among(matrix.columns.partition, matrix.columns.ghosts, borrowed)
        local, lower = columns.to_local(borrowed), int(received_before[rows.before])
        numbers = joined(queue, [local[:lower], renumbered(old, matrix.columns, columns), local[lower:]], INDEX)
        own_starts = shifted(old, 0, old.shape[0], lower)
        others = received_before[: rows.before], received_before[rows.before + 1 :] + old.entries
        starts = joined(queue, [others[0].astype(INDEX), own_starts, others[1].astype(INDEX)], INDEX)
        longest = max(old.longest_row, int(lengths.max(initial=0)))
        pattern = Pattern.made(queue, (rows.size, columns.size), starts, numbers, longest)
        return cls(pattern, columns, (firsts, ends - firsts), routes, lower)

    def with_borrowed(self, own: BlockMatrix) -> BlockMatrix:
        lower, higher = self._borrowed(own, 0)
        values = joined(own.queue, [lower, own.values, higher], own.values.dtype)
        return replace(own, pattern=self.pattern, values=values)

    def fill_in_borrowed(self, matrix: BlockMatrix) -> None:
        """It is on this pattern, and has the values of its own rows."""
        lower, higher = self._borrowed(matrix, self.entries_before)
        for at, borrowed in ((0, lower), (matrix.values.size - higher.size, higher)):
            copy_into(matrix.queue, matrix.values, at, borrowed, 0, borrowed.size)

    def _borrowed(self, matrix: BlockMatrix, own_from: int) -> tuple[HostArray, HostArray]:
        """The values from lower ranks, and from higher ones. Its own are in `matrix`, from that entry on."""
        size, (firsts, lengths) = matrix.height * matrix.width, self.lent
        lent = picked(matrix.queue, matrix.values, ranges(size * (own_from + firsts), size * lengths))
        borrowed = self.columns.partition.ranks.trade(lent, self.routes.widened(size))
        return borrowed[: size * self.entries_before], borrowed[size * self.entries_before :]


def own_rows_of(matrix: BlockMatrix, rows: Numbering) -> BlockMatrix:
    """Of one that has a row for each ghost too."""
    if not len(rows.ghosts):
        return matrix
    old, queue, size = matrix.pattern, matrix.queue, matrix.height * matrix.width
    first, end = picked(queue, old.starts, np.array([rows.before, rows.before + rows.own])).tolist()
    starts, columns = shifted(old, rows.before, rows.own, -first), part_of(queue, old.columns, first, end)
    pattern = Pattern.made(queue, (rows.own, old.shape[1]), starts, columns, old.longest_row)
    return replace(matrix, pattern=pattern, values=part_of(queue, matrix.values, first * size, end * size))


def shifted(pattern: Pattern, first: int, rows: int, addend: int) -> Array:
    """The starts of so many rows, and the end of the last, once their entries have moved."""
    if not addend and rows == pattern.shape[0]:
        return pattern.starts
    starts = pattern.queue.empty(rows + 1, INDEX)
    pattern.queue.run(copy_and_add, rows + 1, pattern.starts, first, addend, starts, 0)
    return starts


def renumbered(pattern: Pattern, old: Numbering, new: Numbering) -> Array:
    """Its columns."""
    if new.size == old.size:
        return pattern.columns
    queue = pattern.queue
    ghosts, columns = queue.take(new.to_local(old.ghosts), INDEX), queue.empty(pattern.entries, INDEX)
    queue.run(renumber_columns, pattern.entries, pattern.columns, old.before, old.own, ghosts, new.before, columns)
    return columns


@SetUpKernel
def renumber_columns(
    first: int,
    end: int,
    step: int,
    columns: Indices,
    before: int,
    own: int,
    ghosts: Indices,
    new_before: int,
    new_columns: Indices,
) -> None:
    for k in range(first, end, step):
        column = signed(columns[k])
        if before <= column < before + own:
            new_columns[k] = column - before + new_before
        else:
            new_columns[k] = ghosts[column if column < before else column - own]
