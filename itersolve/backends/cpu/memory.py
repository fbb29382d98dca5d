"""Where arrays are, and where to place them to suit the caches."""

from ctypes import c_ssize_t

import numpy as np

from itersolve.support.dtypes import DType, HostArray

_PAGE = 4096
_STAGGER = 9 * 64  # whole cache lines, and all 64 places in a page come up


def address_of(array: HostArray) -> int:
    """As `array.ctypes.data`, which takes five times as long. In NumPy's C ABI it follows the object's header."""
    return c_ssize_t.from_address(id(array) + object.__basicsize__).value


def compact(array: HostArray) -> HostArray:
    """Aligned and in C order, as compiled code expects: itself, or else a copy."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else np.array(array, order="C")


def staggered_zeros(size: int, dtype: DType, number: int = 0) -> HostArray:
    """Begins a cache line, at a place in its page that goes by the number.

    NumPy begins all large arrays at the same place, and a load then waits for stores that only seem to overlap it.
    """
    nbytes = size * dtype.itemsize
    memory = np.zeros(nbytes + _PAGE, np.uint8)
    start = (number * _STAGGER - address_of(memory)) % _PAGE
    return np.ndarray(size, dtype, memory, start)
