"""Writes a stage as a function for Numba's CPU compiler."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from itersolve.backends.cpu.layout import BLOCK_ROWS, EPILOGUE
from itersolve.compiler.expressions import converted, literal, type_name
from itersolve.compiler.matrix import Tiles
from itersolve.compiler.nodes import Node
from itersolve.compiler.plan import Plan, Stage
from itersolve.compiler.row_product import RowProduct
from itersolve.compiler.stage_writer import Length, StageWriter, indent, unpacked
from itersolve.compiler.workspace import Workspace
from itersolve.support.dtypes import REAL


class _Frame(NamedTuple):
    """What the source calls these."""

    chunk: str
    start_of_chunk: str
    end_of_chunk: str
    block: str
    end_of_block: str


class CpuWriter(StageWriter):
    """Every stage takes a table of words and a chunk, so that one compiled loop can call the stages of any plan.

    A call runs the rows of that chunk and leaves their sums. A last call adds those in order, and runs the epilogue.
    """

    def __init__(self, plan: Plan, stage: Stage) -> None:
        self._before_rows: list[str] = []
        self._before_block: list[str] = []
        self._joins: list[str] = []
        self._combined_bases: set[str] = set()
        super().__init__(plan, stage)
        if self.accumulators:
            self._join_accumulators()
        self._chunk_rows = self.size("chunk_rows", "chunk_rows")

    @cached_property
    def _frame(self) -> _Frame:
        return _Frame(*map(self.names.new, _Frame._fields))

    def source(self) -> str:
        chunk, first, end, *_ = self._frame
        body = list(unpacked(self.parameters))
        body += [*self.setup, *(f"{total} = 0.0" for total in self.accumulators)]
        rows = [f"{first} = {chunk} * {self._chunk_rows}", f"{end} = min({first} + {self._chunk_rows}, n)"]
        rows += self._before_rows
        rows += self._row_loop() if self.row_updates else []
        body += [f"if {chunk} != {EPILOGUE}:", *indent([*rows, *self.after_rows, "return"])]
        return self.module(f"arguments, {chunk}: int", [*body, *self._joins, *self.late_loads, *self.epilogue])

    def _row_loop(self) -> list[str]:
        _, first, end, block, end_of_block = self._frame
        row = list(indent([*self.row_loads, *self.row_products, *self.row_updates]))
        if not self._before_block:
            return [f"for i in range({first}, {end}):", *row]
        lines = [f"{end_of_block} = min({block} + {BLOCK_ROWS}, {end})", *self._before_block]
        lines += [f"for i in range({block}, {end_of_block}):", *row]
        return [f"for {block} in range({first}, {end}, {BLOCK_ROWS}):", *indent(lines)]

    def _product(self, node: Node) -> str:
        """One by real diagonals is made a block ahead, so that both it and the rest of the stage vectorise."""
        matrix, dtype, frame = node.detail, node.dtype, self._frame
        tiles = None if node.traits.has_couplings else matrix.tiles
        if tiles is None or not (dtype.kind == "f" and matrix.dtype == node.args[0].dtype == dtype):
            return super()._product(node)
        vector = self._vector_pointer(node.args[0], self.stage.gathers)
        parts = ("", "_low") if node.op == "residual" else ("",)
        outputs = [self.names.new(f"{matrix.name}_{vector}{part}") for part in parts]
        self._before_rows += [f"{output} = block_on_stack({type_name(dtype)})" for output in outputs]
        self._before_block.append(
            f"multiply_diagonals(({', '.join(outputs)},), {frame.block}, {frame.end_of_block}, "
            f"{self._diagonals(matrix.name, tiles)}, {vector})"
        )
        total, *low = (f"{output}[i - {frame.block}]" for output in outputs)
        if matrix.halo is not None:
            terms = self._ghost_terms(RowProduct(self, node, matrix, vector, total, low[0] if low else None))
            self._before_block.append(f"if {self._is_outside(matrix.halo, frame.block, frame.end_of_block)}:")
            self._before_block += indent([f"for i in range({frame.block}, {frame.end_of_block}):", *indent(terms)])
        if low:
            total = f"({converted(self._text(node.args[1]), node.args[1].dtype, dtype)} - {total}) - {low[0]}"
        return self._assign(self.row_updates, self._name(node), total)

    def _diagonals(self, matrix: str, tiles: Tiles) -> str:
        arrays = {"values": tiles.values, "codes": tiles.codes, "offsets": tiles.offsets}
        values, codes, offsets = (self.array(f"{matrix}_{name}", array) for name, array in arrays.items())
        sizes = {"coded": tiles.is_coded, "width": tiles.width}
        coded, width = (self.size(f"{matrix}_{name}", size) for name, size in sizes.items())
        return f"({values}, {codes}, {coded} != 0, {offsets}, int64({width}), int64(n))"

    def _join_accumulators(self) -> None:
        partials, chunk = self._partials(REAL), self._frame.chunk
        places = {
            total: f"{partials}[{len(self.accumulators)} * {chunk} + {k}]" for k, total in enumerate(self.accumulators)
        }
        self.after_rows += [f"{place} = {total}" for total, place in places.items()]
        self._joins += self._for_each_chunk(f"{total} += {place}" for total, place in places.items())

    def _partials(self, dtype: np.dtype[Any]) -> str:
        return self.add_parameter("chunk_sums", dtype, "partials")

    def _for_each_chunk(self, lines: Iterable[str]) -> list[str]:
        count = self.size("chunks", "chunks")
        return [f"for {self._frame.chunk} in range({count}):", *indent(lines)]

    def entry_loop(self, product: RowProduct, first: str, end: str, value: str, column: str) -> Iterable[str]:
        entry, factor = product.factors(value, column, "k")
        yield f"for k in range({first}, {end}):"
        # Vector instructions pay on consecutive entries, but not on a few scattered ones.
        if column == "{k}" and product.low is None and product.node.dtype.kind == "f":
            yield "    " + self.accumulate(product.total, f"{entry} * {factor}")
        else:
            yield "    " + product.add(entry, factor)

    def combination(self, basis: str, capacity: str, coefficients: str, count: str) -> str:
        """Made beforehand, a vector at a time: going through every vector for each row would thrash the cache."""
        if basis in self._combined_bases:  # a basis has one spare vector, and another combination is in it
            return f"combine({basis}, int64(n), i, {coefficients}, {count})"
        self._combined_bases.add(basis)
        _, first, end, *_ = self._frame
        self._before_rows.append(f"combine_all({basis}, int64(n), {first}, {end}, {capacity}, {coefficients}, {count})")
        return f"{basis}[{capacity} * int64(n) + i]"

    def write_dots(self, coefficients: Workspace, basis: str, vector: str, count: str) -> None:
        totals, zero = self.array(coefficients.name, coefficients), literal(0, coefficients.dtype)
        partials, (chunk, first, end, *_) = self._partials(coefficients.dtype), self._frame
        capacity = self.size("capacity", Length(coefficients))
        self.after_rows.append(
            f"dots_with({partials}, {chunk} * {capacity}, {basis}, int64(n), {first}, {end}, {vector}, {count}, {zero})"
        )
        self._joins += [f"for k in range({count}):", f"    {totals}[k] = {zero}"]
        self._joins += self._for_each_chunk(
            [f"for k in range({count}):", f"    {totals}[k] += {partials}[{chunk} * {capacity} + k]"]
        )

    def accumulate(self, total: str, term: str) -> str:
        return f"{total} = loose_add({total}, {term})"
