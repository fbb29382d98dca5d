"""What a program needs from a matrix, whatever its storage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.bindings import Component, External, Size, Space
from itersolve.compiler.halo import Halo
from itersolve.compiler.nodes import Kind
from itersolve.compiler.primitives import Value
from itersolve.compiler.traced import Operand, Traced, lift
from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.memory import Array
from itersolve.support.dtypes import DType, HostArray, widest

Rows = NDArray[np.int64]

TILE = 32  # rows whose values on diagonals are stored together, so that a warp reads each diagonal in one piece


class Tiles(NamedTuple):
    """Cyclic diagonals. Entry `k` of the row at a place is in tile `place // TILE`, at `[k, place % TILE]`."""

    values: Array
    codes: Array  # each row's place, if it is coded; otherwise that is the row's number
    offsets: Array
    is_coded: Size
    width: Size


class Part(NamedTuple):
    """Range `r` of rows reads only `array[lo[r]:hi[r]]`."""

    array: Array
    lo: Rows
    hi: Rows

    @classmethod
    def of(cls, array: Array, bounds: Rows, lo: Rows | int, hi: Rows | int) -> "Part":
        has_rows = bounds[1:] > bounds[:-1]
        return cls(array, has_rows * lo, has_rows * hi)


@dataclass(eq=False)
class Argument(Component):
    """Of a user's row function. A scalar has no extents."""

    array: Array | DeviceArray
    extents: tuple[Size, ...]


class RowWriter(Protocol):
    """A back end's side of writing the source of one row's product.

    The row is `i`. It is the outline of a matrix that is asked, so the source can depend on no data and no size.
    """

    def array(self, name: str, values: Array) -> str:
        """Makes an array an argument of the kernel, and returns its name there."""

    def size(self, name: str, value: Size) -> str:
        """Makes a 32-bit size an argument of the kernel, and returns its name there."""

    def local(self, name: str, expression: str) -> str:
        """Works something out once for the row, and returns its name."""

    def add_terms(self, terms: Sequence[tuple[str, str]]) -> None:
        """Adds each `(value, column)` as `add_entries` would, but with no loop, and in one thread."""

    def add_entries(self, first: str, end: str, value: str, column: str) -> None:
        """Adds `value` times entry `column` of the vector, for `k` from `first` up to `end`. Both may name `{k}`."""

    def add_call(self, function: External, shape: tuple[Size, ...], args: tuple[Argument, ...]) -> None:
        """Adds `function(*index, vector, *args)`, with the vector and the row's index in that shape."""


@dataclass(eq=False)
class Matrix(Component, ABC):
    """A stored matrix. `matrix @ v` is traced if `v` is, and computed by NumPy otherwise."""

    name: str
    rows: Space
    columns: Space
    dtype: DType

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.size, self.columns.size

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The bytes that one product reads from the matrix."""

    @property
    @abstractmethod
    def row_lengths(self) -> tuple[float, int]:
        """The entries that threads could share in a typical row, and in the longest."""

    @abstractmethod
    def write_row(self, row: RowWriter) -> None:
        """Writes the source of row `i` times a vector."""

    @property
    def tiles(self) -> Tiles | None:
        """For a back end that has a faster way through diagonals than `write_row`."""
        return None

    @property
    def halo(self) -> Halo | None:
        """Of a distributed matrix. Its other methods are about the columns that this rank owns."""
        return None

    @property
    def dense(self) -> Array | None:
        """All its entries, by rows, for a back end that has a faster way through those."""
        return None

    @property
    def structure(self) -> object:
        """With its sizes, this decides `row_lengths`, `parts` and `entries_before`. It is quick to compare."""
        return None

    def parts(self, bounds: Rows) -> Iterator[Part]:
        """What the rows between each two bounds read of each array that `write_row` names.

        The arrays are the same objects every time. An empty range reads `[0:0]`. One left out may be read anywhere.
        """
        return iter(())

    def entries_before(self, rows: Rows) -> Rows | None:
        """The entries in all rows before each of these. None if all rows cost about the same."""
        return None

    def rows_of_equal_work(self, parts: int, row_cost: int) -> Rows:
        """Bounds that share out the entries, and `row_cost` for each row. Only if `entries_before` tells them."""
        raise NotImplementedError

    @abstractmethod
    def multiply(self, vector: HostArray) -> HostArray:
        """The product on the host, in the wider of the two types."""

    def __matmul__(self, vector: Value) -> Value:
        if not isinstance(vector, Traced):
            return self.multiply(vector)
        return vector.derive("product", (vector.node,), self._product_kind(vector), self)

    @property
    def T(self) -> NoReturn:
        raise TypeError(f"a method can multiply by s.{self.name} only, not by its transpose")

    def residual(self, b: Operand, x: Value) -> Value:
        """`b - A x` in double precision, from sums carried in twice that, so that cancellation leaves no noise."""
        if not isinstance(x, Traced):
            return (b - self.multiply(x.astype(np.result_type(x, np.longdouble)))).astype(widest(x.dtype))
        kind = self._product_kind(x)
        return x.derive("residual", (x.node, lift(x.tape, b)), Kind(widest(kind.dtype), kind.space), self)

    def _product_kind(self, vector: Traced) -> Kind:
        tape = vector.tape
        if vector.node.space is not tape.outline(self.columns):
            given = tape.describe(vector.node.space).replace("a vector", "one")
            raise ValueError(f"{self.name} multiplies {tape.describe(self.columns)}, not {given}")
        return Kind(np.result_type(self.dtype, vector.dtype), self.rows)
