"""The blocks of a persistent kernel: how many, how large, and which rows each has."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.persistent.library import BLOCKS_A_LANE
from itersolve.backends.cuda.shape import choose_lanes
from itersolve.compiler.plan import Stage
from itersolve.gpu.device import Device

ONE_BLOCK_WORK = 12_000  # entries and rows in a stage, up to which a barrier across blocks costs more than it saves
ENTRIES_A_LANE = 4  # while there are threads to spare
FEWEST_THREADS = 128  # so that several sums have a warp each
BUSY_THREADS = 256  # in a block, before another is added
MOST_THREADS = 512  # more would leave each too few registers
_ROWS_A_SECTOR = 4
_LEAST_ROW_WORK = 5  # as a 2-D stencil: diagonals and row functions give 1 as their rows' length, whatever it is


class Grid(NamedTuple):
    blocks: int
    threads: int

    def share(self, length: int) -> int:
        """The most rows that a block has."""
        share = -(-length // self.blocks)
        return share + -share % _ROWS_A_SECTOR * (share > _ROWS_A_SECTOR and self.blocks > 1)

    def rows(self, length: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each block's first row, and the one after its last."""
        bounds = np.minimum(self.share(length) * np.arange(self.blocks + 1, dtype=np.int64), length)
        return bounds[:-1], bounds[1:]

    def lanes(self, stage: Stage, device: Device) -> int:
        spare_lanes = self.threads // max(self.share(stage.length), 1)
        return choose_lanes(stage, device, spare_lanes, ENTRIES_A_LANE)


def choose_grid(iteration: list[Stage], device: Device) -> Grid:
    """At most one block a multiprocessor: any kernel that can be launched at all then fits on the card at once."""
    most = Grid(min(device.multiprocessors, BLOCKS_A_LANE * device.warp_size), most_threads(device))
    if max(map(_work, iteration)) <= ONE_BLOCK_WORK:
        most = most._replace(blocks=1)
    busy = [(stage.length, most.lanes(stage, device)) for stage in iteration]
    blocks = max(1, min(most.blocks, -(-max(length * lanes for length, lanes in busy) // BUSY_THREADS)))
    threads = max(FEWEST_THREADS, *(most._replace(blocks=blocks).share(length) * lanes for length, lanes in busy))
    if any(node.op == "dots" for stage in iteration for node in stage.sums):
        threads = most.threads  # a warp for each vector of the basis
    return Grid(blocks, min(most.threads, threads + -threads % device.warp_size))


def _work(stage: Stage) -> float:
    """Its rows and its matrices' entries. Unlike the bytes moved, it does not depend on their values."""
    return stage.length * (1 + sum(max(matrix.row_lengths[0], _LEAST_ROW_WORK) for matrix in stage.matrices))


def most_threads(device: Device) -> int:
    return min(MOST_THREADS, device.largest_block)
