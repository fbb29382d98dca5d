"""Writes a stage as a device function, which each block of the persistent kernel runs on its own range of rows."""

from collections.abc import Iterator
from functools import cached_property

from itersolve.backends.cuda.writer import RowsWriter
from itersolve.compiler.expressions import literal
from itersolve.compiler.nodes import Node
from itersolve.compiler.plan import Plan, Stage
from itersolve.compiler.stage_writer import Parameter, function, indent, unpacked
from itersolve.compiler.workspace import Workspace
from itersolve.gpu.kernels import callee_name
from itersolve.support.dtypes import REAL

STAGE_PARAMETERS = "arguments, integers, reals, sums, parts, barrier"


def padded(sums: int) -> int:
    """To a power of two."""
    return 1 << max(sums - 1, 0).bit_length()


class PersistentWriter(RowsWriter):
    """Here `n` is the most rows that a block has: each block keeps its own part of a basis."""

    last_row = "last_row"
    loads_early = False  # shared memory is quick, and a thread past the end would race with the last row's owner
    callee_number = 0  # among the row functions of the whole kernel

    def __init__(self, plan: Plan, stage: Stage, lanes: int | None, warp_size: int) -> None:
        self._warp_size = warp_size
        super().__init__(plan, stage, lanes)

    @cached_property
    def arguments(self) -> list[Parameter]:
        """What follows the block's range of rows in its table."""
        return [parameter for parameter in self.parameters if parameter.name not in ("phase", "integers", "reals")]

    def source(self) -> str:
        return self.module(STAGE_PARAMETERS, self._body())

    def definition(self, name: str) -> str:
        """The function alone, without the routines that it calls."""
        return function(name, STAGE_PARAMETERS, self._body())

    def _body(self) -> list[str]:
        body = ["first_row, last_row = uint32(arguments[0]), uint32(arguments[1])", *unpacked(self.arguments, start=2)]
        if self.callee_number:
            body.append(f"kernel = {callee_name(self.callee_number)}")
        body += self._rows()
        body += self._give_sums()
        if self.accumulators:
            body.append(f"sum_grid(sums, parts, {len(self.accumulators)}, barrier)")
        elif not self.stage.sums:  # the inner products with a basis have passed a barrier already
            body.append("grid_barrier(sums, 0, barrier)")
        if self.stage.has_epilogue:
            body += [*self._in_one_thread(), *self.late_loads, *self.epilogue]
        return body

    def _give_sums(self) -> Iterator[str]:
        """A warp's shuffles are a large part of a small stage, so its sums share them."""
        for first in range(0, len(self.accumulators), self._warp_size):
            terms, lanes = self.accumulators[first : first + self._warp_size], self._warp_size
            terms += ["0.0"] * (padded(len(terms)) - len(terms))
            while half := len(terms) // 2:
                lanes //= 2
                terms = [f"fold({terms[k]}, {terms[half + k]}, {lanes})" for k in range(half)]
            yield f"give_sums(parts, {first}, {terms[0]}, {lanes})"

    def _first_and_stride(self) -> tuple[str, str]:
        return "first_row", f"cuda.blockDim.x >> {self._lane_bits}"

    def write_dots(self, coefficients: Workspace, basis: str, vector: str, count: str) -> None:
        totals = self.add_parameter(coefficients.name, REAL, coefficients)
        parts, zero = coefficients.dtype.itemsize // 8, literal(0, coefficients.dtype)
        self.after_rows.append(
            f"dots_of_rows({totals}, {parts}, {basis}, n, {vector}, {count}, (first_row, last_row), barrier, {zero})"
        )

    def log_line(self, log: str, position: Node, value: Node) -> list[str]:
        return ["if cuda.blockIdx.x == 0:", *indent(super().log_line(log, position, value))]
