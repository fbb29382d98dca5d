"""The plan: a program as stages, each one pass over the rows, and the memory that carries values between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

from itersolve.compiler.bindings import Bindings, Input, Space
from itersolve.compiler.halo import Halo
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.nodes import Node, ancestors
from itersolve.compiler.state import HALT
from itersolve.compiler.trace import LogEntry
from itersolve.compiler.workspace import Basis
from itersolve.support.dtypes import DType
from itersolve.support.recent import Recent

T = TypeVar("T")

_MOST_DERIVED = 64
PHASE_WORD = 0  # of the scalars: the number of the section that is running, or 0 once halted


class Slot(NamedTuple):
    """A scalar's place among the 8-byte words. A complex one takes two."""

    name: str
    dtype: DType
    word: int


@dataclass(eq=False)
class Buffer:
    """A vector in memory. With a `flip` it has two copies, and that word says which of them is current."""

    name: str
    dtype: DType
    space: Space
    flip: Slot | None = None

    @property
    def copies(self) -> int:
        return 1 if self.flip is None else 2

    def nbytes(self, bindings: Bindings) -> int:
        return bindings.length(self.space) * self.dtype.itemsize


class Place(NamedTuple):
    buffer: Buffer
    spare: bool = False  # the copy that becomes current when the section ends


class Exchange(NamedTuple):
    """Brings the ghosts for one product, before its stage."""

    section: str
    product: Node
    place: Place | None  # of the vector, unless that is a constant

    @property
    def halo(self) -> Halo:
        return cast(Halo, self.product.detail.halo)

    @property
    def dtype(self) -> DType:
        return self.product.args[0].dtype

    @property
    def constant(self) -> Input:
        return cast(Input, self.product.args[0].detail)


class Transfer(NamedTuple):
    """A change of section, if a condition holds."""

    when: Node
    phase: int
    assign: tuple[tuple[Slot, int], ...] = ()


@dataclass(eq=False)
class Stage:
    section: str
    number: int
    phase: int
    space: Space | None  # none if it has scalar work only
    # Rows:
    reads: dict[Node, Place] = field(default_factory=dict)  # at the thread's own row
    gathers: dict[Node, Place] = field(default_factory=dict)  # at any row
    operands: list[Node] = field(default_factory=list)  # constant vectors
    products: list[Node] = field(default_factory=list)
    writes: dict[Place, Node] = field(default_factory=dict)
    sums: list[Node] = field(default_factory=list)
    scalar_reads: dict[Node, Slot] = field(default_factory=dict)
    exchanges: list[Exchange] = field(default_factory=list)  # come first
    is_reduced: bool = False  # one all-reduce takes its sums over the ranks, before the epilogue
    # Epilogue, run once when all rows are done:
    exits: list[Transfer] = field(default_factory=list)
    scalar_writes: dict[Slot, Node] = field(default_factory=dict)
    entries: list[LogEntry] = field(default_factory=list)
    flips: list[Slot] = field(default_factory=list)
    jumps: list[Transfer] | None = None  # only in a section's last stage

    @property
    def name(self) -> str:
        return f"{self.section} {self.number}"

    @property
    def has_epilogue(self) -> bool:
        return bool(self.sums or self.exits or self.scalar_writes) or self.jumps is not None

    @cached_property
    def is_opaque(self) -> bool:
        return any(node.traits.runs_on_host for node in self.products)

    @cached_property
    def is_coarse(self) -> bool:
        """Then its source must depend neither on the sizes nor on the section."""
        return self.space is not None and self.space.is_coarse

    @cached_property
    def function_name(self) -> str:
        return "coarse_level" if self.is_coarse else self.section

    @cached_property
    def scatters(self) -> bool:
        return any(node.traits.scatters for node in self.products)

    @cached_property
    def is_in_order(self) -> bool:
        return any(node.traits.is_in_order for node in self.products)

    @cached_property
    def matrices(self) -> list[Matrix]:
        return [node.detail.couplings if node.traits.has_couplings else node.detail for node in self.products]

    @cached_property
    def dots(self) -> Node | None:
        """Its inner products with a basis."""
        return next((node for node in self.sums if node.traits.fills_partial_sums), None)

    @cached_property
    def bases(self) -> list[Basis]:
        """One for each time that it goes through a basis."""
        inputs = {*self.reads, *self.gathers, *self.scalar_reads}
        nodes = ancestors([*self.writes.values(), *self.sums], stop_at=inputs)
        return [node.detail.basis for node in nodes if node.traits.reads_basis and node not in inputs]

    def row_lengths(self, bindings: Bindings) -> tuple[float, int]:
        """The mean and the longest, among its matrices."""
        mean, longest = 0.0, 0
        for matrix in self.matrices:
            own_mean, own_longest = bindings[matrix].row_lengths
            mean, longest = max(mean, own_mean), max(longest, own_longest)
        return mean, longest

    @cached_property
    def _bytes_per_row(self) -> list[tuple[Space | None, int]]:
        if self.scatters:  # it touches only some rows of its vectors
            return [(self.space, 4 + 4 * self.products[0].dtype.itemsize)]
        buffers = [place.buffer for place in (*{*self.reads.values(), *self.gathers.values()}, *self.writes)]
        totals: dict[Space | None, int] = defaultdict(int)
        for space, dtype in [*((b.space, b.dtype) for b in buffers), *((n.space, n.dtype) for n in self.operands)]:
            totals[space] += dtype.itemsize
        return list(totals.items())

    def bytes_moved(self, bindings: Bindings, systems: int = 1) -> int:
        """The least memory traffic: each matrix and vector once. A basis is left out, because its part varies."""
        vectors = sum(bindings.length(space) * nbytes for space, nbytes in self._bytes_per_row)
        return systems * vectors + sum(bindings[matrix].nbytes for matrix in self.matrices)

    @staticmethod
    def _ghosts_of(exchange: Exchange, bindings: Bindings) -> str:
        routes = bindings[exchange.halo].routes
        nbytes = routes.sizes[1] * exchange.dtype.itemsize
        return f"{nbytes:,} bytes of {exchange.product.args[0]!r} from {len(routes.received)} ranks"

    def describe(self, bindings: Bindings) -> str:
        parts = {
            "exchanges": [self._ghosts_of(exchange, bindings) for exchange in self.exchanges],
            "gathers": [place.buffer.name for place in self.gathers.values()],
            "reads": [place.buffer.name for place in self.reads.values()],
            "writes": [place.buffer.name for place in self.writes],
            "sums over the ranks" if self.is_reduced else "sums": ["·".join(_factors(node)) for node in self.sums],
        }
        work = "; ".join(f"{verb} {', '.join(names)}" for verb, names in parts.items() if names)
        size = f"{bindings.length(self.space):,} rows, {self.bytes_moved(bindings):,} bytes"
        return f"{self.name}: {size}; {work or 'scalars only'}"


def _factors(total: Node) -> tuple[str, str]:
    if total.traits.reads_basis:
        return total.detail.basis.name, repr(total.args[0])
    return repr(total.args[0]), repr(total.args[-1])


@dataclass(eq=False)
class Plan:
    """It holds no data and no size, and does not change once it is made. So solvers and threads share it."""

    dtype: DType
    logs: dict[str, int]
    sections: dict[str, list[Stage]]
    vectors: dict[str, Buffer] = field(default_factory=dict)  # by variable
    temporaries: list[Buffer] = field(default_factory=list)
    scalars: dict[str, Slot] = field(default_factory=dict)  # by variable
    words: int = PHASE_WORD + 1
    _derived: Recent[object] = field(default_factory=lambda: Recent(_MOST_DERIVED))

    @cached_property
    def stages(self) -> list[Stage]:
        return [stage for stages in self.sections.values() for stage in stages]

    @property
    def buffers(self) -> list[Buffer]:
        return [*self.vectors.values(), *self.temporaries]

    @cached_property
    def has_opaque_stages(self) -> bool:
        return any(stage.is_opaque for stage in self.stages)

    @cached_property
    def exchanges(self) -> list[Exchange]:
        return [exchange for stage in self.stages for exchange in stage.exchanges]

    @cached_property
    def is_distributed(self) -> bool:
        return any(buffer.space.is_distributed for buffer in self.buffers)

    def phase(self, section: str) -> int:
        return [HALT, *self.sections].index(section)

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """What a back end makes from the plan and the key alone, such as source. It is kept with the plan."""
        return cast(T, self._derived.get(key, make))
