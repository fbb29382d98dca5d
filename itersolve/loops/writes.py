"""Finds the arrays that a user's kernel writes, by following them through Numba's untyped form of its code.

The order of the statements is ignored: a variable stands for everything that is ever assigned to it. An array that
reaches code which is not understood escapes: it counts as possibly written, so there is no need to follow it further.
"""

from __future__ import annotations

import inspect
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from itersolve.loops import aliases
from itersolve.loops.aliases import PLAIN, UNKNOWN, Array, Closure, Known, Thing, Things, Tuple, only
from itersolve.loops.library_calls import UNREADABLE, effect_of
from itersolve.loops.operands import Leaf, Operand
from itersolve.support.interrupts import compiler_lock

if TYPE_CHECKING:
    from numba.core import ir

# A variable that is put in a tuple of itself, or joined to itself, would otherwise grow for ever.
_DEEPEST_TUPLE = 6
_LONGEST_JOINED_TUPLE = 8


@dataclass
class Writes:
    certain: set[Leaf] = field(default_factory=set)  # assigned to, or the target of an atomic operation
    possible: set[Leaf] = field(default_factory=set)  # also those that are handed to code which cannot be read


def kernel_writes(kernel: Any, args: tuple[Operand, ...], dimensions: Mapping[Leaf, int]) -> Writes:
    """`dimensions` names the arrays among the arguments."""

    def things(operand: Operand) -> Things:
        if isinstance(operand, tuple):
            return only(Tuple(tuple(map(things, operand)), getattr(operand, "_fields", ())))
        return only(Array(operand, dimensions[operand]) if operand in dimensions else PLAIN)

    writes = Writes()
    _Reader(kernel.py_func, _parameters(kernel.py_func, [things(arg) for arg in args], {}), writes, ()).read()
    writes.possible |= writes.certain
    return writes


def _parameters(function: FunctionType, args: Sequence[Things], keywords: Mapping[str, Things]) -> list[Things]:
    """What each parameter gets. Raises TypeError if the arguments do not fit."""
    signature = inspect.signature(function, follow_wrapped=False)
    given: Mapping[str, Things] = signature.bind(*args, **keywords).arguments

    def things(position: int, parameter: inspect.Parameter) -> Things:
        if parameter.kind is parameter.VAR_POSITIONAL:
            return only(Tuple(tuple(args[position:])))
        return given.get(parameter.name, only(aliases.from_value(parameter.default)))

    return list(itertools.starmap(things, enumerate(signature.parameters.values())))


@lru_cache(maxsize=256)
def _statements(function: FunctionType) -> list[ir.Stmt]:
    with compiler_lock:
        from numba.core.compiler import run_frontend

        blocks = run_frontend(function, inline_closures=True).blocks
        return [statement for block in blocks.values() for statement in block.body]


class _Reader:
    """Reads one call of one function. A variable that stands for nothing has not been reached yet."""

    def __init__(
        self, function: FunctionType, parameters: list[Things], writes: Writes, callers: tuple[CodeType, ...]
    ) -> None:
        self._function, self._parameters, self._writes = function, parameters, writes
        self._callers = (*callers, function.__code__)
        self._variables: dict[str, set[Thing]] = defaultdict(set)
        self._returned: set[Thing] = set()

    def read(self) -> set[Thing]:
        """Returns what the function may return."""
        known = -1
        while known != (known := sum(map(len, self._variables.values()))):
            for statement in _statements(self._function):
                self._read_statement(statement)
        return self._returned or {PLAIN}

    def _of(self, variable: ir.Var) -> Things:
        return frozenset(self._variables[variable.name])

    def _escape(self, *groups: Iterable[Thing]) -> Thing:
        """Returns what stands for the result of the code that they escape to."""
        self._writes.possible.update(aliases.arrays_in(itertools.chain(*groups)))
        return UNKNOWN

    def _read_statement(self, statement: ir.Stmt) -> None:
        match type(statement).__name__:
            case "Assign":
                self._variables[statement.target.name] |= {
                    thing if aliases.depth(thing) <= _DEEPEST_TUPLE else self._escape([thing])
                    for thing in self._evaluate(statement.value)
                }
            case "SetItem" | "StaticSetItem" | "SetAttr":
                self._writes.certain.update(aliases.arrays_in(self._of(statement.target)))
                if UNKNOWN in self._of(statement.target):  # an array copies the value, but a list would keep it
                    self._escape(self._of(statement.value))
            case "Return":
                self._returned |= self._of(statement.value)
            case "Branch" | "Jump" | "Del":
                pass
            case _:
                self._escape(*map(self._of, statement.list_vars()))

    def _evaluate(self, value: ir.Inst) -> Iterable[Thing]:
        match type(value).__name__:
            case "Arg":
                return self._parameters[int(value.index)]
            case "Var":
                return self._of(value)
            case "Const" | "Global" | "FreeVar":
                return [aliases.from_value(value.value)]
            case "Expr":
                return self._evaluate_expression(value)
        return [self._escape(*map(self._of, value.list_vars()))]

    def _evaluate_expression(self, expression: ir.Expr) -> Iterable[Thing]:
        match expression.op:
            case "getitem":
                return self._items(self._of(expression.value), self._of(expression.index))
            case "static_getitem":
                return self._items(self._of(expression.value), only(aliases.from_value(expression.index)))
            case "getattr":
                owners = self._of(expression.value)
                return (thing for owner in owners for thing in aliases.attribute(owner, expression.attr))
            case "build_tuple":
                parts = tuple(map(self._of, expression.items))
                return [Tuple(parts)] if all(parts) else []
            case "make_function":
                return [Closure(self._of(expression.closure) if expression.closure else frozenset())]
            case "binop" | "inplace_binop":
                pairs = itertools.product(self._of(expression.lhs), self._of(expression.rhs))
                return (self._combined(expression, left, right) for left, right in pairs)
            case "unary" | "pair_second" | "null" | "undef":
                return [PLAIN]
            case "cast" | "getiter" | "iternext" | "exhaust_iter":
                return self._of(expression.value)
            case "pair_first":
                return aliases.elements(self._of(expression.value))
            case "call":
                return self._evaluate_call(expression)
        return [self._escape(*map(self._of, expression.list_vars()))]

    def _items(self, containers: Things, indices: Things) -> Iterator[Thing]:
        for container, index in itertools.product(containers, indices):
            yield from aliases.item(container, index) or [self._escape([container])]

    def _combined(self, operation: ir.Expr, left: Thing, right: Thing) -> Thing:
        if isinstance(left, Tuple) and isinstance(right, Tuple) and operation.fn in (operator.add, operator.iadd):
            parts = left.parts + right.parts
            return Tuple(parts) if len(parts) <= _LONGEST_JOINED_TUPLE else self._escape([left, right])
        if operation.fn in (operator.add, operator.iadd, operator.mul, operator.imul) and (
            sequences := [side for side in (left, right) if isinstance(side, Tuple)]
        ):
            return self._escape(sequences)
        if operation.op == "inplace_binop":
            self._escape([left])  # not certain, because it may have fewer dimensions than it seems, and be a number
        return PLAIN

    def _evaluate_call(self, call: ir.Expr) -> Iterator[Thing]:
        args, keywords = [self._of(arg) for arg in call.args], {name: self._of(arg) for name, arg in call.kws}
        if not all([*args, *keywords.values()]):
            return
        starred = self._of(call.vararg) if call.vararg else [Tuple(())]
        for callee, rest in itertools.product(self._of(call.func), starred):
            if isinstance(rest, Tuple) and not call.varkwarg:
                yield from self._call(callee, [*args, *rest.parts], keywords)
            else:
                yield self._escape(*map(self._of, call.list_vars()))

    def _call(self, callee: Thing, args: list[Things], keywords: dict[str, Things]) -> Iterable[Thing]:
        function = getattr(callee.value, "py_func", None) if isinstance(callee, Known) else None
        if inspect.isfunction(function) and function.__code__ not in self._callers:
            try:
                parameters = _parameters(function, args, keywords)
            except TypeError:  # a variable stands for several functions or tuples, and these two never meet
                return [self._escape(*args, *keywords.values())]
            return _Reader(function, parameters, self._writes, self._callers).read()
        effect = effect_of(callee, args)
        if effect is None:
            effect = UNREADABLE
            self._escape([callee])  # the array of a method, or what a closure captured
        if effect.writes_first and args:
            self._writes.certain.update(aliases.arrays_in(args[0]))
        self._escape(*args[effect.inputs :], *keywords.values())
        return effect.result
