"""Random vectors that are made where they are used, and are the same in every run."""

from __future__ import annotations

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Reals, scramble
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.support.dtypes import DType, real_part


def noise(queue: Queue, size: int, dtype: DType, seed: int) -> Array:
    """Real and imaginary parts are uniform between −2 and 2."""
    parts = queue.empty(size * (1 + (dtype.kind == "c")), real_part(dtype))
    queue.run(fill_with_noise, parts.size, seed + 1, parts)
    return parts.view(dtype)


@SetUpKernel
def fill_with_noise(first: int, end: int, step: int, seed: int, parts: Reals) -> None:
    for k in range(first, end, step):
        parts[k] = scramble((seed << 40) + k) * 2.0**-62
