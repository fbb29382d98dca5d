"""The one node type of a traced program, and the tape that makes equal nodes identical."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from itersolve.compiler.bindings import Bindings, Space
from itersolve.support.dtypes import DType


class Traits(NamedTuple):
    """All that the planner and the back ends need to know of an operation, apart from its source."""

    is_stored: bool = False  # it is in memory when a section begins
    has_own_stage: bool = False  # and leaves its vector in memory
    gathers: int = 0  # so many of its first arguments are read at other rows than its own
    reduces: bool = False
    fills_partial_sums: bool = False  # so its stage can hold no other sum
    reads_basis: bool = False
    overwrites: int | None = None  # the argument in whose memory it works, if it has that one
    scatters: bool = False  # it writes rows of its own choosing
    is_in_order: bool = False  # a row reads the results of earlier rows
    runs_on_host: bool = False
    has_effects: bool = False  # so it needs a stage even if it waits for none

    @property
    def has_couplings(self) -> bool:
        """A matrix that multiplies the very vector that it is writing."""
        return self.scatters or self.is_in_order


_ELEMENTWISE = Traits()
_TRAITS = {
    "variable": Traits(is_stored=True),
    "operand": Traits(is_stored=True),
    "product": Traits(gathers=1),
    "residual": Traits(gathers=1),
    "dot": Traits(reduces=True),
    "squares": Traits(reduces=True),
    "dots": Traits(reduces=True, fills_partial_sums=True, reads_basis=True),
    "combination": Traits(reads_basis=True),
    "sweep": Traits(has_own_stage=True, gathers=2, overwrites=1, scatters=True),
    "substitution": Traits(has_own_stage=True, gathers=2, overwrites=1, is_in_order=True),
    "opaque": Traits(has_own_stage=True, gathers=1, runs_on_host=True),
    "routine": Traits(has_effects=True),
}


class Kind(NamedTuple):
    """The type of a value. A scalar has no space."""

    dtype: DType
    space: Space | None = None


@dataclass(eq=False, repr=False)
class Node:
    """An immutable value: an operation on earlier nodes."""

    op: str
    args: tuple[Node, ...]
    dtype: DType
    space: Space | None
    detail: Any  # a variable's name, a literal's value, or the outline of an operand, a matrix or a workspace
    order: int
    traits: Traits
    name: str | None = None  # what the author called it

    @property
    def kind(self) -> Kind:
        return Kind(self.dtype, self.space)

    @property
    def is_vector(self) -> bool:
        return self.space is not None

    @property
    def is_literal(self) -> bool:
        return self.op == "literal"

    @property
    def is_operand(self) -> bool:
        return self.op == "operand"

    @property
    def variable(self) -> str | None:
        """The variable whose old value this is."""
        return str(self.detail) if self.op == "variable" else None

    @property
    def is_in_memory(self) -> bool:
        return self.traits.is_stored or self.traits.has_own_stage

    def gathers(self, position: int) -> bool:
        return position < self.traits.gathers

    def __repr__(self) -> str:
        return self.name or f"t{self.order}"


class Tape:
    """Makes the nodes of one section. Asking twice for the same operation gives the same node."""

    def __init__(self, bindings: Bindings) -> None:
        self.bindings = bindings
        self._nodes: dict[Hashable, Node] = {}
        self._spaces_of_arrays: Mapping[int, Space] = {}

    def node(self, op: str, args: tuple[Node, ...], kind: Kind, detail: object = None) -> Node:
        """A node keeps only outlines, whatever it is given."""
        if op in ("literal", "variable") or detail is None:
            identity: Hashable = repr(detail)  # it tells 0.0 from -0.0, and makes NaN equal to itself
        else:
            detail = self.bindings.outline(detail)
            identity = vars(detail)["number"]
        space = self.outline(kind.space)
        key = (op, tuple(arg.order for arg in args), kind.dtype, space and space.number, identity)
        if key not in self._nodes:
            traits = _TRAITS.get(op, _ELEMENTWISE)
            self._nodes[key] = Node(op, args, kind.dtype, space, detail, len(self._nodes), traits)
        return self._nodes[key]

    def outline(self, space: Space | None) -> Space | None:
        return space and self.bindings.outline(space)

    @contextmanager
    def arrays_in(self, spaces: Mapping[int, Space]) -> Iterator[None]:
        """Says, by length, which spaces bare arrays belong to meanwhile. Another may have the same size by chance."""
        outer, self._spaces_of_arrays = self._spaces_of_arrays, spaces
        try:
            yield
        finally:
            self._spaces_of_arrays = outer

    def space_of_size(self, size: int) -> Space:
        return self._spaces_of_arrays.get(size) or self.bindings.space_of_size(size)

    def describe(self, space: Space | None) -> str:
        return "a scalar" if space is None else f"a vector of length {self.bindings.length(self.outline(space))}"

    @property
    def signature(self) -> Hashable:
        return tuple((key, node.name) for key, node in self._nodes.items())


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
