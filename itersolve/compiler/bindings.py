"""How a plan names its data.

Matrices, preconditioners and workspaces are *components*: trees whose leaves are arrays, sizes and spaces. Walking one
gives a signature, which holds no data and no size, and a numbered list of what was left out. A plan is made from the
component's *outline*, a copy with numbers for leaves. So it serves every component of that signature, and cannot hold
one matrix's data for another.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar, cast

import numpy as np

from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.memory import Array, GpuArray
from itersolve.support.dtypes import DType

T = TypeVar("T")


class Space:
    """The index set of a vector. Two vectors can be combined if they have the same one, whatever its size."""

    number: int  # only in an outline, which has no size
    is_coarse = is_distributed = False
    first = 0  # the number of its first entry, among those of all ranks

    def __init__(self, size: int) -> None:
        self.size = self.total = size


class CoarseSpace(Space):
    """Of a level of multigrid. There are many, of all sizes, and they share their kernels."""

    is_coarse = True


class Size(int):
    """An integer that kernels take as an argument, so that another value needs no other plan."""


class External(NamedTuple):
    """A user's function. The plan only notes that there is one."""

    function: Callable[..., object]


@dataclass(frozen=True, eq=False)
class Input:
    """Stands for an array, a size or a function in an outline."""

    name: str
    number: int
    dtype: DType | None = None  # of an array
    is_scalar: bool = False


class Component:
    """A dataclass that can be traced. A field that is no leaf, tuple or component is part of the signature."""

    number: int  # only in an outline
    is_users_code: ClassVar[bool] = False  # it may read anything, so its signature does not tell what it traces to


# A field that an outline lacks, so that neither a plan nor its source can depend on it.
Untraced = Annotated[T, "Untraced"]


@cache
def _traced_fields(kind: type) -> tuple[str, ...]:
    """An annotation may be a string, in which the word stands too."""
    return tuple(entry.name for entry in fields(kind) if "Untraced" not in str(entry.type))


_ARRAYS = (np.ndarray, GpuArray, DeviceArray)
_IN_SIGNATURE, _ARRAY, _OTHER_LEAF, _COMPONENT = range(4)


@cache
def _role(kind: type) -> int:
    """Every call of `solve` and `update` walks its components, and a multigrid cycle has hundreds of leaves."""
    if issubclass(kind, Component):
        return _COMPONENT
    if issubclass(kind, _ARRAYS):
        return _ARRAY
    return _OTHER_LEAF if issubclass(kind, Space | Size | External) else _IN_SIGNATURE


class Bindings:
    """The data of one component, by the numbers that its outline has in their place."""

    def __init__(self, root: Component | None = None) -> None:
        self.values: list[Any] = []
        self.has_users_code = False
        self._numbers: dict[int, int] = {}  # by identity, so that a plan knows what is shared
        self._signature: list[object] = []
        self._outlines: dict[int, Any] = {}
        self._parts: dict[int, list[Any]] = {}  # of each component: its fields, with a _Numbered for each leaf
        if root is not None:
            self._walk(root)

    @property
    def signature(self) -> Hashable:
        return tuple(self._signature)

    def __getitem__(self, outline: T) -> T:
        """The component or the space that an outline stands for."""
        return self.values[outline.number]  # type: ignore[attr-defined, no-any-return]

    def array(self, given: Input) -> Array | DeviceArray:
        return self.values[given.number]  # type: ignore[no-any-return]

    def function(self, given: Input | None) -> Callable[..., object] | None:
        return None if given is None else cast(External, self.values[given.number]).function

    def length(self, space: Space | None) -> int:
        """0 for none."""
        return 0 if space is None else self.values[space.number].size

    def number_of(self, value: object) -> int:
        return int(self._numbers[id(value)])

    def outline(self, value: T, name: str = "given") -> T:
        """Takes in what it has not met yet, such as an array that a user's method has made. An outline is its own."""
        if isinstance(value, Input) or (isinstance(value, Component | Space) and "number" in vars(value)):
            return value
        known = self._numbers.get(id(value))
        return cast(T, self._outline_of(self._walk(value) if known is None else known, name))

    def space_of_size(self, size: int) -> Space:
        """For a bare array in a user's method, which has only a length."""
        spaces = (value for value in self.values if isinstance(value, Space) and value.size == size)
        return self.outline(next(spaces, None) or Space(size))

    def _walk(self, value: Any) -> Any:
        kind: type = type(value)
        signature, numbers = self._signature, self._numbers
        if (role := _role(kind)) == _IN_SIGNATURE:
            if kind is tuple:
                signature.append(len(value))
                return tuple(map(self._walk, value))
            signature.append((kind, value))
            return value
        identity = id(value.function if kind is External else value)
        if identity in numbers and kind is not Size:
            signature.append(("again", numbers[identity]))
            return numbers[identity]
        numbers[identity] = number = _Numbered(len(self.values))
        self.values.append(value)
        signature.append((value.dtype, not value.shape) if role == _ARRAY else kind)
        if role == _COMPONENT:
            self.has_users_code |= value.is_users_code
            self._parts[number] = [self._walk(getattr(value, name)) for name in _traced_fields(kind)]
        return number

    def _outline_of(self, part: Any, name: str) -> Any:
        if type(part) is tuple:
            return tuple(self._outline_of(each, name) for each in part)
        if type(part) is not _Numbered:
            return part
        number, value = int(part), self.values[part]
        if number not in self._outlines:
            if isinstance(value, Component | Space):
                self._outlines[number] = outline = object.__new__(type(value))
                vars(outline)["number"] = number
                if isinstance(value, Component):
                    kind: type = type(value)
                    for own_name, own in zip(_traced_fields(kind), self._parts[number], strict=True):
                        vars(outline)[own_name] = self._outline_of(own, own_name)
            elif isinstance(value, _ARRAYS):
                self._outlines[number] = Input(name, number, value.dtype, not value.shape)
            else:
                self._outlines[number] = Input(name, number)
        return self._outlines[number]


class _Numbered(int):
    """Marks a leaf's or a component's place among a component's fields."""
