"""The plan: a program as stages, each one pass over the rows, and the memory that carries values between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from itersolve.compiler.matrix import Matrix
from itersolve.compiler.nodes import Node
from itersolve.compiler.state import HALT, Program
from itersolve.compiler.trace import LogEntry

PHASE_WORD = 0  # of the scalars: the number of the section that is running, or 0 once halted


class Slot(NamedTuple):
    """A scalar's place among the 8-byte words. A complex one takes two."""

    name: str
    dtype: np.dtype[Any]
    word: int


@dataclass(eq=False)
class Buffer:
    """A vector in memory. With a `flip` it has two copies, and that word says which of them is current."""

    name: str
    dtype: np.dtype[Any]
    length: int
    flip: Slot | None = None

    @property
    def copies(self) -> int:
        return 1 if self.flip is None else 2

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize


class Place(NamedTuple):
    buffer: Buffer
    spare: bool = False  # the copy that becomes current when the section ends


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
    length: int  # 0 if it has scalar work only
    # Rows:
    reads: dict[Node, Place] = field(default_factory=dict)  # at the thread's own row
    gathers: dict[Node, Place] = field(default_factory=dict)  # at any row: the halo, on several GPUs
    operands: list[Node] = field(default_factory=list)  # constant vectors
    products: list[Node] = field(default_factory=list)
    writes: dict[Place, Node] = field(default_factory=dict)
    sums: list[Node] = field(default_factory=list)  # the all-reduce, on several GPUs
    scalar_reads: dict[Node, Slot] = field(default_factory=dict)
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

    @property
    def is_opaque(self) -> bool:
        return any(node.op == "opaque" for node in self.products)

    @property
    def matrices(self) -> list[Matrix]:
        return [node.detail.couplings if node.op == "sweep" else node.detail for node in self.products]

    @property
    def row_lengths(self) -> tuple[float, int]:
        """The mean and the longest, among its matrices."""
        lengths = [(0.0, 0), *(matrix.row_lengths for matrix in self.matrices)]
        return max(mean for mean, _ in lengths), max(longest for _, longest in lengths)

    @property
    def bytes_moved(self) -> int:
        """The least memory traffic: each matrix and vector once. A basis is left out, because its part varies."""
        places = [*{*self.reads.values(), *self.gathers.values()}, *self.writes]
        if self.products and (sweep := self.products[0]).op == "sweep":  # it touches only some rows
            return int(self.length * (4 + 4 * sweep.dtype.itemsize) + self.matrices[0].nbytes)
        vectors = sum(place.buffer.nbytes for place in places) + sum(node.detail.nbytes for node in self.operands)
        return int(vectors + sum(matrix.nbytes for matrix in self.matrices))

    def __str__(self) -> str:
        parts = {
            "gathers": [place.buffer.name for place in self.gathers.values()],
            "reads": [place.buffer.name for place in self.reads.values()],
            "writes": [place.buffer.name for place in self.writes],
            "sums": ["·".join(_factors(node)) for node in self.sums],
        }
        work = "; ".join(f"{verb} {', '.join(names)}" for verb, names in parts.items() if names)
        return f"{self.name}: {self.length:,} rows, {self.bytes_moved:,} bytes; {work or 'scalars only'}"


def _factors(total: Node) -> tuple[str, str]:
    if total.op == "dots":
        return total.detail.basis.name, repr(total.args[0])
    return repr(total.args[0]), repr(total.args[-1])


@dataclass
class Plan:
    program: Program
    sections: dict[str, list[Stage]]
    vectors: dict[str, Buffer]  # by variable
    temporaries: list[Buffer]
    scalars: dict[str, Slot]  # by variable
    words: int

    @property
    def stages(self) -> Iterator[Stage]:
        return (stage for stages in self.sections.values() for stage in stages)

    @property
    def buffers(self) -> list[Buffer]:
        return [*self.vectors.values(), *self.temporaries]

    @property
    def has_opaque_stages(self) -> bool:
        return any(stage.is_opaque for stage in self.stages)

    def phase(self, section: str) -> int:
        return [HALT, *self.program.sections].index(section)

    def __str__(self) -> str:
        return "\n".join(map(str, self.stages))
