"""How a group's threads add things up. The order is the same for every system, whatever its place in the group."""

from pathlib import Path
from typing import Any

import numpy as np

from itersolve.backends import lockstep
from itersolve.backends.cuda import library
from itersolve.compiler.plan import PHASE_WORD
from itersolve.gpu.kernels import Library

_IN_FLIGHT = 8  # loads that a thread starts before it waits for any


def _build(target: Any) -> dict[str, Any]:
    cuda, jit, select, warp = target.cuda, target.jit, target.select, target.warp_size
    functions, take_ticket, uint32 = library.LIBRARY.build(target), target.take_ticket, np.uint32
    sum_lanes, next_phase = functions["sum_lanes"], jit(lockstep.next_phase)

    @jit
    def sum_system(value: float, scratch: Any, warps: int, width: int) -> float:
        """Over the block's threads that have this one's system."""
        thread = uint32(cuda.threadIdx.x)
        value = sum_lanes(value, warp, width)
        cuda.syncthreads()
        if thread % warp < width:
            scratch[thread // warp * width + thread % width] = value
        cuda.syncthreads()
        total = 0.0
        for other in range(warps):
            total += scratch[other * width + thread % width]
        return total

    @jit
    def sum_every(values: Any, first: int, end: int, step: int, zero: Any) -> Any:
        total = zero
        while first < end:
            for number in range(_IN_FLIGHT):
                place = first + number * step
                total += select(place < end, values[select(place < end, place, first)], zero)
            first += _IN_FLIGHT * step
        return total

    @jit
    def sum_systems(sums: Any, count: int, scratch: Any, warps: int, width: int, partials: Any, ticket: Any) -> bool:
        """True in the last block to get here. Each of its threads then has the grid's totals for its system."""
        thread, blocks = np.int64(cuda.threadIdx.x), np.int64(cuda.gridDim.x)
        for k in range(count):
            total = sum_system(sums[k], scratch, warps, width)
            if thread < width:
                partials[(k * blocks + cuda.blockIdx.x) * width + thread] = total
        cuda.syncthreads()
        if thread == 0:
            scratch[warps * width] = take_ticket(ticket, uint32(blocks - 1)) == blocks - 1
        cuda.syncthreads()
        if scratch[warps * width] == 0:
            return False
        for k in range(count):
            own = sum_every(partials, k * blocks * width + thread, (k + 1) * blocks * width, warps * warp, 0.0)
            sums[k] = sum_system(own, scratch, warps, width)
        return True

    @jit
    def system_dots(
        partials: Any, basis: Any, n: int, vector: Any, count: int, rows: int, width: int, zero: Any
    ) -> None:
        """Each thread takes one vector of its system's basis at a time, over the rows that its block has written."""
        cuda.syncthreads()
        for k in range(cuda.threadIdx.x // width, count, cuda.blockDim.x // width):
            total = zero
            for base in range(cuda.blockIdx.x * rows, n, cuda.gridDim.x * rows):
                for offset in range(rows):
                    i = min(base + offset, n - 1)
                    term = (zero + basis[(k * np.int64(n) + i) * width]).conjugate() * vector[i * width]
                    total += select(base + offset < n, term, zero)
            partials[(k * cuda.gridDim.x + cuda.blockIdx.x) * width + cuda.threadIdx.x % width] = total

    @jit
    def join_system_dots(totals: Any, partials: Any, count: int, width: int, zero: Any) -> None:
        each = np.int64(cuda.gridDim.x) * width
        for k in range(cuda.threadIdx.x // width, count, cuda.blockDim.x // width):
            totals[k] = sum_every(partials, k * each + cuda.threadIdx.x % width, (k + 1) * each, width, zero)
        cuda.syncthreads()

    @jit
    def move_group(words: Any, stride: int, width: int, phase: int, phases: int, flag: Any) -> None:
        """Once every system's epilogue has run."""
        cuda.syncthreads()
        if cuda.threadIdx.x == 0:
            following = next_phase(words, np.int64(stride), width, np.int64(phase), phases)
            if following != phase:
                words[PHASE_WORD], flag[0] = following, following

    own = sum_systems, system_dots, join_system_dots, move_group
    return functions | {"shuffle": target.shuffle} | {function.__name__: function for function in own}


LIBRARY = Library(_build, (Path(__file__), Path(lockstep.__file__), *library.LIBRARY.files))
