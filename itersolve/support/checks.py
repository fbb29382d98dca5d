"""Checks of plain arguments, each naming the argument and what it must be."""

import math
import numbers
from collections.abc import Collection


def check_integer(name: str, value: object, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = int(value)
    if number < least or (most is not None and number > most):
        limits = f"at least {least}" if most is None else f"between {least} and {most:,}"
        raise ValueError(f"{name} must be {limits}, not {number}")
    return number


def check_real(name: str, value: object, *, above: float | None = None, below: float = math.inf) -> float:
    """A finite number that is not negative, or that lies strictly between `above` and `below`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    number = float(value)
    if not ((number >= 0 if above is None else number > above) and number < below):
        lower = "at least 0" if above is None else f"greater than {above:g}"
        upper = "finite" if below == math.inf else f"less than {below:g}"
        raise ValueError(f"{name} must be {lower} and {upper}, not {number}")
    return number


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool) and type(value).__name__ != "bool":  # NumPy's passes too
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_name(name: str, value: object, known: Collection[str]) -> str:
    choices = ", ".join(map(repr, known))
    if isinstance(value, type):
        raise TypeError(f"{name} must be a name or an object, not a class: write {value.__name__}()")
    if not isinstance(value, str):
        raise TypeError(f"{name} must be one of {choices}, not {type(value).__name__}")
    if value not in known:
        raise ValueError(f"unknown {name} {value!r}: choose from {choices}")
    return value
