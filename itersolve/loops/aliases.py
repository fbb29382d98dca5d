"""What a variable of a kernel may stand for, as far as that tells which argument a write through it reaches."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from types import EllipsisType, ModuleType

from itersolve.loops.operands import Leaf

MOST_DIMENSIONS = 32  # stands for a number that is not known
_LAYOUT_ATTRIBUTES = frozenset({"shape", "size", "ndim", "strides", "dtype", "itemsize", "nbytes"})
_VIEW_ATTRIBUTES = frozenset({"T", "real", "imag", "flat"})


@dataclass(frozen=True)
class Array:
    """An argument, or a view of it."""

    leaf: Leaf
    dimensions: int  # at most. A record counts as one, because its fields can be assigned to


@dataclass(frozen=True)
class Member:
    """A method of an array, or a field of its records. Only its use tells which."""

    array: Array
    name: str


@dataclass(frozen=True)
class Tuple:
    """An iterator is a tuple of one part, which stands for all that it yields."""

    parts: tuple[Things, ...]
    fields: tuple[str, ...] = ()


@dataclass(frozen=True)
class Closure:
    captured: Things


@dataclass(frozen=True)
class Constant:
    """One that matters in an index."""

    value: int | str | EllipsisType | None


@dataclass(frozen=True)
class Slice:
    bounds: tuple[int | None, ...] | None  # None unless they are constants


@dataclass(frozen=True)
class Known:
    """A module or a function."""

    value: Hashable


@dataclass(frozen=True)
class CudaName:
    """Something in `numba.cuda`. It goes by name, because the simulator has most of them only inside a kernel."""

    path: tuple[str, ...]


class Untracked(enum.Enum):
    PLAIN = enum.auto()  # a number, or an array that is no argument
    UNKNOWN = enum.auto()  # what an expression gave that is not understood: it may be a container, or any index


Thing = Array | Member | Tuple | Closure | Constant | Slice | Known | CudaName | Untracked
Things = frozenset[Thing]
PLAIN, UNKNOWN = Untracked.PLAIN, Untracked.UNKNOWN


def only(thing: Thing) -> Things:
    return frozenset([thing])


def from_value(value: object) -> Thing:
    """For a constant, a global or a default."""
    if isinstance(value, int | str | EllipsisType | None):
        return Constant(value)
    if isinstance(value, slice):
        return Slice((value.start, value.stop, value.step))
    if isinstance(value, tuple):
        return Tuple(tuple(only(from_value(item)) for item in value), getattr(value, "_fields", ()))
    if isinstance(value, ModuleType):
        return CudaName(()) if _is_cuda(value.__name__) else Known(value)
    if not (callable(value) and isinstance(value, Hashable)):
        return PLAIN
    if _is_cuda(getattr(value, "__module__", None)) and (name := getattr(value, "__qualname__", None)):
        return CudaName(tuple(name.split(".")))
    return Known(value)


def _is_cuda(module: object) -> bool:
    return isinstance(module, str) and module.split(".")[:2] == ["numba", "cuda"]


def attribute(thing: Thing, name: str) -> Things:
    match thing:
        case CudaName(path):
            return only(CudaName((*path, name)))
        case Known(value) if inspect.ismodule(value) or inspect.isclass(value):
            return only(from_value(getattr(value, name)) if hasattr(value, name) else PLAIN)
        case Tuple(parts, fields) if name in fields:
            return parts[fields.index(name)]
        case Member():
            return attribute(_field(thing), name)
        case Array() if name not in _LAYOUT_ATTRIBUTES:
            return only(thing if name in _VIEW_ATTRIBUTES else Member(thing, name))
    return only(UNKNOWN if thing is UNKNOWN else PLAIN)


def _field(member: Member) -> Array:
    return replace(member.array, dimensions=MOST_DIMENSIONS)  # a field can be an array itself


def item(thing: Thing, index: Thing) -> Things | None:
    """What `thing[index]` may be. None if that cannot be told."""
    match thing, index:
        case Member() as member, _:
            return item(_field(member), index)
        case Array(leaf, dimensions), _:
            left = _dimensions_left(dimensions, index)
            return only(Array(leaf, left) if left > 0 else PLAIN)
        case Tuple(parts), Constant(int(position)) if -len(parts) <= position < len(parts):
            return parts[position]
        case Tuple(parts), Slice(bounds):
            return None if bounds is None else only(Tuple(parts[slice(*bounds)]))
        case Tuple(), Untracked.UNKNOWN:
            return None
        case Tuple(parts), _:
            return frozenset().union(*parts) or only(PLAIN)
    return only(UNKNOWN if thing is UNKNOWN else PLAIN)


def elements(things: Things) -> Things:
    """What iterating over them gives."""
    return frozenset(element for thing in things for element in item(thing, PLAIN) or ())


def _dimensions_left(dimensions: int, index: Thing) -> int:
    parts = index.parts if isinstance(index, Tuple) else (only(index),)
    left = dimensions + sum(max(map(_dimensions_added, part)) for part in parts)
    is_view = not parts or any(Constant(...) in part for part in parts)  # even if no dimension is left
    return min(max(left, is_view), MOST_DIMENSIONS)


def _dimensions_added(index: Thing) -> int:
    match index:
        case Constant(str()) | Untracked.UNKNOWN:
            return MOST_DIMENSIONS
        case Constant(None):
            return 1
        case Slice() | Constant(EllipsisType()):
            return 0
    return -1


def _contents(thing: Thing) -> Iterable[Thing]:
    match thing:
        case Tuple(parts):
            return (inner for part in parts for inner in part)
        case Closure(captured):
            return captured
        case Member(array):
            return [array]
    return ()


def depth(thing: Thing) -> int:
    if isinstance(thing, CudaName):
        return len(thing.path)
    return max((1 + depth(inner) for inner in _contents(thing)), default=0)


def arrays_in(things: Iterable[Thing]) -> Iterator[Leaf]:
    for thing in things:
        if isinstance(thing, Array):
            yield thing.leaf
        yield from arrays_in(_contents(thing))
