"""How the threads of a kernel add things up together. The order is fixed, so every run gives the same bits."""

from pathlib import Path
from typing import Any

import numpy as np

from itersolve.compiler import arithmetic
from itersolve.gpu.kernels import Library


def _build(target: Any) -> dict[str, Any]:
    cuda, jit, shuffle, take_ticket, warp = (
        target.cuda,
        target.jit,
        target.shuffle,
        target.take_ticket,
        target.warp_size,
    )
    functions = arithmetic.arithmetic(target)
    add_pairs, uint32 = functions["add_pairs"], np.uint32
    load_afresh, store_at_once = target.load_afresh, target.store_at_once

    @jit
    def sum_lanes(value: Any, lanes: int, apart: int = 1) -> Any:
        """Of so many neighbouring threads, those whose numbers differ by a multiple of `apart`."""
        while lanes > apart:
            lanes >>= 1
            value += shuffle(value, lanes)
        return value

    @jit
    def sum_lane_pairs(high: Any, low: Any, lanes: int, apart: int = 1) -> tuple[Any, Any]:
        while lanes > apart:
            lanes >>= 1
            high, low = add_pairs(high, low, shuffle(high, lanes), shuffle(low, lanes))
        return high, low

    @jit
    def sum_threads(sums: Any, count: int, scratch: Any, warps: int) -> None:
        """Leaves the block's totals in the `sums` of its first thread."""
        thread = uint32(cuda.threadIdx.x)
        for k in range(count):
            total = sum_lanes(sums[k], warp)
            if thread % warp == 0:
                scratch[k * warps + thread // warp] = total
        cuda.syncthreads()
        for k in range(count):
            sums[k] = sum_lanes(scratch[k * warps + thread % warps], warps)

    @jit
    def sum_blocks(sums: Any, count: int, scratch: Any, warps: int, partials: Any, ticket: Any) -> bool:
        """True in the last block to get here. The `sums` of its first thread then hold the grid's totals."""
        thread, blocks = uint32(cuda.threadIdx.x), uint32(cuda.gridDim.x)
        sum_threads(sums, count, scratch, warps)
        if blocks > 1:
            if thread == 0:
                for k in range(count):
                    partials[cuda.blockIdx.x * count + k] = sums[k]
                scratch[count * warps] = take_ticket(ticket, uint32(blocks - 1)) == blocks - 1
            cuda.syncthreads()
            if scratch[count * warps] == 0:
                return False
            for k in range(count):
                sums[k] = 0.0
            block = thread
            while block < blocks:
                for k in range(count):
                    sums[k] += partials[block * count + k]
                block = uint32(block + warps * warp)
            sum_threads(sums, count, scratch, warps)
        return True

    @jit
    def combine(basis: Any, n: int, i: int, coefficients: Any, count: int) -> Any:
        total = coefficients[0] * basis[i]  # there is always one
        for k in range(1, count):
            total += coefficients[k] * basis[k * np.int64(n) + i]
        return total

    @jit
    def dots_of_block(
        partials: Any,
        basis: Any,
        n: int,
        first: int,
        end: int,
        vector: Any,
        count: int,
        rows: int,
        warps: int,
        zero: Any,
    ) -> None:
        """Each warp takes one vector of the basis at a time, over the rows that this block has just written."""
        thread, k = uint32(cuda.threadIdx.x), 0
        cuda.syncthreads()
        while k < count:
            own = min(k + thread // warp, count - 1)
            total, base = zero, uint32(first + cuda.blockIdx.x * rows)
            while base < end:
                for offset in range(0, rows, warp):
                    place = uint32(offset + thread % warp)
                    i = min(uint32(base + place), uint32(end - 1))
                    term = (zero + basis[own * np.int64(n) + i]).conjugate() * vector[i]
                    total += term if (place < rows) & (base + place < end) else zero
                base = uint32(base + cuda.gridDim.x * rows)
            total = sum_lanes(total, warp)
            if thread % warp == 0 and k + thread // warp < count:
                partials[own * cuda.gridDim.x + cuda.blockIdx.x] = total
            k += warps

    @jit
    def dots_of_grid(totals: Any, partials: Any, count: int, warps: int, zero: Any) -> None:
        thread, k = uint32(cuda.threadIdx.x), 0
        while k < count:
            own = min(k + thread // warp, count - 1)
            total, block = zero, uint32(thread % warp)
            while block < cuda.gridDim.x:
                total += partials[own * cuda.gridDim.x + block]
                block = uint32(block + warp)
            total = sum_lanes(total, warp)
            if thread % warp == 0 and k + thread // warp < count:
                totals[own] = total
            k += warps
        cuda.syncthreads()

    @jit
    def next_row(ticket: Any, rows: int) -> Any:
        """For a whole warp. Each ends by taking one that is past the last, and then the ticket is zero again."""
        last, row = uint32(rows + cuda.gridDim.x * cuda.blockDim.x // warp - 1), np.int64(0)
        if cuda.threadIdx.x % warp == 0:
            row = np.int64(take_ticket(ticket, last))
        return uint32(sum_lanes(row, warp))

    @jit
    def settled(vector: Any, i: int) -> Any:
        """Waits until another warp has settled the entry."""
        value = load_afresh(vector, i)
        while value.real == np.inf or value.imag == np.inf:
            value = load_afresh(vector, i)
        return value

    @jit
    def settle(vector: Any, i: int, value: Any) -> None:
        store_at_once(vector, i, value + (value - value))  # an infinity becomes a NaN

    sums = sum_lanes, sum_lane_pairs, sum_threads, sum_blocks, combine, dots_of_block, dots_of_grid
    return (
        functions | {"cuda": cuda, "shift": target.shift} | {f.__name__: f for f in (*sums, next_row, settled, settle)}
    )


LIBRARY = Library(_build, (Path(__file__), Path(arithmetic.__file__)))
