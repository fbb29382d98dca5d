"""The quickest way through a batch: one block per system, groups that share each pass over the matrix, or one by one.

Prices are nominal seconds from counts, as in `prices.py`, so the choice repeats. `whole_solve.py routes` checks them.
"""

import math
from typing import NamedTuple, Self

from itersolve.backends.cuda.shape import BLOCK
from itersolve.backends.cuda.writer import BATCH
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Plan, Stage
from itersolve.gpu.device import Device
from itersolve.operators.matrix_free import RowFunction
from itersolve.solving import prices
from itersolve.solving.prices import Linear

WIDEST_GROUP = 16  # its rows then fill a cache line of a GPU, and a wider one would gain little

_ITERATIONS = 50  # a guess, to weigh what is paid once against them
_WITH_OWN_MATRIX, _BLOCKS = 6e-4, 3e-4  # the host's work on a GPU
_ALONE, _GROUPS = Linear(0.0, 1.5e-4), Linear(1e-3, 3e-4)  # the same, by their number
_CACHED_STAGE, _GROUP_STAGE = Linear(2.2e-6, 1.5e-13), Linear(4.5e-6, 3.7e-13)  # by their bytes
_CACHE_BYTES = 6e7  # what an iteration moves if it runs from a GPU's caches
_GROUP_TERM = 1.2e-12  # one entry of a sparse matrix times one system
_BLOCK_BARRIER, _BLOCK_LOAD, _BLOCK_BYTE, _BLOCK_TERM = 1e-6, 4.5e-7, 3e-13, 4.5e-12
_BLOCKS_PER_MULTIPROCESSOR = 4
_SHARE_OF_THE_CARD = 1 / 3  # for a group's vectors

# On the CPU a group pays if the matrix would come from main memory, and outweighs the vectors, which then must too.
_CPU_CACHE_BYTES, _CPU_MATRIX_OVER_VECTORS = 8e6, 2
_CPU_GROUP_BYTES = 2e9


class _Work(NamedTuple):
    """Of one stage, for one system."""

    rows: int
    entries: float
    longest_row: int
    matrix_bytes: int
    vector_bytes: int
    is_dense: bool
    is_in_order: bool
    alone: float  # its price on a GPU

    @classmethod
    def of(cls, stage: Stage, bindings: Bindings) -> Self:
        rows, (mean, longest) = bindings.length(stage.space), stage.row_lengths(bindings)
        matrices = stage.bytes_moved(bindings, systems=0)
        vectors = stage.bytes_moved(bindings) - matrices + sum(bindings[basis].nbytes // 2 for basis in stage.bases)
        kind = all(matrix.dense for matrix in stage.matrices), stage.is_in_order
        return cls(
            rows, rows * mean, longest, matrices, vectors, *kind, prices.of_an_iteration([stage], bindings, True)
        )

    def nbytes(self, systems: int) -> int:
        return self.matrix_bytes + systems * self.vector_bytes


def group_width(plan: Plan, bindings: Bindings, gpu: Device | None, systems: int) -> int:
    """For so many right-hand sides of one matrix. 1 is one by one."""
    has_functions = any(isinstance(matrix, RowFunction) for stage in plan.stages for matrix in stage.matrices)
    if plan.has_opaque_stages or has_functions or plan.is_distributed:
        return 1
    room = _CPU_GROUP_BYTES if gpu is None else _SHARE_OF_THE_CARD * gpu.total_memory
    widest = min(WIDEST_GROUP, 2 * systems - 1, room / max(_bytes_of_a_system(plan, bindings), 1))
    widths = [1 << bits for bits in range(int(max(1, min(widest, gpu.warp_size if gpu else widest))).bit_length())]
    stages = _iteration(plan, bindings)
    if gpu is not None:
        return min(widths, key=lambda width: _in_groups(stages, systems, width))
    matrices = sum(stage.matrix_bytes for stage in stages if not stage.is_in_order)
    vectors = sum(stage.vector_bytes for stage in stages)
    return widths[-1] if matrices > max(_CPU_CACHE_BYTES, _CPU_MATRIX_OVER_VECTORS * vectors) else 1


def blocks_win(plan: Plan, bindings: Bindings, gpu: Device, systems: int, share_a_matrix: bool) -> bool:
    stages = _iteration(plan, bindings)
    if share_a_matrix:
        otherwise = _in_groups(stages, systems, group_width(plan, bindings, gpu, systems))
    else:
        otherwise = systems * _WITH_OWN_MATRIX + _in_groups(stages, systems, 1)
    return _BLOCKS + _ITERATIONS * sum(_in_blocks(stage, gpu, systems) for stage in stages) <= otherwise


def _in_groups(stages: list[_Work], systems: int, width: int) -> float:
    if width > 1:
        groups = math.ceil(systems / width)
        return _GROUPS.at(groups) + groups * _ITERATIONS * sum(_in_a_group(stage, width) for stage in stages)
    is_cached = sum(stage.nbytes(1) for stage in stages) < _CACHE_BYTES
    each = sum(_CACHED_STAGE.at(s.nbytes(1)) if is_cached and not s.is_in_order else s.alone for s in stages)
    return _ALONE.at(systems) + systems * _ITERATIONS * each


def _in_a_group(stage: _Work, width: int) -> float:
    if stage.is_in_order:  # its time goes on waiting for earlier rows
        return math.sqrt(width) * stage.alone
    terms = 0 if stage.is_dense else width * stage.entries
    return max(_GROUP_STAGE.at(stage.nbytes(width)), _GROUP_STAGE.fixed + terms * _GROUP_TERM)


def _in_blocks(stage: _Work, gpu: Device, systems: int) -> float:
    """A thread has whole rows, so a block waits for the longest. With many blocks, the card's memory sets the pace."""
    turns = math.ceil(stage.rows / BLOCK)
    loads = turns + max(turns * stage.entries / max(stage.rows, 1), stage.longest_row) / BATCH
    waves = math.ceil(systems / (_BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors))
    traffic = max(stage.nbytes(1) * _BLOCK_BYTE, stage.entries * _BLOCK_TERM)
    return max(waves * (_BLOCK_BARRIER + loads * _BLOCK_LOAD), systems * traffic)


def _iteration(plan: Plan, bindings: Bindings) -> list[_Work]:
    return [_Work.of(stage, bindings) for stage in plan.sections["step"]]


def _bytes_of_a_system(plan: Plan, bindings: Bindings) -> int:
    bases = {basis for stage in plan.stages for basis in stage.bases}
    return sum(b.copies * b.nbytes(bindings) for b in plan.buffers) + sum(bindings[basis].nbytes for basis in bases)
