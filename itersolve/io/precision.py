"""Brings arrays to one of the four types that the solvers work in."""

import numpy as np

from itersolve.support.dtypes import HostArray


def as_finite_floats(values: HostArray) -> HostArray:
    """Single precision stays single; everything else becomes double, in the machine's byte order."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind not in "biufc":
        raise ValueError(f"the values have type {values.dtype}, and are not numbers")
    single, double = ("complex64", "complex128") if kind == "c" else ("float32", "float64")
    with np.errstate(over="ignore"):
        floats = values.astype(single if kind in "fc" and size <= np.dtype(single).itemsize else double, copy=False)
    finite = np.isfinite(floats)
    if not finite.all():
        position = int(finite.argmin())
        raise ValueError(f"the value at index {position} is {floats.flat[position]}, which is not finite")
    return floats


def check_sums(values: HostArray) -> None:
    if not np.isfinite(values).all():
        raise ValueError("repeated entries add up to a value that is not finite")


def narrowed(values: HostArray) -> HostArray:
    """The values in single precision, unless that would change one of them."""
    with np.errstate(over="ignore"):
        single = values.astype(np.complex64 if values.dtype.kind == "c" else np.float32)
    return single if np.array_equal(single, values) else values
