"""The blocks of a persistent kernel: how many, how large, and which rows each has."""

from dataclasses import dataclass, field

import numpy as np

from itersolve.backends.cuda.persistent.library import BLOCKS_PER_LANE
from itersolve.backends.cuda.shape import choose_lanes
from itersolve.compiler.bindings import Bindings, Space
from itersolve.compiler.matrix import Matrix, Rows
from itersolve.compiler.plan import Stage
from itersolve.gpu.device import Device

ONE_BLOCK_WORK = 12_000  # entries and rows in a stage, up to which a barrier across blocks costs more than it saves
ENTRIES_PER_LANE = 4  # while there are threads to spare
FEWEST_THREADS = 128  # so that several sums have a warp each
BUSY_THREADS = 256  # in a block, before another is added
MOST_THREADS = 512  # more would leave each too few registers
ROWS_PER_SECTOR = 4  # so that no two blocks write to one 32-byte sector
IMBALANCE = 1.25  # the busiest block's work over the mean, above which the rows are shared out by their entries
# Up to so much work per thread, spare lanes take a block's long rows sooner than sharing them out does.
LIGHT_WORK = 8
_LEAST_ROW_WORK = 5  # as a 2-D stencil: diagonals and row functions give 1 as their rows' length, whatever it is
_ROW_COST = 3  # of a row's vectors, in entries


@dataclass
class Grid:
    blocks: int
    threads: int
    uneven: dict[Space, Rows] = field(default_factory=dict)  # the bounds in spaces whose rows differ greatly in work

    def even_share(self, length: int) -> int:
        rows = -(-length // self.blocks)
        if self.blocks == 1 or rows <= ROWS_PER_SECTOR:
            return rows
        return -(-rows // ROWS_PER_SECTOR) * ROWS_PER_SECTOR

    def bounds(self, space: Space | None, bindings: Bindings) -> Rows:
        """Block `b` has the rows from `bounds[b]` up to `bounds[b + 1]`."""
        if space in self.uneven:
            return self.uneven[space]
        length = bindings.length(space)
        return np.minimum(self.even_share(length) * np.arange(self.blocks + 1, dtype=np.int64), length)

    def share(self, space: Space | None, bindings: Bindings) -> int:
        """The most rows that a block has."""
        return (
            int(np.diff(self.uneven[space]).max()) if space in self.uneven else self.even_share(bindings.length(space))
        )

    def lanes(self, stage: Stage, bindings: Bindings, device: Device) -> int | None:
        """None if each block has its own number."""
        if stage.is_in_order:
            return device.warp_size
        if stage.space in self.uneven and stage.matrices:
            return None
        spare_lanes = self.threads // max(self.share(stage.space, bindings), 1)
        return choose_lanes(*stage.row_lengths(bindings), device, spare_lanes, ENTRIES_PER_LANE)

    def lanes_of_blocks(self, stage: Stage, bindings: Bindings, device: Device) -> Rows:
        """Each goes by the mean of its own rows."""
        bounds = self.bounds(stage.space, bindings)
        rows = np.maximum(np.diff(bounds), 1)
        means = np.maximum.reduce([_entries(bindings[matrix], bounds) / rows for matrix in stage.matrices])
        pairs = zip(means.tolist(), (self.threads // rows).tolist(), strict=True)
        return np.array([choose_lanes(mean, mean, device, spare, ENTRIES_PER_LANE) for mean, spare in pairs])


def choose_grid(iteration: list[Stage], bindings: Bindings, device: Device) -> Grid:
    """At most one block per multiprocessor: any kernel that can be launched at all then fits on the card at once."""
    most = Grid(min(device.multiprocessors, BLOCKS_PER_LANE * device.warp_size), most_threads(device))
    if max(_work(stage, bindings) for stage in iteration) <= ONE_BLOCK_WORK:
        most.blocks = 1
    busy = [(bindings.length(stage.space), most.lanes(stage, bindings, device) or 1) for stage in iteration]
    blocks = max(1, min(most.blocks, -(-max(length * lanes for length, lanes in busy) // BUSY_THREADS)))
    grid = Grid(blocks, most.threads)
    if blocks > 1:
        _balance(grid, iteration, bindings)
    # Inner products with a basis take a warp for each vector.
    if not grid.uneven and not any(stage.dots for stage in iteration):
        threads = max(FEWEST_THREADS, *(grid.even_share(length) * lanes for length, lanes in busy))
        grid.threads = min(most.threads, threads + -threads % device.warp_size)
    return grid


def _balance(grid: Grid, iteration: list[Stage], bindings: Bindings) -> None:
    """A block keeps its rows in shared memory from stage to stage, so a space's heaviest matrix decides for all."""
    matrices = [matrix for stage in iteration for matrix in stage.matrices]
    heaviest = {matrix.rows: bindings[matrix] for matrix in sorted(matrices, key=lambda m: bindings[m].row_lengths)}
    for space, matrix in heaviest.items():
        bounds = grid.bounds(space, bindings)
        work = _entries(matrix, bounds) + _ROW_COST * np.diff(bounds)
        is_lopsided = work.max() > max(IMBALANCE * work[work > 0].mean(), LIGHT_WORK * grid.threads)
        if is_lopsided and matrix.entries_before(bounds) is not None:
            bounds = matrix.rows_of_equal_work(grid.blocks, _ROW_COST)
            grid.uneven[space] = np.append(bounds[:-1] // ROWS_PER_SECTOR * ROWS_PER_SECTOR, bounds[-1])


def _entries(matrix: Matrix, bounds: Rows) -> Rows:
    """Of each block."""
    before = matrix.entries_before(bounds)
    return np.diff(bounds * int(matrix.row_lengths[0]) if before is None else before)


def _work(stage: Stage, bindings: Bindings) -> float:
    """Its rows and its matrices' entries. Unlike the bytes moved, it does not depend on their values."""
    entries = sum(max(bindings[matrix].row_lengths[0], _LEAST_ROW_WORK) for matrix in stage.matrices)
    return bindings.length(stage.space) * (1 + entries)


def most_threads(device: Device) -> int:
    return min(MOST_THREADS, device.largest_block)
