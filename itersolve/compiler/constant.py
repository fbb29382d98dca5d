"""A vector that a program reads and never changes."""

from dataclasses import dataclass

from itersolve.compiler.bindings import Component, Space
from itersolve.compiler.nodes import Kind
from itersolve.compiler.primitives import Value
from itersolve.compiler.traced import Traced
from itersolve.gpu.memory import Array, on_host


@dataclass(eq=False)
class Constant(Component):
    values: Array
    space: Space

    def beside(self, vector: Value) -> Value:
        """As a traced value if that one is, and otherwise as NumPy's."""
        if isinstance(vector, Traced):
            return vector.derive("operand", (), Kind(self.values.dtype, self.space), self.values)
        return on_host(self.values)
