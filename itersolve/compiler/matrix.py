"""What a program needs from a matrix, whatever its storage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.nodes import Kind, widest
from itersolve.compiler.primitives import Value
from itersolve.compiler.traced import Traced, lift

Rows = NDArray[np.int64]

TILE = 32  # rows whose values on diagonals are stored together, so that a warp reads each diagonal in one piece


class Tiles(NamedTuple):
    """Cyclic diagonals. Entry `k` of the row at a place is in tile `place // TILE`, at `[k, place % TILE]`."""

    values: NDArray[Any]
    codes: NDArray[np.uint8]  # each row's place, if it is coded; otherwise that is the row's number
    offsets: NDArray[np.uint32]
    is_coded: bool


class Part(NamedTuple):
    """Range `r` of rows reads only `array[lo[r]:hi[r]]`."""

    array: NDArray[Any]
    lo: Rows
    hi: Rows

    @classmethod
    def of(cls, array: NDArray[Any], lo: NDArray[Any], hi: NDArray[Any], is_read: NDArray[np.bool_]) -> "Part":
        return cls(array, np.where(is_read, lo, 0).astype(np.int64), np.where(is_read, hi, 0).astype(np.int64))


class RowWriter(Protocol):
    """A back end's side of writing the source of one row's product.

    The row is `i`. It is shared by `lanes` threads, of which this one is number `lane`.
    """

    lanes: int

    def array(self, name: str, values: NDArray[Any]) -> str:
        """Makes an array an argument of the kernel, and returns its name there."""

    def size(self, name: str, value: int) -> str:
        """Makes a 32-bit size an argument of the kernel, and returns its name there."""

    def local(self, name: str, expression: str) -> str:
        """Works something out once for the row, and returns its name."""

    def add_terms(self, terms: Sequence[tuple[str, str]]) -> None:
        """Adds each `(value, column)` as `add_entries` would, but with no loop, and in one thread."""

    def add_entries(self, first: str, end: str, value: str, column: str) -> None:
        """Adds `value` times entry `column` of the vector, for `k` from `first` up to `end`. Both may name `{k}`."""

    def add_call(self, function: Any, shape: tuple[int, ...], args: tuple[Any, ...]) -> None:
        """Adds `function(*index, vector, *args)`, with the vector and the row's index in that shape."""


class Matrix(ABC):
    """A stored matrix. `matrix @ v` is traced if `v` is, and computed by NumPy otherwise."""

    name: str
    shape: tuple[int, int]
    dtype: np.dtype[Any]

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

    def parts(self, first: Rows, last: Rows) -> Iterator[Part]:
        """What the rows from each `first` up to its `last` read of each array that `write_row` names.

        The arrays are the same objects every time. An empty range reads `[0:0]`. One left out may be read anywhere.
        """
        return iter(())

    @abstractmethod
    def multiply(self, vector: NDArray[Any]) -> NDArray[Any]:
        """The product on the host, in the wider of the two types."""

    def __matmul__(self, vector: Value) -> Value:
        if not isinstance(vector, Traced):
            return self.multiply(vector)
        return vector.derive("product", (vector.node,), self._product_kind(vector), self)

    @property
    def T(self) -> NoReturn:
        raise TypeError(f"a method can multiply by s.{self.name} only, not by its transpose")

    def residual(self, b: Value, x: Value) -> Value:
        """`b - A x` in double precision, from sums carried in twice that, so that cancellation leaves no noise."""
        if not isinstance(x, Traced):
            return (b - self.multiply(x.astype(np.result_type(x, np.longdouble)))).astype(widest(x.dtype))
        kind = self._product_kind(x)
        return x.derive("residual", (x.node, lift(x.tape, b)), Kind(widest(kind.dtype), kind.length), self)

    def _product_kind(self, vector: Traced) -> Kind:
        if vector.node.length != self.shape[1]:
            given = f"one of length {vector.node.length}" if vector.node.is_vector else "a scalar"
            raise ValueError(f"{self.name} multiplies a vector of length {self.shape[1]}, not {given}")
        return Kind(np.result_type(self.dtype, vector.dtype), self.shape[0])
