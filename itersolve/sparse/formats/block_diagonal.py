"""Dense blocks along the diagonal."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from itersolve.compiler.bindings import Size
from itersolve.compiler.matrix import Matrix, Part, Rows, RowWriter
from itersolve.gpu.memory import Array, on_host
from itersolve.support.dtypes import HostArray


@dataclass(eq=False)
class BlockDiagonalMatrix(Matrix):
    """Row `i` has `size` values, for the columns of its own block. Those past the last column are not read."""

    values: Array
    size: Size
    length: Size

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    @property
    def row_lengths(self) -> tuple[float, int]:
        return int(self.size), int(self.size)

    def write_row(self, row: RowWriter) -> None:
        values, size, n = row.array("values", self.values), row.size("size", self.size), row.size("rows", self.length)
        first = row.local("first", f"uint32(uint32(i) // {size} * {size})")
        base = row.local("base", f"int64(i) * {size} - int64({first})")
        row.add_entries(first, f"uint32(min({first} + {size}, {n}))", f"{values}[{base} + int64({{k}})]", "{k}")

    def parts(self, bounds: Rows) -> Iterator[Part]:
        yield Part.of(self.values, bounds, bounds[:-1] * self.size, bounds[1:] * self.size)

    def multiply(self, vector: HostArray) -> HostArray:
        blocks = on_host(self.values).reshape(-1, self.size, self.size)
        padded = np.pad(vector, (0, len(blocks) * self.size - len(vector))).reshape(-1, self.size, 1)
        return np.asarray(blocks @ padded).reshape(-1)[: len(vector)]
