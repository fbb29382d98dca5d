"""Collects one row's product from a matrix, for a stage's source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from itersolve.compiler.bindings import External, Input, Size
from itersolve.compiler.expressions import converted, type_name
from itersolve.compiler.matrix import Argument, Matrix
from itersolve.compiler.nodes import Node
from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.memory import Array
from itersolve.gpu.signatures import load

if TYPE_CHECKING:
    from itersolve.compiler.stage_writer import StageWriter


@dataclass
class RowProduct:
    """Collects one row's product from a matrix. A residual carries a second, low part."""

    writer: StageWriter
    node: Node
    matrix: Matrix
    vector: str
    total: str
    low: str | None

    def array(self, name: str, values: Array | DeviceArray) -> str:
        return self.writer.array(f"{self.matrix.name}_{name}", values)

    def size(self, name: str, value: Size) -> str:
        return self.writer.size(f"{self.matrix.name}_{name}", value)

    def local(self, name: str, expression: str) -> str:
        name = self.writer.names.new(f"{self.matrix.name}_{name}")
        self.writer.row_products.append(f"{name} = {expression}")
        return name

    def add_terms(self, terms: Sequence[tuple[str, str]]) -> None:
        self._in_first_lane([self.add(*self.factors(value, column, "")) for value, column in terms])

    def add_entries(self, first: str, end: str, value: str, column: str) -> None:
        self.writer.row_products += self.writer.entry_loop(self, first, end, value, column)

    def factors(self, value: str, column: str, k: str) -> tuple[str, str]:
        """Entry `k` of the row, and the entry of the vector that it multiplies."""
        entry, factor = value.format(k=k), self.writer.gathered(self.vector, column.format(k=k))
        dtype = self.node.dtype
        return converted(entry, self.matrix.dtype, dtype), converted(factor, self.node.args[0].dtype, dtype)

    def add(self, entry: str, factor: str) -> str:
        if self.low is None:
            return f"{self.total} += {entry} * {factor}"
        function = "add_complex_product" if self.node.dtype.kind == "c" else "add_product"
        return f"{self.total}, {self.low} = {function}({self.total}, {self.low}, {entry}, {factor})"

    def add_call(self, function: External, shape: tuple[Size, ...], args: tuple[Argument, ...]) -> None:
        writer, names, callee = self.writer, self.writer.names, cast(Input, function)
        if writer.callee not in (None, callee):
            raise ValueError("two Operators cannot be applied in one stage: apply one to the other's result")
        writer.callee, extents = callee, [self.size("extent", extent) for extent in shape]
        given = [self._as_array(self.vector, extents), *map(self._argument, args)]
        index: list[str] = []
        rest, lines = "i", []
        for extent in reversed(extents[1:]):
            outer = names.new("outer")
            lines.append(f"{outer} = uint32(uint32({rest}) // {extent})")
            index, rest = [f"int64(uint32({rest} - {outer} * {extent}))", *index], outer
        value = f"{type_name(self.node.dtype)}(value_or_nan(kernel, ({', '.join([f'int64({rest})', *index, *given])})))"
        self._in_first_lane([*lines, f"{self.total} = {value}"])

    def _in_first_lane(self, lines: list[str]) -> None:
        self.writer.row_products += (
            ["if lane == 0:", *(f"    {line}" for line in lines)] if self.writer.shares_rows else lines
        )

    def _argument(self, arg: Argument) -> str:
        pointer = self.array("arg", arg.array)
        if arg.extents:
            return self._as_array(pointer, [self.size("extent", extent) for extent in arg.extents])
        self.writer.setup.append(f"{(name := self.writer.names.new('scalar'))} = {load(pointer, '0', arg.array.dtype)}")
        return name

    def _as_array(self, pointer: str, extents: list[str]) -> str:
        name = self.writer.names.new(f"{pointer}_array")
        self.writer.setup.append(f"{name} = as_array({pointer}, ({''.join(f'int64({n}), ' for n in extents)}))")
        return name
