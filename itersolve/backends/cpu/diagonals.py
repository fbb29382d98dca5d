"""Multiplies by a real matrix that is stored by diagonals, a tile of rows at a time in vector registers.

LLVM cannot vectorise the row's own source, which looks up a table and wraps its columns. Each row here still adds the
same terms in the same order.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from itersolve.backends.cpu.intrinsics import jit
from itersolve.backends.cpu.layout import BLOCK_ROWS
from itersolve.compiler.matrix import TILE

_WORD, _LANE = ir.IntType(64), ir.IntType(32)


@intrinsic
def block_on_stack(context: Any, element: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block = cgutils.alloca_once(builder, context.get_value_type(element.instance_type), BLOCK_ROWS)
        block.align = 64
        return block

    return types.CPointer(element.instance_type)(element), generate


class _Lanes:
    """Builds instructions on so many consecutive numbers at once."""

    def __init__(self, builder: Any, element: Any, count: int) -> None:
        self._builder, self._type = builder, ir.VectorType(element, count)
        self.zeros = self._type(None)

    def _address(self, array: Any, index: Any) -> Any:
        return self._builder.bitcast(self._builder.gep(array, [index]), self._type.as_pointer())

    def load(self, array: Any, index: Any) -> Any:
        return self._builder.load(self._address(array, index), align=1)

    def store(self, value: Any, array: Any, index: Any) -> None:
        self._builder.store(value, self._address(array, index), align=1)

    def repeat(self, array: Any, index: Any) -> Any:
        builder = self._builder
        first = builder.insert_element(self.zeros, builder.load(builder.gep(array, [index])), _LANE(0))
        return builder.shuffle_vector(first, self.zeros, ir.VectorType(_LANE, self._type.count)(None))

    def add_product(self, sums: list[Any], a: Any, x: Any) -> list[Any]:
        """To one sum, or to a high and a low one as `arithmetic.add_product` does."""
        builder, high = self._builder, sums[0]
        add, subtract, product = builder.fadd, builder.fsub, builder.fmul(a, x)
        total = add(high, product)
        if len(sums) == 1:
            return [total]
        kind = ir.FunctionType(self._type, [self._type] * 3)
        fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fma.v{self._type.count}f64")
        error, taken = builder.call(fma, [a, x, builder.fneg(product)]), subtract(total, high)
        return [total, add(add(sums[1], error), add(subtract(high, subtract(total, taken)), subtract(product, taken)))]


def _multiplier(rows: int) -> Any:
    """Sets so many rows of each output. If they are alike, all have the values of the one at `base`.

    It returns True if a diagonal wraps round within the rows, and what it has set is then wrong.
    """

    def multiply(context: Any, outputs: Any, at: Any, base: Any, alike: Any, row: Any, matrix: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            outputs, at, base, alike, row, matrix, x = args
            values, _, _, offsets, width, n = cgutils.unpack_tuple(builder, matrix)
            lanes = _Lanes(builder, context.get_value_type(signature.args[-1].dtype), rows)
            sums = [cgutils.alloca_once_value(builder, lanes.zeros) for _ in signature.args[0]]
            wraps, last = cgutils.alloca_once_value(builder, cgutils.false_bit), builder.sub(n, _WORD(rows))

            def add_diagonals(read: Any) -> None:
                with cgutils.for_range(builder, width) as loop:
                    column = builder.add(row, builder.zext(builder.load(builder.gep(offsets, [loop.index])), _WORD))
                    column = builder.select(builder.icmp_signed("<", column, n), column, builder.sub(column, n))
                    is_past = builder.icmp_signed(">", column, last)
                    builder.store(builder.or_(builder.load(wraps), is_past), wraps)
                    entries = read(values, builder.add(base, builder.mul(loop.index, _WORD(TILE))))
                    factors = lanes.load(x, builder.select(is_past, last, column))
                    new = lanes.add_product([builder.load(total) for total in sums], entries, factors)
                    for value, total in zip(new, sums, strict=True):
                        builder.store(value, total)

            with builder.if_else(alike) as (one_row, own_rows):
                with one_row:
                    add_diagonals(lanes.repeat)
                with own_rows:
                    add_diagonals(lanes.load)
            for total, output in zip(sums, cgutils.unpack_tuple(builder, outputs), strict=True):
                lanes.store(builder.load(total), output, at)
            return builder.load(wraps)

        return types.boolean(outputs, types.int64, types.int64, types.boolean, types.int64, matrix, x), generate

    return intrinsic(multiply)


_multiply_tile, _multiply_row = _multiplier(TILE), _multiplier(1)


@intrinsic
def _differing(context: Any, codes: Any, row: Any, other: Any) -> Any:
    """A bit for each row of a tile whose code is not the other row's."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        codes, row, other = args
        lanes = _Lanes(builder, ir.IntType(8), TILE)
        differs = builder.icmp_unsigned("!=", lanes.load(codes, row), lanes.repeat(codes, other))
        return builder.zext(builder.bitcast(differs, ir.IntType(TILE)), _WORD)

    return types.int64(codes, types.int64, types.int64), generate


@intrinsic
def _lowest_bit(context: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), generate


@jit
def multiply_diagonals(outputs: Any, first: int, end: int, matrix: Any, x: Any) -> None:
    """Row `first + j` of the product goes to `outputs[0][j]`, and its low part to a second output if there is one.

    A table's tile is first taken to be all like its middle row.
    """
    _, codes, coded, _, width, _ = matrix
    for row in range(first, end, TILE):
        left = (1 << (TILE if row + TILE <= end else end - row)) - 1  # a bit for each row to be done singly
        if row + TILE <= end and row & (TILE - 1) == 0:
            place = codes[row + TILE // 2] if coded else row
            base = (place & -TILE) * width + (place & (TILE - 1))
            if not _multiply_tile(outputs, row - first, base, coded, row, matrix, x):
                left = _differing(codes, row, row + TILE // 2) if coded else 0
        while left:
            i = row + _lowest_bit(left)
            left &= left - 1
            place = codes[i] if coded else i
            _multiply_row(outputs, i - first, (place & -TILE) * width + (place & (TILE - 1)), True, i, matrix, x)
