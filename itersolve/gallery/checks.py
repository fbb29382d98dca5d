"""Checks the generators' arguments."""

import math
import numbers
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

_DTYPES = ("float32", "float64", "complex64", "complex128")


def checked_size(size: object, name: str) -> int:
    if isinstance(size, bool) or not isinstance(size, int | np.integer):
        raise TypeError(f"{name} must be a whole number, not {size!r}")
    if size < 1:
        raise ValueError(f"{name} must be at least 1, not {size}")
    return int(size)


def checked_dtype(dtype: DTypeLike) -> np.dtype[np.inexact]:
    checked = np.dtype(dtype)
    if checked.name not in _DTYPES:
        raise TypeError(f"dtype must be one of {', '.join(_DTYPES)}, not {checked}")
    return cast("np.dtype[np.inexact]", checked)


def check_finite(value: object, name: str) -> None:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")


def check_addressable(entries: int, size: str) -> None:
    if entries * np.dtype(np.complex128).itemsize > np.iinfo(np.intp).max:
        raise ValueError(f"{size} is too large: the matrix would not fit in any memory")


def checked_side(m: object, axes: int, entries_per_point: int) -> int:
    """The side of a grid whose matrix has up to that many entries for each point."""
    side = checked_size(m, "m")
    check_addressable(entries_per_point * side**axes, f"m = {side}")
    return side


def seeded_generator(seed: object) -> np.random.Generator:
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
        raise TypeError(f"seed must be a whole number, not {seed!r}")
    if seed < 0:
        raise ValueError(f"seed must be at least 0, not {seed}")
    return np.random.default_rng(int(seed))
