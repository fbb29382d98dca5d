"""How a stage's rows are spread over threads."""

from typing import NamedTuple

from itersolve.gpu.device import Device
from itersolve.program.plan import Stage

BLOCK = 256  # larger blocks are slower on small systems, and no faster on large ones
SHORT_ROW = 8  # entries that one thread takes by itself on a full card


class Shape(NamedTuple):
    block: int
    warps: int  # in a block
    lanes: int  # threads that share a row


def choose_shape(stage: Stage, device: Device) -> Shape:
    block, rows = min(BLOCK, device.largest_block), stage.length
    mean, longest = stage.row_lengths
    lanes = 1
    # On a full card, typical rows set the pace. With threads to spare, the longest does.
    while lanes < device.warp_size:
        spare = 2 * lanes * rows <= device.resident_threads // 2
        if (longest if spare else mean) <= SHORT_ROW * lanes:
            break
        lanes *= 2
    return Shape(block, block // device.warp_size, lanes)
