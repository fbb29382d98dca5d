"""How a stage's rows are spread over threads."""

from typing import NamedTuple

from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Stage
from itersolve.gpu.device import Device

BLOCK = 256  # larger blocks are slower on small systems, and no faster on large ones
SHORT_ROW = 8  # entries that one thread takes by itself on a full card


class Shape(NamedTuple):
    block: int
    warps: int  # in a block
    lanes: int | None  # threads that share a row. None if the kernel takes that as an argument


def shape_of(stage: Stage, lanes: int, device: Device) -> Shape:
    block = min(BLOCK, device.largest_block)
    return Shape(block, block // device.warp_size, None if stage.is_coarse else lanes)


def lanes_of(stage: Stage, bindings: Bindings, device: Device, width: int = 1) -> int:
    """In a group of that width, for each system. Every thread of a row is in one warp."""
    if stage.is_in_order:
        return device.warp_size // width
    spare_lanes = device.resident_threads // 2 // max(bindings.length(stage.space) * width, 1)
    mean, longest = stage.row_lengths(bindings)
    lanes = choose_lanes(mean / width, longest / width, device, spare_lanes, SHORT_ROW // (1 + stage.is_coarse))
    return min(lanes, device.warp_size // width)


def choose_lanes(mean: float, longest: float, device: Device, spare_lanes: int, entries_per_spare_lane: int) -> int:
    """On a full card, typical rows set the pace. With threads to spare, the longest does."""
    lanes = 1
    while lanes < device.warp_size and (
        longest > entries_per_spare_lane * lanes if 2 * lanes <= spare_lanes else mean > SHORT_ROW * lanes
    ):
        lanes *= 2
    return lanes
