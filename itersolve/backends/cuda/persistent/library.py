"""How the blocks of a persistent kernel meet.

Every block works out the same totals and runs every epilogue on its own copy of the scalars, so nothing is sent back.
A block's sums go on a board in device memory, stamped with the number of the meeting, and so need no fence. The
barrier that publishes the vectors runs beside them, in another warp.
"""

from pathlib import Path
from typing import Any

import numpy as np

from itersolve.backends.cuda.library import LIBRARY as STAGE_LIBRARY
from itersolve.gpu.kernels import Library

# A block's `team`, in shared memory. The board follows the count of arrivals, in a cache line of its own.
MEETING, ARRIVALS = range(2)
BOARD_OFFSET, NOTE_BYTES = 128, 16
_LOOKS = 5  # notes that a lane asks for before it waits for any


def board_bytes(sums: int, blocks: int) -> int:
    """There are two boards, because a block can be one meeting ahead of another."""
    return BOARD_OFFSET + 2 * sums * blocks * NOTE_BYTES


def _build(target: Any) -> dict[str, Any]:
    cuda, jit, warp, pointer = target.cuda, target.jit, target.warp_size, target.pointer
    post, read_note, arrive, arrivals = target.post, target.read_note, target.arrive, target.arrivals
    functions = STAGE_LIBRARY.build(target)
    sum_lanes, uint32, warp_bits = functions["sum_lanes"], np.uint32, warp.bit_length() - 1

    @jit
    def sum_over_blocks(value: float, k: int, team: Any) -> Any:
        """A whole warp gives its block's part of sum `k`, and gets the total."""
        blocks, lane = uint32(cuda.gridDim.x), uint32(cuda.threadIdx.x & (warp - 1))
        if blocks == 1:
            return value
        stamp = uint32(team[MEETING] & 0xFFFFFFFF)
        notes = team[ARRIVALS] + BOARD_OFFSET + (2 * k + (team[MEETING] & 1)) * blocks * NOTE_BYTES
        if lane == 0:
            post(notes + cuda.blockIdx.x * NOTE_BYTES, value, stamp)
        total, first = 0.0, lane
        while first < blocks:
            part, complete = 0.0, True
            for offset in range(0, _LOOKS * warp, warp):
                inside = uint32(first + offset) < blocks
                value, is_new = read_note(
                    notes + np.int64(uint32(first + offset) if inside else first) * NOTE_BYTES, stamp
                )
                part += value if inside else 0.0
                complete = complete & is_new
            if complete:
                total, first = total + part, uint32(first + _LOOKS * warp)
        return sum_lanes(total, warp)

    @jit
    def give_sum(parts: Any, k: int, value: float) -> None:
        total = sum_lanes(value, warp)
        if cuda.threadIdx.x & (warp - 1) == 0:
            parts[k * warp + (cuda.threadIdx.x >> warp_bits)] = total

    @jit
    def meet(sums: Any, parts: Any, count: int, team: Any) -> None:
        """Totals what was given. Once the block has synchronised again, it also sees what the others wrote."""
        thread, warps = uint32(cuda.threadIdx.x), cuda.blockDim.x >> warp_bits
        lane, k = thread & uint32(warp - 1), cuda.threadIdx.x >> warp_bits
        keeps_barrier = (thread == cuda.blockDim.x - 1) & (cuda.gridDim.x > 1)
        cuda.syncthreads()
        if keeps_barrier:
            arrive(team[ARRIVALS])
        while k < count:
            total = sum_over_blocks(sum_lanes(parts[k * warp + lane] if lane < warps else 0.0, warp), k, team)
            if lane == 0:
                sums[k] = total
            k += warps
        cuda.syncthreads()
        if keeps_barrier:
            while arrivals(team[ARRIVALS]) < team[MEETING] * cuda.gridDim.x:
                pass
            team[MEETING] += 1

    @jit
    def dots_of_team(
        totals: Any, parts: int, basis: Any, n: int, vector: Any, count: int, rows: Any, team: Any, zero: Any
    ) -> None:
        """Each warp takes one vector of the basis at a time. `totals` is real, with so many `parts` to a number."""
        lane, k = uint32(cuda.threadIdx.x & (warp - 1)), cuda.threadIdx.x >> warp_bits
        cuda.syncthreads()
        while k < count:
            total, i = zero, uint32(rows[0] + lane)
            while i < rows[1]:
                total += (zero + basis[k * np.int64(n) + i]).conjugate() * vector[i]
                i = uint32(i + warp)
            total = sum_lanes(total, warp)
            for part in range(parts):
                value = sum_over_blocks(total.imag if part else total.real, k * parts + part, team)
                if lane == 0:
                    totals[k * parts + part] = value
            k += cuda.blockDim.x >> warp_bits

    @jit
    def copy_words(to: int, source: int, nbytes: int) -> None:
        k = np.int64(cuda.threadIdx.x)
        while 4 * k < nbytes:
            pointer(to, uint32)[k] = pointer(source, uint32)[k]
            k += cuda.blockDim.x

    primitives = {name: getattr(target, name) for name in ("pointer", "address_of", "arrivals", "nanoseconds")}
    return functions | primitives | {f.__name__: f for f in (give_sum, meet, dots_of_team, copy_words)}


LIBRARY = Library(_build, (Path(__file__), *STAGE_LIBRARY.files))
