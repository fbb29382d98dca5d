"""How a stage's rows are spread over threads."""

from typing import NamedTuple

from itersolve.compiler.plan import Stage
from itersolve.gpu.device import Device

BLOCK = 256  # larger blocks are slower on small systems, and no faster on large ones
SHORT_ROW = 8  # entries that one thread takes by itself on a full card


class Shape(NamedTuple):
    block: int
    warps: int  # in a block
    lanes: int  # threads that share a row


def choose_shape(stage: Stage, device: Device) -> Shape:
    block, spare_lanes = min(BLOCK, device.largest_block), device.resident_threads // 2 // max(stage.length, 1)
    return Shape(block, block // device.warp_size, choose_lanes(stage, device, spare_lanes, SHORT_ROW))


def choose_lanes(stage: Stage, device: Device, spare_lanes: int, entries_a_spare_lane: int) -> int:
    """On a full card, typical rows set the pace. With threads to spare, the longest does."""
    (mean, longest), lanes = stage.row_lengths, 1
    while lanes < device.warp_size and (
        longest > entries_a_spare_lane * lanes if 2 * lanes <= spare_lanes else mean > SHORT_ROW * lanes
    ):
        lanes *= 2
    return lanes
