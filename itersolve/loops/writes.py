"""Finds the arrays that a user's kernel writes, by following them through Numba's untyped form of its code.

The order of the statements is ignored: a variable stands for everything that is ever assigned to it.
"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from itersolve.loops.operands import Leaf, Operand
from itersolve.support.interrupts import compiler_lock

_LAYOUT_ATTRIBUTES = frozenset({"shape", "size", "ndim", "strides", "dtype", "itemsize", "nbytes"})
_PASSING_ON = ("cast", "getiter", "iternext", "pair_first", "exhaust_iter")


@dataclass
class Writes:
    certain: set[Leaf] = field(default_factory=set)  # assigned to, or the target of an atomic operation
    possible: set[Leaf] = field(default_factory=set)  # also those that are handed to code which cannot be read


@dataclass(frozen=True)
class _Array:
    """An argument, or a view of it."""

    leaf: Leaf
    dimensions: int  # at most. A record counts as one, because its fields can be assigned to


@dataclass(frozen=True)
class _Tuple:
    parts: tuple[frozenset[_Thing], ...]
    fields: tuple[str, ...] = ()


class _Known(NamedTuple):
    """A module, or a function that was reached through globals."""

    value: Any
    is_atomic: bool = False


_Thing = _Array | _Tuple | _Known
_SLICE = _Known(slice)
_DEEPEST_TUPLE = 4  # a variable that is put in a tuple of itself would otherwise grow for ever


def kernel_writes(kernel: Any, args: tuple[Operand, ...], dimensions: Mapping[Leaf, int]) -> Writes:
    """`dimensions` names the arrays among the arguments."""

    def things(operand: Operand) -> frozenset[_Thing]:
        if isinstance(operand, tuple):
            return frozenset([_Tuple(tuple(map(things, operand)), getattr(operand, "_fields", ()))])
        return frozenset([_Array(operand, dimensions[operand])] if operand in dimensions else [])

    writes = Writes()
    _Reader(kernel.py_func, [things(arg) for arg in args], writes, ()).read()
    writes.possible |= writes.certain
    return writes


@lru_cache(maxsize=256)
def _statements(function: Any) -> list[Any]:
    with compiler_lock:
        from numba.core.compiler import run_frontend

        return [statement for block in run_frontend(function).blocks.values() for statement in block.body]


class _Reader:
    """Reads one call of one function."""

    def __init__(
        self, function: Any, args: list[frozenset[_Thing]], writes: Writes, callers: tuple[CodeType, ...]
    ) -> None:
        self._function, self._args, self._writes = function, args, writes
        self._callers = (*callers, function.__code__)
        self._variables: dict[str, set[_Thing]] = defaultdict(set)
        self._returned: set[_Thing] = set()

    def read(self) -> set[_Thing]:
        """Returns what the function may return."""
        known = -1
        while known != (known := sum(map(len, self._variables.values()))):
            for statement in _statements(self._function):
                self._read_statement(statement)
        return self._returned

    def _read_statement(self, statement: Any) -> None:
        match type(statement).__name__:
            case "Assign":
                self._variables[statement.target.name] |= set(self._evaluate(statement.value))
            case "SetItem" | "StaticSetItem" | "SetAttr":
                self._writes.certain.update(_leaves(self._of(statement.target)))
            case "Return":
                self._returned |= self._of(statement.value)

    def _of(self, variable: Any) -> frozenset[_Thing]:
        return frozenset(self._variables[variable.name])

    def _evaluate(self, value: Any) -> Iterable[_Thing]:
        match type(value).__name__:
            case "Arg":
                return self._args[value.index] if value.index < len(self._args) else ()
            case "Var":
                return self._of(value)
            case "Global" | "FreeVar":
                return _known(value.value)
            case "Expr":
                return self._evaluate_expression(value)
        return ()

    def _evaluate_expression(self, expression: Any) -> Iterator[_Thing]:
        match expression.op:
            case "getitem" | "static_getitem":
                index = expression.index if expression.op == "getitem" else expression.index_var
                taken = 1 if index is None else _dimensions_taken(self._of(index))
                position = expression.index if expression.op == "static_getitem" else None
                for thing in self._of(expression.value):
                    yield from _items(thing, position, taken)
            case "getattr":
                for thing in self._of(expression.value):
                    yield from _attribute(thing, expression.attr)
            case "build_tuple":
                parts = (
                    frozenset(t for t in self._of(item) if _depth(t) < _DEEPEST_TUPLE) for item in expression.items
                )
                yield _Tuple(tuple(parts))
            case "inplace_binop":
                self._writes.possible.update(_leaves(self._of(expression.lhs)))
            case "call":
                yield from self._call(expression)
            case operation if operation in _PASSING_ON:
                for thing in self._of(expression.value):
                    yield from _items(thing, None, 1) if operation == "pair_first" else [thing]

    def _call(self, call: Any) -> Iterator[_Thing]:
        args, keywords = [self._of(arg) for arg in call.args], [self._of(arg) for _, arg in call.kws]
        others = [*keywords, *([self._of(call.vararg)] if call.vararg else [])]
        for callee in self._of(call.func) or [_Known(None)]:
            function = getattr(callee.value, "py_func", callee.value) if isinstance(callee, _Known) else None
            if callee == _SLICE:
                yield _SLICE
            elif isinstance(callee, _Known) and callee.is_atomic:
                self._writes.certain.update(_leaves(args[0] if args else ()))
            elif _is_users(callee) and not others and function.__code__ not in self._callers:  # type: ignore[union-attr]
                yield from _Reader(function, args, self._writes, self._callers).read()
            elif function not in (len, min, max, abs, int, float, range, print):
                self._writes.possible.update(_leaves(thing for things in (*args, *others) for thing in things))
                if isinstance(callee, _Array):  # a method, such as reshape
                    yield callee
                    self._writes.possible.add(callee.leaf)
                elif function in (enumerate, zip):
                    yield from (thing for things in args for thing in things)


def _is_users(callee: _Thing) -> bool:
    return isinstance(callee, _Known) and inspect.isfunction(getattr(callee.value, "py_func", None))


def _known(value: Any, is_atomic: bool = False) -> list[_Thing]:
    is_followed = callable(value) or isinstance(value, ModuleType) or is_atomic
    return [_Known(value, is_atomic)] if is_followed and isinstance(value, Hashable) else []


def _attribute(thing: _Thing, name: str) -> Iterable[_Thing]:
    if isinstance(thing, _Known):
        # Numba's simulator has no `cuda.atomic` outside a kernel, so it goes by the name.
        is_atomic = thing.is_atomic or name == "atomic"
        return _known(None if is_atomic else getattr(thing.value, name, None), is_atomic)
    if isinstance(thing, _Tuple):
        return thing.parts[thing.fields.index(name)] if name in thing.fields else ()
    return () if name in _LAYOUT_ATTRIBUTES else [thing]


def _items(thing: _Thing, position: object, dimensions_taken: int) -> Iterable[_Thing]:
    if isinstance(thing, _Array):
        left = thing.dimensions - dimensions_taken
        return [_Array(thing.leaf, left)] if left > 0 else ()
    if isinstance(thing, _Known):
        return ()
    if isinstance(position, int) and -len(thing.parts) <= position < len(thing.parts):
        return thing.parts[position]
    return [part for parts in thing.parts for part in parts]


def _dimensions_taken(index: frozenset[_Thing]) -> int:
    tuples = [sum(_SLICE not in part for part in thing.parts) for thing in index if isinstance(thing, _Tuple)]
    return 0 if _SLICE in index else min(tuples, default=1)


def _depth(thing: _Thing) -> int:
    parts = thing.parts if isinstance(thing, _Tuple) else ()
    return max((1 + _depth(inner) for part in parts for inner in part), default=0)


def _leaves(things: Iterable[_Thing]) -> Iterator[Leaf]:
    for thing in things:
        if isinstance(thing, _Array):
            yield thing.leaf
        elif isinstance(thing, _Tuple):
            yield from _leaves(inner for part in thing.parts for inner in part)
