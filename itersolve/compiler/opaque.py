"""A product that only Python can take. It is a stage of its own, which the host runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from itersolve.compiler.bindings import Untraced
from itersolve.compiler.matrix import Matrix, RowWriter
from itersolve.compiler.primitives import Value, widen
from itersolve.compiler.traced import Operand, Traced
from itersolve.support.dtypes import HostArray


@dataclass(eq=False)
class Opaque(Matrix):
    """`apply(x, out)` takes arrays of those shapes, from the library named or else from that of `b`."""

    apply: Untraced[Callable[[Any, Any], object]]
    x_shape: Untraced[tuple[int, ...]]
    out_shape: Untraced[tuple[int, ...]]
    library: Untraced[str | None]

    def __str__(self) -> str:
        return f"a Python function on {self.shape[0]:,} entries"

    @property
    def nbytes(self) -> int:
        return 0

    @property
    def row_lengths(self) -> tuple[float, int]:
        return 1, 1

    def write_row(self, row: RowWriter) -> None:
        raise TypeError("it has no rows")

    def multiply(self, vector: HostArray) -> HostArray:
        product = np.zeros(self.out_shape, np.result_type(vector, self.dtype))
        self.apply(vector.reshape(self.x_shape).copy(), product)
        return product.reshape(-1)

    def __matmul__(self, vector: Value) -> Value:
        if not isinstance(vector, Traced):
            return self.multiply(vector)
        # The copy has one home, whereas only the device knows which of a variable's two copies is current.
        kind = self._product_kind(vector)
        return vector.derive("opaque", (vector.elementwise("copy", vector.dtype).node,), kind, self)

    def residual(self, b: Operand, x: Value) -> Value:
        return b - widen(self @ x)
