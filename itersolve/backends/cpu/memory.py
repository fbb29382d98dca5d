"""Places arrays to suit the caches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_PAGE = 4096
_STAGGER = 9 * 64  # whole cache lines, and all 64 places in a page come up


def staggered_zeros(size: int, dtype: np.dtype[Any], number: int = 0) -> NDArray[Any]:
    """Begins a cache line, at a place in its page that goes by the number.

    NumPy begins all large arrays at the same place, and a load then waits for stores that only seem to overlap it.
    """
    nbytes = size * dtype.itemsize
    memory = np.zeros(nbytes + _PAGE, np.uint8)
    start = (number * _STAGGER - memory.ctypes.data) % _PAGE
    return memory[start : start + nbytes].view(dtype)
