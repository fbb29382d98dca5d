"""NumPy's types, as the library uses them."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

# For entries whose type is known only at run time. With np.generic, NumPy's stubs would allow no arithmetic or finfo.
DType = np.dtype[Any]
HostArray = NDArray[Any]

BOOL, INT, REAL, COMPLEX = (np.dtype(name) for name in ("bool", "int64", "float64", "complex128"))
BYTE, INDEX = np.dtype(np.uint8), np.dtype(np.uint32)


def widest(dtype: DType) -> DType:
    """The 64-bit type of the same family. Scalars and sums always have it."""
    return {"b": BOOL, "i": INT, "u": INT, "f": REAL, "c": COMPLEX}[dtype.kind]


def single(dtype: DType) -> DType:
    """The floating-point type of the same family in single precision."""
    return np.dtype(np.complex64 if dtype.kind == "c" else np.float32)


def real_part(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


@cache
def working_dtype(*dtypes: DType) -> DType:
    """The one of float32, float64, complex64 and complex128 that the types are promoted to."""
    dtype = np.result_type(*dtypes)
    return np.result_type(dtype, np.float32 if dtype.kind in "fc" else np.float64)


def in_precision_of(dtype: DType, working: DType) -> DType:
    """The type in which a solve holds such data: what is real stays real in a complex solve."""
    return working if dtype.kind == "c" else real_part(working)


def in_precision(array: HostArray, working: DType) -> HostArray:
    """A copy in the precision of the type, and real if it can be."""
    return (
        array.astype(working) if np.iscomplexobj(array) and array.imag.any() else array.real.astype(real_part(working))
    )
