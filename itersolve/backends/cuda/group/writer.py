"""Writes a stage as a kernel for a whole group.

Entry `i` of system `s` lies at `i * width + s`. A thread belongs to one system, and its pointers are shifted to that,
so most of the source is that of a single solve.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from itersolve.backends.cuda.group.dense import THREADS, DenseProduct
from itersolve.backends.cuda.group.library import LIBRARY
from itersolve.backends.cuda.shape import Shape
from itersolve.backends.cuda.writer import CudaWriter
from itersolve.compiler.expressions import literal
from itersolve.compiler.nodes import Node
from itersolve.compiler.plan import PHASE_WORD, Place, Plan, Stage
from itersolve.compiler.row_product import RowProduct
from itersolve.compiler.stage_writer import Copy, Length, Source, indent
from itersolve.compiler.workspace import Basis, Workspace
from itersolve.support.dtypes import DType

# In a product a thread multiplies each entry that it loads by so many systems, and trades the sums with their threads.
MATES = 4
BATCH = 2  # entries that it loads before it waits for any


class GroupWriter(CudaWriter):
    library, leave_epilogue = LIBRARY, "break"

    def __init__(self, plan: Plan, stage: Stage, shape: Shape, width: int) -> None:
        self.width, self._system_bits = width, width.bit_length() - 1
        self.dense_products: list[DenseProduct] = []
        self._shifts: list[str] = []
        self._interleaved: set[str] = set()  # pointers, apart from those that stand for a place
        super().__init__(plan, stage, shape)
        self._stride = self.size("words", plan.words)
        for position in (2, 3):
            name = self.parameters[position].name
            self.parameters[position] = self.parameters[position]._replace(name=f"all_{name}")
            self._shifts.append(f"{name} = shift(all_{name}, (system + 1) * int64({self._stride}))")

    def add_parameter(self, preferred: str, dtype: DType, source: Source) -> str:
        if not isinstance(source, Copy | Workspace):
            return super().add_parameter(preferred, dtype, source)
        name, whole = self.names.new(preferred), super().add_parameter(f"all_{preferred}", dtype, source)
        if isinstance(source, Copy | Basis):
            self._interleaved.add(name)
            self._shifts.append(f"{name} = shift({whole}, system)")
        else:
            self._shifts.append(f"{name} = shift({whole}, system * int64({self.size(f'{name}_size', Length(source))}))")
        return name

    def place(self, vector: str, row: str) -> str:
        if vector in self._interleaved or self._buffer_of(vector) is not None:
            return f"int64({row}) * {self.width}"
        return row

    def _buffer_of(self, vector: str) -> Place | None:
        return next((p for p, name in self._pointers.items() if name == vector and isinstance(p, Place)), None)

    def _body(self) -> list[str]:
        body = [f"if all_integers[{PHASE_WORD}] != phase:", "    return"]
        body += [f"system = int64(cuda.threadIdx.x & {self.width - 1})", *self._shifts]
        body += [f"is_due = integers[{PHASE_WORD}] == phase", *self._rows()]
        return body + self._end() if self.stage.has_epilogue else body

    @property
    def _block_rows(self) -> str:
        block, _, lanes = self.shape
        return f"({block // self.width} >> lane_bits)" if lanes is None else str(block // self.width // lanes)

    @property
    def _own_lane(self) -> str:
        return f"lane = uint32((cuda.threadIdx.x >> {self._system_bits}) & ({self._lanes} - 1))"

    @property
    def _owns_row(self) -> str:
        return "is_due and lane == 0"

    @property
    def _row_bits(self) -> str:
        return f"({self._system_bits} + {self._lane_bits})"

    def entry_loop(self, product: RowProduct, first: str, end: str, value: str, column: str) -> Iterable[str]:
        if self.stage.is_in_order:  # the entries of a system that is not due would never be settled
            return ["if is_due:", *indent(super().entry_loop(product, first, end, value, column))]
        if (vector := self._buffer_of(product.vector)) and product.matrix.dense and not self.stage.is_coarse:
            return self._add_slices(product, vector)
        mates = self._mates(product)
        apart, spread = self.width // len(mates), f"{len(mates)} * {self._lanes}"
        own = f"lane * {len(mates)} + system // {apart}"
        entry, zero = product.factors(value, column, "at")[0], literal(0, product.node.dtype)
        term = [
            f"offset = term_number * {spread}",
            "inside = uint32(k + offset) < end",
            "at = uint32(k + offset) if inside else k",
            f"term = select(inside, {entry}, {zero})",
            f"column = {column.format(k='at')}",
            *(mate.add("term", mate.factors(value, "column", "at")[1]) for mate in mates),
        ]
        return [
            *(f"{name} = {zero}" for mate in mates[1:] for name in (mate.total, mate.low) if name),
            f"k, end = uint32({first} + {own}), {end}",
            "while k < end:",
            f"    for term_number in range({BATCH}):  # no branch, so the loads overlap",
            *indent(indent(term)),
            f"    k = uint32(k + {BATCH} * {spread})",
            *_trade(mates, apart),
        ]

    def _add_slices(self, product: RowProduct, vector: Place) -> list[str]:
        number = len(self.dense_products)
        names = f"sums of dense product {number}", f"slices of dense product {number} in {self.stage.name}"
        dense = DenseProduct(product, vector, self.width, min(THREADS, self.shape.block), *names)
        self.dense_products.append(dense)
        sums, slices = (
            self.add_parameter("slice_sums", product.node.dtype, dense.sums),
            self.size("slices", dense.slices),
        )
        place = f"((k * int64(n) + i) * {self.width} + system) * {dense.parts}"
        if product.low is None:
            add = f"{product.total} += {sums}[{place}]"
        else:
            pair = f"{product.total}, {product.low}"
            add = f"{pair} = add_pairs({pair}, {sums}[{place}], {sums}[{place} + 1])"
        return [f"for k in range(int64(lane), int64({slices}), {self._lanes}):", f"    {add}"]

    def _mates(self, product: RowProduct) -> list[RowProduct]:
        """The product for this thread's system, and for those whose numbers differ from that in the highest bits."""
        if (place := self._buffer_of(product.vector)) is None:  # a constant, which all systems share
            return [product]
        count, mates = min(MATES, self.width), [product]
        for number in range(1, count):
            vector, total = (self.names.new(f"{name}_of_mate") for name in (product.vector, product.total))
            low = product.low and self.names.new(f"{total}_low")
            mate = f"(system ^ {number * self.width // count})"
            self.setup.append(f"{vector} = shift({self._whole(place, mate)}, {mate})")
            self._interleaved.add(vector)
            mates.append(replace(product, vector=vector, total=total, low=low))
        return mates

    def _whole(self, place: Place, system: str) -> str:
        """The copy that the place means for a system. They need not all have flipped equally often."""
        copies = [p.name for p in self.parameters if isinstance(p.source, Copy) and p.source.buffer is place.buffer]
        if (flip := place.buffer.flip) is None:
            return copies[0]
        word = f"all_integers[({system} + 1) * int64({self.size('words', self.plan.words)}) + {flip.word}]"
        return f"{copies[not place.spare]} if {word} else {copies[place.spare]}"

    def combine_lanes(self, product: RowProduct) -> Iterable[str]:
        if self.shares_rows:
            parts = product.total if product.low is None else f"{product.total}, {product.low}"
            function = "sum_lanes" if product.low is None else "sum_lane_pairs"
            yield f"{parts} = {function}({parts}, {self._lanes} * {self.width}, {self.width})"

    def combination(self, basis: str, capacity: str, coefficients: str, count: str) -> str:
        return f"combine({basis}, {self.place(basis, 'n')}, {self.place(basis, 'i')}, {coefficients}, {count})"

    def write_dots(self, coefficients: Workspace, basis: str, vector: str, count: str) -> None:
        zero, count = literal(0, coefficients.dtype), f"{count} if is_due else 0"
        partials = self.add_parameter("block_dots", coefficients.dtype, "partials")
        self.after_rows.append(
            f"system_dots({partials}, {basis}, n, {vector}, {count}, {self._block_rows}, {self.width}, {zero})"
        )
        totals = self.array(coefficients.name, coefficients)
        self._in_last_block.append(f"join_system_dots({totals}, {partials}, {count}, {self.width}, {zero})")

    def _end(self) -> list[str]:
        count, warps, width = len(self.accumulators), self.shape.warps, self.width
        totals = [f"{total} = sums[{k}]" for k, total in enumerate(self.accumulators)]
        lines = [
            *self._gather_sums(warps * width),
            f"if not sum_systems(sums, {count}, scratch, {warps}, {width}, partials, ticket):",
            "    return",
            *self._in_last_block,
            f"while is_due and cuda.threadIdx.x < {width}:  # once, in one thread for each system",
            *indent([*totals, *self.late_loads, *self.epilogue, "break"]),
        ]
        if self.stage.exits or self.stage.jumps is not None:
            lines.append(f"move_group(all_integers, {self._stride}, {width}, phase, {len(self.plan.sections)}, flag)")
        return lines

    def announce(self, phase: int) -> list[str]:
        return super().announce(phase)[:1]

    def log_line(self, log: str, position: Node, value: Node) -> list[str]:
        return []


def _trade(mates: list[RowProduct], apart: int) -> Iterator[str]:
    """Halves the sums that a thread holds until it has its own system's. Every system gets the same tree of them."""
    while len(mates) > 1:
        for kept, given in zip(mates[::2], mates[1::2], strict=True):
            high, low = (f"shuffle({name}, {apart})" for name in (given.total, given.low))
            if kept.low is None:
                yield f"{kept.total} += {high}"
            else:
                yield f"{kept.total}, {kept.low} = add_pairs({kept.total}, {kept.low}, {high}, {low})"
        mates, apart = mates[::2], 2 * apart
