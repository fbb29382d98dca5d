"""A dense matrix times a group's vectors, in a kernel that goes ahead of the stage.

Row by row, every entry would fetch one of each system from the cache, which takes four times as long as reading
the matrix. Here a block keeps a tile of both in shared memory, and a thread multiplies several rows by several systems.
The columns are cut into slices, so that there are blocks enough, and the stage adds the slices' sums.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from itersolve.backends.cuda.group.library import LIBRARY
from itersolve.compiler.bindings import Input
from itersolve.compiler.expressions import converted, literal, type_name
from itersolve.compiler.plan import PHASE_WORD, Place
from itersolve.compiler.row_product import RowProduct
from itersolve.compiler.stage_writer import Source, copies_at
from itersolve.gpu.kernels import KernelSource
from itersolve.gpu.signatures import ParameterType, Pointer
from itersolve.support.dtypes import INT

THREADS = 128  # and so many rows in a tile
MOST_SLICES = 16
_TILE_BYTES, _MOST_COLUMNS = 128, 32  # of a row in a tile
_SYSTEMS_EACH = 4
_FEWEST_BLOCKS = 3  # on a multiprocessor, which limits a thread's registers


@dataclass(frozen=True)
class DenseProduct:
    product: RowProduct
    vector: Place
    width: int  # of the group
    threads: int
    sums: str  # the engine's name for the slices' sums. A residual's have two parts each, side by side
    slices: str  # and for their number

    @property
    def parts(self) -> int:
        return 1 if self.product.low is None else 2

    @property
    def tile_columns(self) -> int:
        return min(_MOST_COLUMNS, _TILE_BYTES // self.product.matrix.dtype.itemsize, self.threads)

    def arguments(self, phase: int, stride: int) -> list[Source]:
        matrix, (*copies, flip) = self.product.matrix, copies_at(self.vector)
        assert isinstance(matrix.dense, Input)
        return [
            phase,
            stride,
            flip,
            matrix.rows,
            matrix.columns,
            self.slices,
            "scalars",
            matrix.dense,
            *copies,
            self.sums,
        ]

    @cached_property
    def kernel_source(self) -> KernelSource:
        product = self.product
        pointers = INT, product.matrix.dtype, self.vector.buffer.dtype, self.vector.buffer.dtype, product.node.dtype
        signature: tuple[ParameterType, ...] = (*[INT] * 6, *map(Pointer, pointers))
        return KernelSource("dense_product", self._text(), signature, LIBRARY, (self.threads, _FEWEST_BLOCKS))

    def _text(self) -> str:
        width, threads, columns, product = self.width, self.threads, self.tile_columns, self.product
        dtype, matrix_dtype, vector_dtype = product.node.dtype, product.matrix.dtype, self.vector.buffer.dtype
        systems = min(_SYSTEMS_EACH, width)
        rows = width // systems  # that a thread multiplies, and the threads that share them
        apart, x_loads = threads // rows, -(-columns * width // threads)
        totals = [[f"total_{r}_{s}" for s in range(systems)] for r in range(rows)]
        names = [[(total, f"{total}_low")[: self.parts] for total in row] for row in totals]

        def lines(depth: int, texts: list[str]) -> str:
            return f"\n{'    ' * depth}".join(texts)

        fetch = [
            "inside, column = first + own_column < columns, min(first + own_column, columns - 1)",
            f"place, last = (first_row + thread // {columns}) * columns + column, (rows - 1) * columns + column",
            f"for j in range({columns}):",
            f"    entries[j] = select(inside, values[min(place, last)], {literal(0, matrix_dtype)})",
            f"    place += {threads // columns} * columns",
            f"for j in range({x_loads}):",
            f"    column = first + (j * {threads} + thread) // {width}",
            f"    factor = x[min(column, columns - 1) * {width} + thread % {width}]",
            f"    factors[j] = select(column < columns, factor, {literal(0, vector_dtype)})",
        ]

        loads = [
            f"a{r} = " + converted(f"tile[(own_row + {r * apart}) * {columns + 1} + k]", matrix_dtype, dtype)
            for r in range(rows)
        ]
        loads += [
            f"x{s} = " + converted(f"x_tile[k * {width} + own_system + {s * rows}]", vector_dtype, dtype)
            for s in range(systems)
        ]
        terms, stores = [], []
        for r, row in enumerate(names):
            stores.append(f"if first_row + own_row + {r * apart} < rows:")
            for s, (total, *low) in enumerate(row):
                terms.append(replace(product, total=total, low=low[0] if low else None).add(f"a{r}", f"x{s}"))
                place = f"((part * rows + first_row + own_row + {r * apart}) * {width} + own_system + {s * rows})"
                stores += [f"    sums[{place} * {self.parts} + {k}] = {name}" for k, name in enumerate((total, *low))]
        return f"""\
def dense_product(phase, stride, flip, rows, columns, slices, integers, values, x_0, x_1, sums):
    if integers[{PHASE_WORD}] != phase:
        return
    thread, part = int64(cuda.threadIdx.x), int64(cuda.blockIdx.x) % slices
    first_row, own_column = int64(cuda.blockIdx.x) // slices * {threads}, thread % {columns}
    own_row, own_system = thread // {rows}, thread % {rows}
    x = x_1 if integers[(thread % {width} + 1) * stride + flip] else x_0  # of the system that this thread fetches
    tile = cuda.shared.array({threads * (columns + 1)}, {type_name(matrix_dtype)})  # padded, so rows lie in other banks
    x_tile = cuda.shared.array({x_loads * threads}, {type_name(vector_dtype)})
    entries = cuda.local.array({columns}, {type_name(matrix_dtype)})
    factors = cuda.local.array({x_loads}, {type_name(vector_dtype)})
    {lines(1, [f"{name} = {literal(0, dtype)}" for row in names for pair in row for name in pair])}
    first = part * {columns}
    {lines(1, fetch)}
    while first < columns:
        cuda.syncthreads()
        for j in range({columns}):
            tile[(j * {threads // columns} + thread // {columns}) * {columns + 1} + own_column] = entries[j]
        for j in range({x_loads}):
            x_tile[j * {threads} + thread] = factors[j]
        cuda.syncthreads()
        first += slices * {columns}
        if first < columns:  # the next tile is on its way while this one is multiplied
            {lines(3, fetch)}
        for k in range({columns}):
            {lines(3, loads + terms)}
    {lines(1, stores)}
"""
