"""Writes a stage that communicates. One kernel is launched for each range of rows, and again for the epilogue."""

from itersolve.backends.cuda.library import LIBRARY
from itersolve.backends.cuda.shape import Shape
from itersolve.backends.cuda.writer import CudaWriter
from itersolve.compiler.expressions import literal
from itersolve.compiler.plan import PHASE_WORD, Plan, Stage
from itersolve.compiler.stage_writer import Length, Parameter, indent
from itersolve.compiler.workspace import Workspace
from itersolve.gpu.kernels import KernelSource
from itersolve.gpu.signatures import Pointer, stored_type
from itersolve.support.dtypes import INDEX, INT, REAL, DType

# The parts of a stage. Each range of rows leaves its own sums, side by side, and one all-reduce takes them all.
INTERIOR, BEFORE, AFTER, EPILOGUE = range(4)
RANGES = EPILOGUE
PART, FIRST_ROW, LAST_ROW, OWN_SUMS, ALL_SUMS = "part", "first_row", "last_row", "own_sums", "all_sums"


class WriterAcrossRanks(CudaWriter):
    last_row = LAST_ROW

    def __init__(self, plan: Plan, stage: Stage, shape: Shape) -> None:
        self._dot_joins: list[str] = []
        super().__init__(plan, stage, shape)
        self.parameters += [Parameter(name, INDEX, name, is_pointer=False) for name in (PART, FIRST_ROW, LAST_ROW)]
        if stage.is_reduced:
            dtype = REAL if stage.dots is None else stage.dots.detail.dtype
            self.parameters += [Parameter(name, dtype, name) for name in (OWN_SUMS, ALL_SUMS)]

    def _first_and_stride(self) -> tuple[str, str]:
        first, stride = super()._first_and_stride()
        return f"{FIRST_ROW} + {first}", stride

    @property
    def _row_range(self) -> str:
        return f"{FIRST_ROW}, {LAST_ROW}"

    def _body(self) -> list[str]:
        count, rows = len(self.accumulators), [*self._row_loop(), *self.after_rows]
        joins = [f"{total} = {_added(count, k)}" for k, total in enumerate(self.accumulators)] + self._dot_joins
        if self.stage.is_reduced:
            rows += self._join_blocks()
            rows += [f"{OWN_SUMS}[{PART} * {count} + {k}] = {total}" for k, total in enumerate(self.accumulators)]
        body = [f"if integers[{PHASE_WORD}] != phase:", "    return", *self.setup]
        body += [*(f"{total} = 0.0" for total in self.accumulators), f"if {PART} != {EPILOGUE}:"]
        return [*body, *indent([*rows, "return"]), *self.late_loads, *joins, *self.epilogue]

    def _join_dots(self, coefficients: Workspace, partials: str, count: str) -> str:
        capacity = self.size("capacity", Length(coefficients))
        totals, zero = self.array(coefficients.name, coefficients), literal(0, coefficients.dtype)
        self._dot_joins += [f"for k in range({count}):", f"    {totals}[k] = {_added(capacity, 'k')}"]
        own = f"shift({OWN_SUMS}, int64({PART}) * int64({capacity}))"
        return f"dots_of_grid({own}, {partials}, {count}, {self.shape.warps}, {zero})"


def _added(stride: int | str, place: int | str) -> str:
    return " + ".join(f"{ALL_SUMS}[{part} * int64({stride}) + {place}]" for part in range(RANGES))


_PACK = f"""\
def pack(phase, flip, count, integers, places, vector_0, vector_1, outgoing):
    if integers[{PHASE_WORD}] == phase:
        vector = vector_1 if integers[flip] else vector_0
        for k in range(cuda.grid(1), count, cuda.gridsize(1)):
            outgoing[k] = vector[places[k]]
"""


def pack_source(dtype: DType) -> KernelSource:
    """Gathers the entries of a vector that other ranks need."""
    pointers = map(Pointer, (INT, INDEX, *[stored_type(dtype)] * 3))
    return KernelSource("pack", _PACK, (INT, INT, INT, *pointers), LIBRARY)
