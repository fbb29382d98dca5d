"""Memory that a method changes in place: a basis of vectors, small tables, and one-thread routines on them.

Values elsewhere are immutable, and their order comes from dependence. So each operation here returns a value that
the next must be given: the vector that was kept, or the count of entries that were written.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itersolve.compiler.bindings import Component, Size, Space, Untraced
from itersolve.compiler.nodes import Kind
from itersolve.compiler.primitives import Operand, Value, widen
from itersolve.compiler.traced import Traced, lift
from itersolve.support.dtypes import INT, REAL, DType, HostArray, widest


@dataclass(eq=False)
class Workspace(Component):
    name: str
    dtype: DType
    size: Untraced[int]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @cached_property
    def entries(self) -> HostArray:
        """For the NumPy reference. Each engine has its own."""
        return np.zeros(self.size, self.dtype)


@dataclass(eq=False, init=False)
class Basis(Workspace):
    """Vectors, of which a number known only at run time are in use. So its kernels do not depend on how many fit."""

    capacity: Size
    space: Space

    def __init__(self, name: str, dtype: DType, capacity: int, space: Space) -> None:
        super().__init__(name, dtype, (capacity + 1) * space.size)  # the CPU builds a combination in the last
        self.capacity, self.space = Size(capacity), space

    def keep(self, index: Value | int, vector: Value) -> Value:
        """Stores the vector as number `index`, and returns it."""
        if isinstance(vector, Traced):
            return vector.derive("keep", (vector.node, lift(vector.tape, index)), vector.node.kind, self)
        self.rows(int(index) + 1)[index] = vector
        return vector

    def rows(self, count: int) -> HostArray:
        return self.entries.reshape(self.capacity + 1, self.space.size)[:count]


@dataclass(eq=False, init=False)
class Coefficients(Workspace):
    """One number for each vector of a basis."""

    basis: Basis

    def __init__(self, name: str, basis: Basis) -> None:
        super().__init__(name, widest(basis.dtype), basis.capacity)
        self.basis = basis

    def set_to_dots(self, vector: Value, count: Value) -> Value:
        """Takes the inner products of the first `count` vectors with one computed in this section. Returns `count`."""
        if isinstance(vector, Traced):
            return vector.derive("dots", (vector.node, lift(vector.tape, count)), Kind(INT), self)
        self.entries[:count] = self.basis.rows(int(count)).conj() @ widen(vector)
        return count

    def combination(self, count: Value) -> Value:
        """The sum of the first `count` vectors, each times its coefficient."""
        if isinstance(count, Traced):
            return count.derive("combination", (count.node,), Kind(self.basis.dtype, self.basis.space), self)
        return (self.entries[:count] @ self.basis.rows(int(count))).astype(self.basis.dtype)


@dataclass(eq=False)
class Routine(Component):
    """Plain Python that one thread runs between stages. Its source is compiled, so it may use only `sqrt` from outside.

    It is called with the workspaces and then the scalars, and returns one number.
    """

    function: Callable[..., complex]
    workspaces: tuple[Workspace, ...]
    returns: DType = REAL

    def __call__(self, first: Value, *others: Operand) -> Value:
        scalars = (first, *others)
        if isinstance(first, Traced):
            return first.derive("routine", tuple(lift(first.tape, s) for s in scalars), Kind(self.returns), self)
        number = self.function(*(workspace.entries for workspace in self.workspaces), *scalars)
        return np.asarray(number, self.returns)[()]
