"""The grid barrier of a persistent kernel, and its sums.

Each block stores its partial sums in device memory, and waits at a barrier. Then every block works out the same
totals, and runs the epilogue on its own copy of the scalars, so that nothing has to be sent back.
"""

from pathlib import Path
from typing import Any

import numpy as np

from itersolve.backends.cuda.library import LIBRARY as STAGE_LIBRARY
from itersolve.gpu.kernels import Library

GENERATION, ARRIVALS = range(2)  # a block's `barrier`: the number of the next generation, and the address of the count
_PARTIALS_OFFSET = 128  # the count of arrivals has a cache line to itself
BLOCKS_PER_LANE = 6  # one warp reads the sums of every block, so this limits the grid


def barrier_bytes(sums: int, blocks: int) -> int:
    """There are two sets of partial sums, because a block can be one generation ahead of another."""
    return _PARTIALS_OFFSET + 2 * sums * blocks * 8


def _build(target: Any) -> dict[str, Any]:
    cuda, jit, warp, pointer = target.cuda, target.jit, target.warp_size, target.pointer
    arrive, arrivals, select, warp_bits = target.arrive, target.arrivals, target.select, warp.bit_length() - 1
    functions, shuffle = STAGE_LIBRARY.build(target), target.shuffle
    sum_lanes, uint32, int64, float64 = functions["sum_lanes"], np.uint32, np.int64, np.float64

    @jit
    def partials_of(k: int, generation: int, barrier: Any) -> Any:
        first = uint32((2 * k + (generation & 1)) * cuda.gridDim.x)
        return pointer(barrier[ARRIVALS] + _PARTIALS_OFFSET + 8 * int64(first), float64)

    @jit
    def store_partial(totals: Any, k: int, value: float, barrier: Any) -> None:
        """A whole warp gives the terms of its block's part of sum `k`."""
        total = sum_lanes(value, warp)
        if cuda.threadIdx.x & (warp - 1) == 0:
            if cuda.gridDim.x == 1:
                totals[k] = total
            else:
                partials_of(k, barrier[GENERATION], barrier)[cuda.blockIdx.x] = total

    @jit
    def grid_barrier(totals: Any, count: int, barrier: Any) -> None:
        """Waits for the other blocks. This one then has the totals of their sums, and sees all that they wrote."""
        blocks, generation, counter = cuda.gridDim.x, barrier[GENERATION], barrier[ARRIVALS]
        cuda.syncthreads()
        if blocks > 1:
            if cuda.threadIdx.x == 0:
                arrive(counter)
                barrier[GENERATION] = generation + 1
                while arrivals(counter) < generation * blocks:
                    pass
            cuda.syncthreads()
            lane, k = cuda.threadIdx.x & (warp - 1), cuda.threadIdx.x >> warp_bits
            while k < count:
                partials, total = partials_of(k, generation, barrier), 0.0
                for first in range(0, BLOCKS_PER_LANE * warp, warp):  # no branch, so the loads overlap
                    inside = first + lane < blocks
                    total += select(inside, partials[select(inside, first + lane, 0)], 0.0)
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
    def sum_grid(sums: Any, parts: Any, count: int, barrier: Any) -> None:
        """Totals what every thread of the grid gave."""
        lane, k, warps = cuda.threadIdx.x & (warp - 1), cuda.threadIdx.x >> warp_bits, cuda.blockDim.x >> warp_bits
        cuda.syncthreads()
        while k < count:
            store_partial(sums, k, parts[k * warp + lane] if lane < warps else 0.0, barrier)
            k += warps
        grid_barrier(sums, count, barrier)

    @jit
    def dots_of_rows(
        totals: Any, parts: int, basis: Any, n: int, vector: Any, count: int, rows: Any, barrier: Any, zero: Any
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
                store_partial(totals, k * parts + part, total.imag if part else total.real, barrier)
            k += cuda.blockDim.x >> warp_bits
        grid_barrier(totals, count * parts, barrier)

    @jit
    def copy_words(to: int, source: int, nbytes: int) -> None:
        k = int64(cuda.threadIdx.x)
        while 4 * k < nbytes:
            pointer(to, uint32)[k] = pointer(source, uint32)[k]
            k += cuda.blockDim.x

    @jit
    def fetch_words(to: int, source: int, nbytes: int) -> None:
        """As `copy_words` from device memory. A thread loads several words before it waits for any."""
        k, stride, count = int64(cuda.threadIdx.x), int64(cuda.blockDim.x), nbytes >> 2
        given, target = pointer(source, uint32), pointer(to, uint32)
        while k < count:
            k1 = select(k + stride < count, k + stride, k)
            k2 = select(k + 2 * stride < count, k + 2 * stride, k)
            k3 = select(k + 3 * stride < count, k + 3 * stride, k)
            target[k], target[k1], target[k2], target[k3] = given[k], given[k1], given[k2], given[k3]
            k += 4 * stride

    names = "pointer", "address_of", "in_shared", "arrivals", "host_word", "nanoseconds"
    primitives = {name: getattr(target, name) for name in names}
    return (
        functions
        | primitives
        | {f.__name__: f for f in (grid_barrier, fold, give_sums, sum_grid, dots_of_rows, copy_words, fetch_words)}
    )


LIBRARY = Library(_build, (Path(__file__), *STAGE_LIBRARY.files))
