"""A program: straight-line sections that read and assign named variables, and choose the section that follows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from itersolve.compiler.nodes import Kind
from itersolve.compiler.primitives import Operand, Value
from itersolve.support.dtypes import DType

HALT = "halt"


@dataclass(frozen=True)
class Program:
    dtype: DType  # of every vector variable but conditions
    sections: Mapping[str, Callable[[State], None]]  # it begins with the first
    inputs: Mapping[str, Kind]
    outputs: tuple[str, ...]
    logs: Mapping[str, int] = field(default_factory=dict)  # rings of real numbers, and their sizes: powers of two


class LaunchOrder(NamedTuple):
    """The usual order of the sections, which a graph follows. Any other path only takes more launches."""

    before: tuple[str, ...]
    body: str  # is unrolled
    after: tuple[str, ...]
    period: int | None = None  # how often the body repeats at most


class State(ABC):
    """What a section works on: the tracer's record, or the reference's arrays."""

    @abstractmethod
    def get(self, name: str) -> Value:
        """Raises KeyError if nothing has assigned the variable."""

    @abstractmethod
    def set(self, name: str, value: Operand) -> None: ...

    @abstractmethod
    def jump(self, target: str, when: Operand = True) -> None:
        """Names the section that follows this one. The first jump whose condition holds wins; with none, it halts."""

    @abstractmethod
    def abandon(self, when: Operand, target: str, assign: Mapping[str, int]) -> None:
        """Leaves for another section at once. Nothing this one assigned or logged takes effect, except `assign`."""

    @abstractmethod
    def log(self, name: str, index: Value, value: Operand) -> None:
        """Writes to a ring that only the host reads."""


class Variables:
    """A state's variables as attributes. A prefix keeps one author's names apart from another's."""

    _state: State
    _prefix: str

    def __init__(self, state: State, prefix: str = "") -> None:
        vars(self).update(_state=state, _prefix=prefix)

    def __getattr__(self, name: str) -> Value:
        try:
            return self._state.get(self._prefix + name)
        except KeyError:
            raise AttributeError(f"s.{name} is read before it is set: give it a first value in start()") from None

    def __setattr__(self, name: str, value: Operand) -> None:
        self._state.set(self._prefix + name, value)


def short_name(variable: str) -> str:
    """A variable's name as its author wrote it."""
    return variable.rpartition(".")[2]
