"""What a kernel is given: scalars, arrays, and placeholders for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from itersolve.gpu.arrays import why_not_writeable
from itersolve.gpu.signatures import View
from itersolve.gpu.values import Value, as_value, view_of
from itersolve.support.dtypes import DType

T = TypeVar("T")


@dataclass(frozen=True)
class Param:
    """A placeholder for a scalar, an array, a grid or a block, bound by name at each run or launch.

    Its type is `dtype` if that is given, and otherwise that of the first value it runs with.
    """

    name: str
    dtype: DTypeLike | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise TypeError(f"a Param's name must be a string, not {self.name!r}")
        if self.dtype is not None:
            object.__setattr__(self, "dtype", np.dtype(self.dtype))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Param) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return f"Param({self.name!r})"


@dataclass(frozen=True, eq=False)
class Word:
    """One of a loop's own counters, which a kernel sees as an array of one entry."""

    name: str
    dtype: DType

    def __repr__(self) -> str:
        return f"loop.{self.name}"


class Fixed:
    """A value that is given once. Two for the same entries of the same memory are equal."""

    def __init__(self, value: Value, label: str) -> None:
        self.value, self._label = value, label
        self._identity = id(self) if isinstance(value, np.generic) else (view_of(value), why_not_writeable(value))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __str__(self) -> str:
        return self._label


Leaf = Param | Word | Fixed
Operand = Leaf | tuple["Operand", ...]


def as_operand(given: object, label: str) -> Operand:
    if isinstance(given, tuple):
        return rebuilt(given, [as_operand(part, label) for part in given])
    return given if isinstance(given, Param | Word) else Fixed(as_value(given, label), label)


def rebuilt(original: tuple[Any, ...], parts: Iterable[T]) -> tuple[T, ...]:
    """A tuple of other parts, with the original's field names if it has any."""
    make: Callable[..., tuple[T, ...]] = type(original)
    return make(*parts) if hasattr(original, "_fields") else tuple(parts)


def leaves(operands: Iterable[Operand]) -> Iterator[Leaf]:
    for operand in operands:
        yield from leaves(operand) if isinstance(operand, tuple) else [operand]


def describe(value: Value | View) -> str:
    if isinstance(value, np.generic):
        return f"a scalar of {value.dtype}"
    return f"a {len(value.shape)}-D array of {value.dtype}"
