"""What a set-up kernel is written with.

These definitions give the meaning, for one thread. Each compiler has machine operations of the same names.
"""

import struct
from math import inf, sqrt
from typing import Protocol, TypeVar

__all__ = ["inf", "sqrt"]

T = TypeVar("T")
ZERO: complex = 0.0  # starts a sum of values, real or complex, which is then in double precision


class Pointer(Protocol[T]):
    """An array with no length and no check of bounds."""

    def __getitem__(self, index: int) -> T: ...

    def __setitem__(self, index: int, value: T) -> None: ...


# A kernel's annotations tell what it can be compiled for ahead of a call.
Bytes = Pointer[int]
Indices = Pointer[int]  # unsigned, of 32 bits
Words = Pointer[int]  # signed, of 64 bits
Values = Pointer[complex]  # of the matrix's type
Reals = Pointer[float]  # of its precision
Singles = Pointer[complex]  # of its family, in single precision
Scratch = Pointer[complex]  # values that only a kernel with barriers sees. A GPU uses shared memory in their place
SCRATCH_ENTRIES = 2048


def signed(value: float) -> int:
    """As 64 bits. Numba does arithmetic on two unsigned numbers without a sign."""
    return int(value)


def atomic_add(array: Pointer[int], index: int, value: int) -> int:
    """Returns the old entry. Only integers are changed atomically, so that no result depends on the threads' order."""
    old = array[index]
    array[index] = old + value
    return old


def atomic_max(array: Words, index: int, value: int) -> None:
    array[index] = max(array[index], value)


def claim(array: Pointer[int], index: int, value: int) -> int:
    """Atomically stores the value if the entry is zero. Returns the old entry."""
    old = array[index]
    array[index] = old or value
    return old


def bits_of(value: float) -> int:
    """Those of a double. For numbers that are not negative, they keep the order."""
    return int(struct.unpack("q", struct.pack("d", value))[0])


def from_bits(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


def scramble(bits: int) -> int:
    """A word of which each bit depends on all of these."""
    unsigned = int(bits) % 2**64
    for constant in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        unsigned = (unsigned ^ unsigned >> 31) * constant % 2**64
    return ((unsigned ^ unsigned >> 31) + 2**63) % 2**64 - 2**63


def other_lane(value: T, distance: int, lanes: int) -> T:
    """The value of the lane whose number differs from this one's by `^ distance`. All of the item's lanes take part."""
    return value


def barrier() -> None:
    """Waits for all other calls of the kernel, and then sees what they wrote. Such a kernel gets just one block."""
