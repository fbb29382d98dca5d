"""Runs a program on NumPy arrays, line by line: the reference for tests, and the way to debug a method."""

from collections.abc import Mapping

import numpy as np

from itersolve.compiler.primitives import Operand, Value
from itersolve.compiler.state import HALT, Program, State
from itersolve.support.dtypes import widest


class _Abandoned(Exception):
    pass


class Reference(State):
    def __init__(self, program: Program, inputs: Mapping[str, Operand]) -> None:
        self.program = program
        self.variables: dict[str, Value] = {}
        self.logs = {name: np.zeros(size) for name, size in program.logs.items()}
        for name, kind in program.inputs.items():
            self.set(name, inputs.get(name, np.zeros(() if kind.space is None else kind.space.size, kind.dtype)))

    def run(self, first: str | None = None) -> None:
        section = first or next(iter(self.program.sections))
        while section != HALT:
            self._before = dict(self.variables)
            self._next: list[str] = []
            self._entries: list[tuple[str, int, Operand]] = []
            try:
                with np.errstate(all="ignore"):
                    self.program.sections[section](self)
            except _Abandoned:
                self._entries.clear()
            for name, index, value in self._entries:
                self.logs[name][index % len(self.logs[name])] = value
            section = self._next[0] if self._next else HALT

    def get(self, name: str) -> Value:
        return self.variables[name]

    def set(self, name: str, value: Operand) -> None:
        array = np.asarray(value)
        if array.ndim == 0:
            self.variables[name] = array.astype(widest(array.dtype))[()]
        else:
            self.variables[name] = array if array.dtype == bool else array.astype(self.program.dtype, copy=False)

    def jump(self, target: str, when: Operand = True) -> None:
        if when:
            self._next.append(target)

    def abandon(self, when: Operand, target: str, assign: Mapping[str, int]) -> None:
        if when:
            self.variables, self._next = self._before, [target]
            for name, value in assign.items():
                self.set(name, value)
            raise _Abandoned

    def log(self, name: str, index: Value, value: Operand) -> None:
        self._entries.append((name, int(index), value))
