"""Runs a program's sections on traced values, and keeps what they did."""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from itersolve.compiler.bindings import Bindings
from itersolve.compiler.nodes import Kind, Node, Tape
from itersolve.compiler.primitives import Operand, Value
from itersolve.compiler.state import Program, State, Variables, short_name
from itersolve.compiler.traced import Traced, cast, lift
from itersolve.support.dtypes import BOOL, INT, REAL


class Branch(NamedTuple):
    when: Node
    target: str
    assign: Mapping[str, int] = {}


class LogEntry(NamedTuple):
    log: str
    position: Node
    value: Node


@dataclass
class Section:
    name: str
    tape: Tape
    assigned: dict[str, Node] = field(default_factory=dict)  # each variable's last value
    exits: list[Branch] = field(default_factory=list)  # abandon the section
    jumps: list[Branch] = field(default_factory=list)  # follow it
    entries: list[LogEntry] = field(default_factory=list)

    def effects(self) -> list[Node]:
        """The values it needs whichever variables are read later."""
        conditions = [branch.when for branch in self.exits + self.jumps]
        return conditions + [node for entry in self.entries for node in (entry.position, entry.value)]


@dataclass
class Trace:
    program: Program
    sections: list[Section]
    kinds: dict[str, Kind]

    @property
    def signature(self) -> Hashable:
        """Two traces with the same one have the same plan."""
        return tuple(
            (
                section.tape.signature,
                tuple((name, node.order) for name, node in section.assigned.items()),
                tuple((exit.when.order, exit.target, *exit.assign.items()) for exit in section.exits),
                tuple((jump.when.order, jump.target) for jump in section.jumps),
                tuple((log, position.order, value.order) for log, position, value in section.entries),
            )
            for section in self.sections
        )


def trace(program: Program, bindings: Bindings, aliases: Mapping[str, str]) -> Trace:
    """Traces every section, reading each variable in `aliases` from the one that it shares a value with."""
    kinds = {name: Kind(dtype, space and bindings.outline(space)) for name, (dtype, space) in program.inputs.items()}
    # A scalar that starts as 0.0 may turn out complex in a later section, so repeat until the types settle.
    while True:
        before, sections = dict(kinds), []
        for name, body in program.sections.items():
            recorder = _Recorder(program, Section(name, Tape(bindings)), kinds, aliases)
            body(recorder)
            sections.append(recorder.section)
        if kinds == before:
            return Trace(program, sections, kinds)


class _Recorder(State):
    def __init__(self, program: Program, section: Section, kinds: dict[str, Kind], aliases: Mapping[str, str]) -> None:
        self.section = section
        self._program, self._kinds, self._aliases, self._tape = program, kinds, aliases, section.tape

    def get(self, name: str) -> Value:
        if name in self.section.assigned:
            return Traced(self._tape, self.section.assigned[name])
        name = self._aliases.get(name, name)
        node = self._tape.node("variable", (), self._kinds[name], name)
        node.name = short_name(name)
        return Traced(self._tape, node)

    def set(self, name: str, value: Operand) -> None:
        node = lift(self._tape, value)
        node = cast(self._tape, node, self._settle_kind(name, node).dtype)
        self._adopt_local_names()
        node.name = node.name or short_name(name)
        self.section.assigned[name] = node

    def jump(self, target: str, when: Operand = True) -> None:
        self.section.jumps.append(Branch(self._condition(when), target))

    def abandon(self, when: Operand, target: str, assign: Mapping[str, int]) -> None:
        assert target != self.section.name, "the stages after this one would still run"
        self.section.exits.append(Branch(self._condition(when), target, assign))

    def log(self, name: str, index: Value, value: Operand) -> None:
        tape = self._tape
        self.section.entries.append(
            LogEntry(name, cast(tape, lift(tape, index), INT), cast(tape, lift(tape, value), REAL))
        )

    def _condition(self, value: Operand) -> Node:
        node = lift(self._tape, value)
        if node.kind != Kind(BOOL):
            raise TypeError("a condition must be one true or false value, such as a comparison of two scalars")
        self._adopt_local_names()
        return node

    def _settle_kind(self, name: str, node: Node) -> Kind:
        dtype = self._program.dtype if node.is_vector and node.dtype != BOOL else node.dtype
        known = self._kinds.get(name, Kind(dtype, node.space))
        if known.space is not node.space:
            shapes = [self._tape.describe(space) for space in (known.space, node.space)]
            raise TypeError(f"s.{short_name(name)} holds {shapes[0]}, and cannot be given {shapes[1]}")
        if node.is_vector and node.dtype.kind == "c" and dtype.kind != "c":
            raise TypeError(f"s.{short_name(name)} is given a complex vector in a real system")
        self._kinds[name] = Kind(np.result_type(known.dtype, dtype), node.space)
        return self._kinds[name]

    def _adopt_local_names(self) -> None:
        """Names values after the author's local variables, so that the generated source reads like the method."""
        frame = inspect.currentframe()
        while frame is not None and frame.f_code is not trace.__code__:
            if not isinstance(frame.f_locals.get("self"), State | Variables):
                for name, value in frame.f_locals.items():
                    if isinstance(value, Traced):
                        value.node.name = value.node.name or name
            frame = frame.f_back
