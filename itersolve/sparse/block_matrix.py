"""A matrix of small dense blocks, for products and adjoints. Blocks of 1 × 1 make it CSR."""

from __future__ import annotations

from dataclasses import dataclass, replace

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.sparse.coordinates import sort_coordinates
from itersolve.sparse.matrix import SparseMatrix, converted
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.search import position_of, row_of
from itersolve.sparse.sorting import POSITION_MASK
from itersolve.sparse.transposing import transposed
from itersolve.support.dtypes import INDEX, DType


@dataclass(eq=False)
class BlockMatrix:
    """Its pattern is that of the blocks, whose rows are *nodes*. Its values lie as they would in CSR."""

    pattern: Pattern
    values: Array
    height: int = 1  # of a block
    width: int = 1

    @property
    def queue(self) -> Queue:
        return self.pattern.queue

    @property
    def nodes(self) -> int:
        return self.pattern.shape[0]

    @property
    def rows(self) -> int:
        return self.nodes * self.height

    @property
    def parts(self) -> tuple[Array, Array, Array]:
        """As kernels take them."""
        return self.pattern.starts, self.pattern.columns, self.values

    def astype(self, dtype: DType) -> BlockMatrix:
        return replace(self, values=converted(self.queue, self.values, dtype))

    def adjoint(self, *, keeps_order: bool = False) -> BlockMatrix:
        """With `keeps_order`, the pattern is sorted only for the first values, and their adjoints share one."""
        queue, pattern, shape = self.queue, self.pattern, self.pattern.shape[::-1]

        def sort() -> tuple[Pattern, Array]:
            starts, keys, longest = transposed(pattern)
            return Pattern.made(queue, shape, starts, queue.empty(pattern.entries, INDEX), longest), keys

        mirrored, keys = pattern.derived(transposed, sort) if keeps_order else sort()
        values = queue.empty(self.values.size, self.values.dtype)
        given = pattern.starts, self.values, self.height, self.width
        queue.run(mirror_blocks, pattern.entries, *given, mirrored.starts, shape[0], keys, mirrored.columns, values)
        return BlockMatrix(mirrored, values, self.width, self.height)


def in_blocks(matrix: SparseMatrix, size: int) -> BlockMatrix:
    """It shares the values if every block is full."""
    if size == 1:
        return BlockMatrix(matrix.pattern, matrix.values)
    queue, pattern = matrix.queue, matrix.pattern
    nodes, is_full = pattern.derived(size, lambda: _pattern_of_nodes(pattern, size))
    if is_full:
        return BlockMatrix(nodes, matrix.values, size, size)
    values = queue.zeros(nodes.entries * size * size, matrix.dtype, clears_again=False)
    given = pattern.starts, pattern.columns
    queue.run(fill_blocks, pattern.entries, *given, matrix.values, matrix.shape[0], size, *nodes.indices[:2], values)
    return BlockMatrix(nodes, values, size, size)


def _pattern_of_nodes(pattern: Pattern, size: int) -> tuple[Pattern, bool]:
    queue, rows, shape = pattern.queue, pattern.shape[0], [extent // size for extent in pattern.shape]
    given, has_gaps = (pattern.starts, pattern.columns, rows, size), queue.report(1)
    queue.run(look_for_gaps, rows, *given, has_gaps, work=pattern.mean_row)
    if not queue.read(has_gaps)[0]:
        starts, columns = queue.empty(shape[0] + 1, INDEX), queue.empty(pattern.entries // size**2, INDEX)
        queue.run(list_full_blocks, shape[0] + 1, *given, starts, columns, work=pattern.mean_row)
        return Pattern.made(queue, (shape[0], shape[1]), starts, columns, pattern.longest_row // size), True
    coordinates = [queue.empty(pattern.entries, INDEX) for _ in range(2)]
    queue.run(locate_blocks, pattern.entries, *given, *coordinates)
    order = sort_coordinates(queue, (shape[0], shape[1]), coordinates, may_be_padded=False)
    assert order is not None
    return order.pattern, False


def block_row(starts: Indices, node: int, height: int, width: int) -> tuple[int, int]:
    """Entry `(a, b)` of the node's block `k` is at `origin + a * stride + k * width + b`."""
    start = signed(starts[node])
    return start * (height - 1) * width, (signed(starts[node + 1]) - start) * width


@SetUpKernel
def mirror_blocks(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    values: Values,
    height: int,
    width: int,
    new_starts: Indices,
    new_nodes: int,
    keys: Words,
    new_columns: Indices,
    new_values: Values,
) -> None:
    new_node = 0
    for k in range(first, end, step):
        node, source = keys[k] >> 32, keys[k] & POSITION_MASK
        new_columns[k] = node
        if height * width == 1:
            new_values[k] = values[source].conjugate()
            continue
        new_node = row_of(new_starts, new_nodes, k, new_node)
        origin, stride = block_row(starts, node, height, width)
        new_origin, new_stride = block_row(new_starts, new_node, width, height)
        for a in range(height):
            for b in range(width):
                value = values[origin + a * stride + source * width + b]
                new_values[new_origin + b * new_stride + k * height + a] = value.conjugate()


@SetUpKernel
def look_for_gaps(
    first: int, end: int, step: int, starts: Indices, columns: Indices, rows: int, size: int, has_gaps: Words
) -> None:
    """Blocks are full if a node's rows all have the same columns, and those come in whole nodes."""
    for row in range(first, end, step):
        own, top = signed(starts[row]), signed(starts[row - row % size])
        length = signed(starts[row + 1]) - own
        is_full = length % size == 0 and length == signed(starts[row - row % size + 1]) - top
        for k in range(0, length if is_full else 0, size):
            left = signed(columns[top + k])
            is_full &= left % size == 0 and columns[own + k] == left and columns[own + k + size - 1] == left + size - 1
        if not is_full:
            has_gaps[0] = 1


@SetUpKernel
def list_full_blocks(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    rows: int,
    size: int,
    node_starts: Indices,
    node_columns: Indices,
) -> None:
    for node in range(first, end, step):
        top = signed(starts[node * size])
        node_starts[node] = start = top // (size * size)
        if node * size < rows:
            for k in range((signed(starts[node * size + 1]) - top) // size):
                node_columns[start + k] = signed(columns[top + k * size]) // size


@SetUpKernel
def locate_blocks(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    rows: int,
    size: int,
    node_row: Indices,
    node_column: Indices,
) -> None:
    row = 0
    for k in range(first, end, step):
        row = row_of(starts, rows, k, row)
        node_row[k], node_column[k] = row // size, signed(columns[k]) // size


@SetUpKernel
def fill_blocks(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    rows: int,
    size: int,
    node_starts: Indices,
    node_columns: Indices,
    blocks: Values,
) -> None:
    row = 0
    for k in range(first, end, step):
        row, column = row_of(starts, rows, k, row), signed(columns[k])
        origin, stride = block_row(node_starts, row // size, size, size)
        block = position_of(node_starts, node_columns, 0, row // size, column // size)
        blocks[origin + row % size * stride + block * size + column % size] = values[k]
