"""The adjoint of a user's `apply` that is linear in `r`: its traced operations run backwards, each as its adjoint."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from itersolve.compiler.bindings import Bindings
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.nodes import Kind, Node, Tape, ancestors
from itersolve.compiler.primitives import Value, dot, where, zeros_like
from itersolve.compiler.traced import Traced
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.preconditioners.state import PreconditionerState
from itersolve.sparse.formats.stored import StoredMatrix

Factor = Matrix | SetUpPreconditioner


@dataclass
class _Whole:
    """Traces a factor as one operation, whatever it is made of."""

    factor: Factor

    def __matmul__(self, vector: Value) -> Value:
        if not isinstance(vector, Traced):
            return self.factor @ vector
        rows = self.factor.rows if isinstance(self.factor, Matrix) else vector.node.space
        return vector.derive("factor", (vector.node,), Kind(vector.dtype, rows), self.factor)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.factor, name)


def _with_whole_factors(value: object) -> object:
    if isinstance(value, Factor):
        return _Whole(value)
    if type(value) is dict:
        return {key: _with_whole_factors(each) for key, each in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_with_whole_factors, value))
    return value


class Reversal:
    """Call it with a traced vector."""

    def __init__(self, apply: Callable[[PreconditionerState, Traced], Value], state: PreconditionerState) -> None:
        shadow, tape = object.__new__(PreconditionerState), Tape(Bindings())
        vars(shadow).update({name: _with_whole_factors(value) for name, value in vars(state).items()})
        self._r = tape.node("variable", (), Kind(state._dtype, state._operator.space), "r")
        result = apply(shadow, Traced(tape, self._r))
        assert isinstance(result, Traced)
        self._bindings, self._result, self._A = tape.bindings, result.node, state.A
        self._depends, self._steps = {self._r}, list[Node]()  # on r
        for node in ancestors([self._result]):
            if not self._depends.isdisjoint(node.args):
                self._depends.add(node)
                self._steps.append(node)
        self._adjoints: dict[Node, Factor] = {}

    @property
    def is_linear(self) -> bool:
        return self._result in self._depends and all(map(self._is_linear, self._steps))

    def _is_linear(self, node: Node) -> bool:
        depends = [arg in self._depends for arg in node.args]
        match node.op:
            case "+" | "-":
                return all(map(self._is_linear_or_zero, node.args))
            case "where":
                return not depends[0] and all(map(self._is_linear_or_zero, node.args[1:]))
            case "*":
                return not all(depends)
            case "/":
                return not depends[1]
            case "dot":  # it conjugates its first argument
                return not all(depends) and (depends[1] or node.dtype.kind != "c")
            case "factor" | "product":
                factor = self._bindings[node.detail]
                return isinstance(factor, StoredMatrix | SetUpPreconditioner) or factor is self._A
        return node.op in ("negative", "cast")

    def _is_linear_or_zero(self, node: Node) -> bool:
        if node.op == "cast" and node not in self._depends:
            return self._is_linear_or_zero(node.args[0])
        return node in self._depends or node.op == "zeros" or (node.is_literal and node.detail == 0)

    def transpose_factors(self, adjoints: Adjoints) -> None:
        """Before it is called."""
        for node in self._steps:
            if node.op in ("factor", "product"):
                factor = self._bindings[node.detail]
                is_matrix = isinstance(factor, Matrix)
                self._adjoints[node] = adjoints.matrix(factor) if is_matrix else adjoints.preconditioner(factor)

    def __call__(self, vector: Traced) -> Value:
        @cache
        def constant(node: Node) -> Traced:
            """The same value, on the vector's tape."""
            args, detail = tuple(map(constant, node.args)), node.detail
            detail = detail if detail is None or node.is_literal else self._bindings[detail]
            if node.op == "factor":
                return detail @ args[0]  # type: ignore[no-any-return]
            kind = Kind(node.dtype, node.space and self._bindings[node.space])
            return vector.derive(node.op, tuple(arg.node for arg in args), kind, detail)

        totals: dict[Node, Value] = {self._result: vector}
        for node in reversed(self._steps):
            for arg, share in self._shares(node, totals.pop(node), constant):
                if arg in self._depends:
                    if node.is_vector and not arg.is_vector:  # the scalar went to every row
                        share = dot(zeros_like(share).real + 1.0, share)
                    share = share.astype(arg.dtype)
                    totals[arg] = totals[arg] + share if arg in totals else share
        return totals[self._r]

    def _shares(self, node: Node, total: Value, constant: Callable[[Node], Traced]) -> Iterator[tuple[Node, Value]]:
        """Takes a vector back through one operation, to its arguments."""
        first, last = node.args[0], node.args[-1]
        varying, fixed = (first, last) if first in self._depends else (last, first)
        match node.op:
            case "+" | "-":
                yield from ((first, total), (last, total if node.op == "+" else -total))
            case "where":
                yield node.args[1], where(constant(first), total, 0.0)
                yield last, where(constant(first), 0.0, total)
            case "*":
                yield varying, constant(fixed).conjugate() * total
            case "/":
                yield first, total / constant(last).conjugate()
            case "dot":
                yield varying, constant(fixed) * total
            case "factor" | "product":
                yield first, self._adjoints[node] @ total
            case _:
                yield first, -total if node.op == "negative" else total
