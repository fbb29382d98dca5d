"""The quickest way through a batch: one block per system, groups that share each pass over the matrix, or one by one.

Prices are nominal seconds from counts, as in `prices.py`, so the choice repeats. `whole_solve.py routes` checks them.
"""

import math

from itersolve.backends.cuda.shape import BLOCK
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Plan, Stage
from itersolve.gpu.device import Device
from itersolve.operators.matrix_free import RowFunction
from itersolve.solving import prices
from itersolve.solving.prices import Linear

WIDEST_GROUP = 16  # its rows then fill a cache line of a GPU, and a wider one would gain little

_ITERATIONS = 50  # a guess, to weigh what is paid once against them
_ALONE, _WITH_OWN_MATRIX, _GROUP, _BLOCKS = 1.5e-4, 6e-4, 7e-4, 3e-4  # the host's work for each, on a GPU
_GROUP_STAGE = Linear(5e-6, 3.5e-13)  # by its bytes
_GROUP_TERM = 4e-13  # one entry times one system
_BLOCK_BARRIER, _BLOCK_LOAD, _BLOCK_BYTE, _BLOCK_TERM = 1e-6, 3.5e-7, 1.5e-13, 2e-12
_BLOCKS_PER_MULTIPROCESSOR = 4
_SHARE_OF_THE_CARD = 1 / 3  # for a group's vectors

# On the CPU a group pays if the matrix would come from main memory, and outweighs the vectors, which then must too.
_CPU_CACHE_BYTES, _CPU_MATRIX_OVER_VECTORS = 8e6, 2
_CPU_GROUP_BYTES = 2e9


def group_width(plan: Plan, bindings: Bindings, gpu: Device | None, systems: int) -> int:
    """For so many right-hand sides of one matrix. 1 is one by one."""
    if plan.has_opaque_stages or any(isinstance(m, RowFunction) for stage in plan.stages for m in stage.matrices):
        return 1
    room = _CPU_GROUP_BYTES if gpu is None else _SHARE_OF_THE_CARD * gpu.total_memory
    widest = min(WIDEST_GROUP, 2 * systems - 1, room / max(_bytes_of_a_system(plan, bindings), 1))
    widths = [1 << bits for bits in range(int(max(1, min(widest, gpu.warp_size if gpu else widest))).bit_length())]
    stages = plan.sections["step"]
    if gpu is not None:
        return min(widths, key=lambda width: _in_groups(stages, bindings, systems, width))
    matrices = sum(stage.bytes_moved(bindings, systems=0) for stage in stages if not stage.is_in_order)
    vectors = sum(stage.bytes_moved(bindings) - stage.bytes_moved(bindings, systems=0) for stage in stages)
    return widths[-1] if matrices > max(_CPU_CACHE_BYTES, _CPU_MATRIX_OVER_VECTORS * vectors) else 1


def blocks_win(plan: Plan, bindings: Bindings, gpu: Device, systems: int, share_a_matrix: bool) -> bool:
    stages = plan.sections["step"]
    if share_a_matrix:
        otherwise = _in_groups(stages, bindings, systems, group_width(plan, bindings, gpu, systems))
    else:
        otherwise = systems * _WITH_OWN_MATRIX + _in_groups(stages, bindings, systems, 1)
    return _BLOCKS + _ITERATIONS * sum(_in_blocks(stage, bindings, gpu, systems) for stage in stages) <= otherwise


def _in_groups(stages: list[Stage], bindings: Bindings, systems: int, width: int) -> float:
    if width == 1:
        return systems * (_ALONE + _ITERATIONS * prices.of_an_iteration(stages, bindings, on_gpu=True))
    return math.ceil(systems / width) * (_GROUP + _ITERATIONS * sum(_in_a_group(s, bindings, width) for s in stages))


def _in_a_group(stage: Stage, bindings: Bindings, width: int) -> float:
    if stage.is_in_order:  # its time goes on waiting for earlier rows
        return math.sqrt(width) * prices.of_an_iteration([stage], bindings, on_gpu=True)
    nbytes = stage.bytes_moved(bindings, width) + sum(width * bindings[basis].nbytes // 2 for basis in stage.bases)
    return _GROUP_STAGE.at(max(nbytes, width * _entries(stage, bindings) * _GROUP_TERM / _GROUP_STAGE.each))


def _in_blocks(stage: Stage, bindings: Bindings, gpu: Device, systems: int) -> float:
    """A thread has whole rows, so a block waits for the longest. With many blocks, the card's memory sets the pace."""
    rows, (mean, longest) = bindings.length(stage.space), stage.row_lengths(bindings)
    loads = math.ceil(rows / BLOCK) * (1 + mean / 4) + longest / 4
    waves = math.ceil(systems / (_BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors))
    traffic = max(stage.bytes_moved(bindings) * _BLOCK_BYTE, _entries(stage, bindings) * _BLOCK_TERM)
    return max(waves * (_BLOCK_BARRIER + loads * _BLOCK_LOAD), systems * traffic)


def _entries(stage: Stage, bindings: Bindings) -> float:
    return bindings.length(stage.space) * sum(bindings[matrix].row_lengths[0] for matrix in stage.matrices)


def _bytes_of_a_system(plan: Plan, bindings: Bindings) -> int:
    bases = {basis for stage in plan.stages for basis in stage.bases}
    return sum(b.copies * b.nbytes(bindings) for b in plan.buffers) + sum(bindings[basis].nbytes for basis in bases)
