"""How the blocks of a persistent kernel meet.

Each block posts its sums on a board in device memory, and waits at a barrier. Then every block works out the same
totals, and runs the epilogue on its own copy of the scalars, so that nothing has to be sent back.
"""

from pathlib import Path
from typing import Any

import numpy as np

from itersolve.backends.cuda.library import LIBRARY as STAGE_LIBRARY
from itersolve.gpu.kernels import Library

MEETING, ARRIVALS = range(2)  # a block's `team`: the number of the next meeting, and the address of the count
_BOARD_OFFSET = 128  # the count of arrivals has a cache line to itself
BLOCKS_A_LANE = 6  # one warp reads the sums of every block, so this limits the grid


def board_bytes(sums: int, blocks: int) -> int:
    """There are two boards, because a block can be one meeting ahead of another."""
    return _BOARD_OFFSET + 2 * sums * blocks * 8


def _build(target: Any) -> dict[str, Any]:
    cuda, jit, warp, pointer = target.cuda, target.jit, target.warp_size, target.pointer
    arrive, arrivals, select, warp_bits = target.arrive, target.arrivals, target.select, warp.bit_length() - 1
    functions, shuffle = STAGE_LIBRARY.build(target), target.shuffle
    sum_lanes, uint32, int64, float64 = functions["sum_lanes"], np.uint32, np.int64, np.float64

    @jit
    def board_of(k: int, meeting: int, team: Any) -> Any:
        first = uint32((2 * k + (meeting & 1)) * cuda.gridDim.x)
        return pointer(team[ARRIVALS] + _BOARD_OFFSET + 8 * int64(first), float64)

    @jit
    def post(totals: Any, k: int, value: float, team: Any) -> None:
        """A whole warp gives the terms of its block's part of sum `k`."""
        total = sum_lanes(value, warp)
        if cuda.threadIdx.x & (warp - 1) == 0:
            if cuda.gridDim.x == 1:
                totals[k] = total
            else:
                board_of(k, team[MEETING], team)[cuda.blockIdx.x] = total

    @jit
    def collect(totals: Any, count: int, team: Any) -> None:
        """Waits for the other blocks. This one then has the totals of what was posted, and sees all that they wrote."""
        blocks, meeting, counter = cuda.gridDim.x, team[MEETING], team[ARRIVALS]
        cuda.syncthreads()
        if blocks > 1:
            if cuda.threadIdx.x == 0:
                arrive(counter)
                team[MEETING] = meeting + 1
                while arrivals(counter) < meeting * blocks:
                    pass
            cuda.syncthreads()
            lane, k = cuda.threadIdx.x & (warp - 1), cuda.threadIdx.x >> warp_bits
            while k < count:
                board, total = board_of(k, meeting, team), 0.0
                for first in range(0, BLOCKS_A_LANE * warp, warp):  # no branch, so the loads overlap
                    inside = first + lane < blocks
                    total += select(inside, board[select(inside, first + lane, 0)], 0.0)
                total = sum_lanes(total, warp)
                if lane == 0:
                    totals[k] = total
                k += cuda.blockDim.x >> warp_bits
            cuda.syncthreads()

    @jit
    def fold(lower: float, upper: float, distance: int) -> Any:
        """One step of two sums in one shuffle: lanes with that bit set go on with the upper one."""
        is_upper = cuda.threadIdx.x & distance != 0
        return select(is_upper, upper, lower) + shuffle(select(is_upper, lower, upper), distance)

    @jit
    def give_sums(parts: Any, first: int, value: float, lanes: int) -> None:
        """Each group of so many lanes holds the terms of one sum."""
        total, lane = sum_lanes(value, lanes), uint32(cuda.threadIdx.x & (warp - 1))
        if lane & (lanes - 1) == 0:
            parts[(first + lane // uint32(lanes)) * warp + (cuda.threadIdx.x >> warp_bits)] = total

    @jit
    def meet(sums: Any, parts: Any, count: int, team: Any) -> None:
        """Totals what every thread of the grid gave."""
        lane, k, warps = cuda.threadIdx.x & (warp - 1), cuda.threadIdx.x >> warp_bits, cuda.blockDim.x >> warp_bits
        cuda.syncthreads()
        while k < count:
            post(sums, k, parts[k * warp + lane] if lane < warps else 0.0, team)
            k += warps
        collect(sums, count, team)

    @jit
    def dots_of_team(
        totals: Any, parts: int, basis: Any, n: int, vector: Any, count: int, rows: Any, team: Any, zero: Any
    ) -> None:
        """Each warp takes one vector of the basis at a time. `totals` is real, with so many `parts` to a number."""
        k = cuda.threadIdx.x >> warp_bits
        cuda.syncthreads()
        while k < count:
            total, i = zero, uint32(rows[0] + (cuda.threadIdx.x & (warp - 1)))
            while i < rows[1]:
                total += (zero + basis[k * int64(n) + i]).conjugate() * vector[i]
                i = uint32(i + warp)
            for part in range(parts):
                post(totals, k * parts + part, total.imag if part else total.real, team)
            k += cuda.blockDim.x >> warp_bits
        collect(totals, count * parts, team)

    @jit
    def copy_words(to: int, source: int, nbytes: int) -> None:
        k = int64(cuda.threadIdx.x)
        while 4 * k < nbytes:
            pointer(to, uint32)[k] = pointer(source, uint32)[k]
            k += cuda.blockDim.x

    primitives = {
        name: getattr(target, name) for name in ("pointer", "address_of", "in_shared", "arrivals", "nanoseconds")
    }
    return functions | primitives | {f.__name__: f for f in (collect, fold, give_sums, meet, dots_of_team, copy_words)}


LIBRARY = Library(_build, (Path(__file__), *STAGE_LIBRARY.files))
