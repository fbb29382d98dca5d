"""Writes a stage as a Numba CUDA kernel."""

from abc import abstractmethod
from collections.abc import Iterable

from itersolve.backends.cuda.library import LIBRARY
from itersolve.backends.cuda.shape import Shape
from itersolve.compiler.expressions import literal
from itersolve.compiler.plan import PHASE_WORD, Plan, Stage
from itersolve.compiler.row_product import RowProduct
from itersolve.compiler.stage_writer import Parameter, StageWriter, function, indent
from itersolve.compiler.workspace import Workspace
from itersolve.gpu.kernels import KernelSource
from itersolve.gpu.signatures import Pointer
from itersolve.support.dtypes import INDEX, INT, REAL

BATCH = 4  # entries that a thread loads before it waits for any: 10% faster than 1 on large systems
LANE_BITS, ROW_TICKET = "lane_bits", "row_ticket"
_EPILOGUE_MEMORY = (("partials", REAL), ("ticket", INDEX), ("flag", INT))


class RowsWriter(StageWriter):
    """The threads of a block go through rows, with `lanes` of them to each."""

    last_row = "n"
    loads_early = True  # in every lane, so that they overlap the product; only the row's owner uses what it loads

    def __init__(self, plan: Plan, stage: Stage, lanes: int | None) -> None:
        """With None, their logarithm is the parameter `LANE_BITS`."""
        self.lanes, self.shares_rows = lanes, lanes != 1
        self._lanes, self._lane_bits = (str(lanes), str(lanes.bit_length() - 1)) if lanes else ("lanes", "lane_bits")
        super().__init__(plan, stage)
        if stage.is_in_order:
            self._next_row = f"next_row({self.add_parameter(ROW_TICKET, INDEX, ROW_TICKET)}, {self._all_rows})"
        if lanes is None:
            self.parameters.append(Parameter(LANE_BITS, INDEX, LANE_BITS, is_pointer=False))
            self.setup.append("lanes = int64(1) << int64(lane_bits)")

    @abstractmethod
    def _first_and_stride(self) -> tuple[str, str]:
        """The block's first row, and the distance to its next group of rows."""

    def _rows(self) -> list[str]:
        lines = [*self.setup, *(f"{total} = 0.0" for total in self.accumulators)]
        return [*lines, *self._row_loop(), *self.after_rows] if self.stage.space else lines

    @property
    def _all_rows(self) -> str:
        return self.size("all_rows", self.stage.space or 0)

    @property
    def _own_lane(self) -> str:
        return f"lane = uint32(cuda.threadIdx.x & ({self._lanes} - 1))"

    @property
    def _owns_row(self) -> str:
        return "lane == 0"

    @property
    def _row_bits(self) -> str:
        """The logarithm of the threads that go to one row."""
        return self._lane_bits

    def _rows_in_order(self) -> list[str]:
        """A warp takes each. Whatever its row waits for belongs to a warp that is running, so none waits for ever."""
        row = [*self.row_loads, *self.row_products, f"if {self._owns_row}:", *indent(self.row_updates)]
        next_row = f"i = {self._next_row}"
        return [self._own_lane, next_row, f"while i < {self._all_rows}:", *indent([*row, next_row])]

    def gathered(self, vector: str, column: str) -> str:
        if self.stage.is_in_order:
            return f"settled({vector}, {self.place(vector, column)})"
        return super().gathered(vector, column)

    def store_row(self, vector: str, value: str) -> str:
        if self.stage.is_in_order:
            return f"settle({vector}, {self.place(vector, 'i')}, {value})"
        return super().store_row(vector, value)

    def _row_loop(self) -> list[str]:
        if self.stage.is_in_order:
            return self._rows_in_order()
        (first, stride), last, work = self._first_and_stride(), self.last_row, [*self.row_loads, *self.row_products]
        lines = [f"stride = uint32({stride})"]
        if self._row_bits == "0":
            lines += [f"i = uint32({first} + cuda.threadIdx.x)", f"while i < {last}:"]
            return [*lines, *indent([*work, *self.row_updates, "i = uint32(i + stride)"])]
        lines += [self._own_lane, f"base = uint32({first})"]
        before, after = (work, []) if self.loads_early else (self.row_products, self.row_loads)
        loop = [
            f"row = uint32(base + (cuda.threadIdx.x >> {self._row_bits}))",
            f"i = uint32(min(row, {last} - 1))  # threads past the end repeat the last row: a shuffle needs them all",
            *before,
            f"if {self._owns_row} and row < {last}:",
            *indent([*after, *self.row_updates] or ["pass"]),
            "base = uint32(base + stride)",
        ]
        return [*lines, f"while base < {last}:", *indent(loop)]

    def entry_loop(self, product: RowProduct, first: str, end: str, value: str, column: str) -> Iterable[str]:
        lanes, batch = self._lanes, BATCH if product.low is None and not self.stage.is_in_order else 1
        yield f"k, end = uint32({first}{' + lane' * self.shares_rows}), {end}"
        yield "while k < end:"
        if batch == 1:
            yield "    " + product.add(*product.factors(value, column, "k"))
        else:
            entry, factor = product.factors(value, column, "at")
            if self.lanes is None:
                yield f"    for term_number in range({batch}):  # no branch, so the loads overlap"
                yield "        offset = term_number * lanes"
            else:
                yield f"    for offset in range(0, {batch * self.lanes}, {lanes}):  # no branch, so the loads overlap"
            yield "        inside = uint32(k + offset) < end"
            yield "        at = uint32(k + offset) if inside else k"
            yield f"        term = {entry} * {factor}"
            yield f"        {product.total} += term if inside else {literal(0, product.node.dtype)}"
        yield f"    k = uint32(k + {batch} * {lanes})"

    def combine_lanes(self, product: RowProduct) -> Iterable[str]:
        if self.shares_rows:
            parts = product.total if product.low is None else f"{product.total}, {product.low}"
            yield f"{parts} = {'sum_lanes' if product.low is None else 'sum_lane_pairs'}({parts}, {self._lanes})"

    def combination(self, basis: str, capacity: str, coefficients: str, count: str) -> str:
        return f"combine({basis}, n, i, {coefficients}, {count})"

    def _in_one_thread(self) -> list[str]:
        return [
            "if cuda.threadIdx.x != 0:  # one thread goes on, after every other has read its scalars",
            "    return",
            *(f"{total} = sums[{k}]" for k, total in enumerate(self.accumulators)),
        ]


class CudaWriter(RowsWriter):
    grid, block_index = "cuda.gridDim.x", "cuda.blockIdx.x"
    library = LIBRARY

    def __init__(self, plan: Plan, stage: Stage, shape: Shape) -> None:
        self.shape = shape
        self._in_last_block: list[str] = []
        super().__init__(plan, stage, shape.lanes)
        if stage.has_epilogue:
            self.parameters += [Parameter(name, dtype, name) for name, dtype in _EPILOGUE_MEMORY]

    def kernel_source(self) -> KernelSource:
        signature = tuple(Pointer(p.dtype) if p.is_pointer else p.dtype for p in self.parameters)
        return KernelSource(self.stage.function_name, self.source(), signature, self.library, (self.shape.block, 1))

    def source(self) -> str:
        return self.module(self._parameter_names, self._body())

    def definition(self, name: str) -> str:
        """The function alone, without the routines that it calls."""
        return function(name, self._parameter_names, self._body())

    @property
    def _parameter_names(self) -> str:
        return ", ".join(parameter.name for parameter in self.parameters)

    def _body(self) -> list[str]:
        body = [f"if integers[{PHASE_WORD}] != phase:", "    return", *self._rows()]
        if self.stage.has_epilogue:
            body += [*self.late_loads, *self._join_blocks(), *self.epilogue]
        return body

    def _first_and_stride(self) -> tuple[str, str]:
        return f"{self.block_index} * {self._block_rows}", f"{self.grid} * {self._block_rows}"

    @property
    def _block_rows(self) -> str:
        block, _, lanes = self.shape
        return f"({block} >> lane_bits)" if lanes is None else str(block // lanes)

    def write_dots(self, coefficients: Workspace, basis: str, vector: str, count: str) -> None:
        rows, warps, zero = self._block_rows, self.shape.warps, literal(0, coefficients.dtype)
        partials = self.add_parameter("block_dots", coefficients.dtype, "partials")
        self.after_rows.append(
            f"dots_of_block({partials}, {basis}, n, {self._row_range}, {vector}, {count}, {rows}, {warps}, {zero})"
        )
        self._in_last_block.append(self._join_dots(coefficients, partials, count))

    @property
    def _row_range(self) -> str:
        return "0, n"

    def _join_dots(self, coefficients: Workspace, partials: str, count: str) -> str:
        totals, zero = self.array(coefficients.name, coefficients), literal(0, coefficients.dtype)
        return f"dots_of_grid({totals}, {partials}, {count}, {self.shape.warps}, {zero})"

    def _join_blocks(self) -> list[str]:
        join = f"if not sum_blocks(sums, {len(self.accumulators)}, scratch, {self.shape.warps}, partials, ticket):"
        return [*self._gather_sums(), join, "    return", *self._in_last_block, *self._in_one_thread()]

    def _gather_sums(self, scratch: int | None = None) -> list[str]:
        """By default, the scratch has room for every sum of every warp."""
        count = len(self.accumulators)
        return [
            f"sums = cuda.local.array({max(count, 1)}, float64)",
            f"scratch = cuda.shared.array({(scratch or count * self.shape.warps) + 1}, float64)",
            *(f"sums[{k}] = {total}" for k, total in enumerate(self.accumulators)),
        ]

    def announce(self, phase: int) -> list[str]:
        return [*super().announce(phase), f"flag[0] = {phase}"]
