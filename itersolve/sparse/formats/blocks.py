"""Block sparse rows: the values lie as in CSR, with one column index for each block."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from itersolve.compiler.bindings import Space
from itersolve.compiler.matrix import Matrix, Part, Rows, RowWriter
from itersolve.gpu.memory import Array, on_host
from itersolve.sparse.block_matrix import BlockMatrix
from itersolve.sparse.formats.csr import whole_rows
from itersolve.sparse.formats.spans import SpanMatrix, Spans
from itersolve.support.dtypes import HostArray


@dataclass(eq=False)
class BlockRows(Matrix):
    spans: Spans  # of the blocks
    values: Array
    indices: Array
    height: int  # of a block. Its shape is in the source, where dividing by it is cheap
    width: int

    @property
    def nbytes(self) -> int:
        return self.spans.starts.nbytes + self.indices.nbytes + self.values.nbytes

    @property
    def row_lengths(self) -> tuple[float, int]:
        return self.values.size / max(self.rows.size, 1), self.spans.longest * self.width

    @property
    def structure(self) -> Spans:
        return self.spans

    def write_row(self, row: RowWriter) -> None:
        starts, columns = row.array("starts", self.spans.starts), row.array("columns", self.indices)
        height, width, values = self.height, self.width, row.array("values", self.values)
        node = row.local("node", f"uint32(uint32(i) // uint32({height}))")
        start = row.local("start", f"int64({starts}[{node}])")
        length = row.local("length", f"uint32((int64({starts}[{node} + 1]) - {start}) * {width})")
        base = row.local(
            "base", f"{start} * {height * width} + (int64(i) - int64({node}) * {height}) * int64({length})"
        )
        block = f"int64(uint32(uint32({{k}}) // uint32({width})))"
        column = f"(int64({columns}[{start} + {block}]) - {block}) * {width} + int64({{k}})"
        row.add_entries("0", length, f"{values}[{base} + int64({{k}})]", column)

    def parts(self, bounds: Rows) -> Iterator[Part]:
        if len(bounds) > 2:
            first, last = bounds[:-1] // self.height, -(-bounds[1:] // self.height)
            starts, ends = (self.spans.at(self.spans.starts, nodes) for nodes in (first, last))
            yield Part.of(self.spans.starts, bounds, first, last + 1)
            yield Part.of(self.indices, bounds, starts, ends)
            yield Part.of(self.values, bounds, starts * self.height * self.width, ends * self.height * self.width)

    def multiply(self, vector: HostArray) -> HostArray:
        """In plain Python, so only for tests."""
        starts, values = on_host(self.spans.starts).astype(int), on_host(self.values)
        gathered, size = vector.reshape(-1, self.width)[on_host(self.indices)], self.height * self.width
        return np.concatenate(
            [
                values[first * size : end * size].reshape(self.height, -1) @ gathered[first:end].ravel()
                for first, end in pairwise(starts)
            ]
        )


def as_rows(matrix: BlockMatrix, name: str, rows: Space, columns: Space) -> Matrix:
    """In one format whatever its pattern, so that all levels of a multigrid cycle share their kernels."""
    parts = name, rows, columns, matrix.values.dtype, whole_rows(matrix.pattern), matrix.values, matrix.pattern.columns
    return SpanMatrix(*parts) if matrix.height == matrix.width == 1 else BlockRows(*parts, matrix.height, matrix.width)
