"""The one node type of a traced program, and the tape that makes equal nodes identical."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

BOOL, INT, REAL, COMPLEX = (np.dtype(name) for name in ("bool", "int64", "float64", "complex128"))

STORED = frozenset({"variable", "operand"})  # already in memory when a section begins
PRODUCTS = frozenset({"product", "residual"})  # read all of their first argument to make one row
REDUCTIONS = frozenset({"dot", "squares", "dots"})
OWN_STAGE = frozenset({"sweep", "opaque"})  # each is a stage of its own, and leaves its vector in memory
IN_MEMORY = STORED | OWN_STAGE


class Kind(NamedTuple):
    """The type of a value. A scalar has no length."""

    dtype: np.dtype[Any]
    length: int | None = None


@dataclass(eq=False, repr=False)
class Node:
    """An immutable value: an operation on earlier nodes."""

    op: str
    args: tuple[Node, ...]
    dtype: np.dtype[Any]
    length: int | None
    detail: Any  # a variable's name, a literal's value, an operand's array, a product's matrix, a workspace
    order: int
    name: str | None = None  # what the author called it

    @property
    def kind(self) -> Kind:
        return Kind(self.dtype, self.length)

    @property
    def is_vector(self) -> bool:
        return self.length is not None

    def gathers(self, position: int) -> bool:
        """Whether it reads that argument at other rows than its own."""
        return self.op in OWN_STAGE or (self.op in PRODUCTS and position == 0)

    def __repr__(self) -> str:
        return self.name or f"t{self.order}"


class Tape:
    """Makes the nodes of one section. Asking twice for the same operation gives the same node."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Node] = {}

    def node(self, op: str, args: tuple[Node, ...], kind: Kind, detail: Any = None) -> Node:
        # repr tells 0.0 from -0.0, and makes NaN equal to itself.
        identity = repr(detail) if op in ("literal", "variable") else id(detail)
        key = (op, args, kind, identity)
        if key not in self._nodes:
            self._nodes[key] = Node(op, args, kind.dtype, kind.length, detail, len(self._nodes))
        return self._nodes[key]


def ancestors(roots: Iterable[Node], stop_at: Iterable[Node] = ()) -> list[Node]:
    """The roots and all they depend on, arguments first. Nodes in `stop_at` are listed but not entered."""
    boundary, seen, pending = set(stop_at), set(), list(roots)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if node not in boundary:
                pending.extend(node.args)
    return sorted(seen, key=lambda node: node.order)


def widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The 64-bit type of the same family. Scalars and sums always have it."""
    return {"b": BOOL, "i": INT, "u": INT, "f": REAL, "c": COMPLEX}[dtype.kind]


def real_part(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype
