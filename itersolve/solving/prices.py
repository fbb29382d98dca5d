"""Nominal seconds for the automatic choice, from counts alone. docs/performance.md says what they were fitted to."""

from typing import NamedTuple

from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Stage
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.preconditioners.lu.factorisation import Estimate
from itersolve.solving.escalation import Price
from itersolve.sparse.formats.long_rows import SplitMatrix

# The iterations that multigrid takes on diffusion, on a structure whose modes it is not told, and in a field split.
ON_DIFFUSION, ON_A_STRUCTURE, IN_A_SPLIT, IN_A_SPLIT_WITH_FLOW = 18, 300, 120, 300
_WITHOUT_SYMMETRY, _WITH_HUBS = 2.5, 3.0  # times the usual work
_SOLVES_WITH_FACTORS = 2


class Linear(NamedTuple):
    fixed: float
    each: float

    def at(self, count: float) -> float:
        return self.fixed + self.each * count


class _Device(NamedTuple):
    stage: Linear  # by its bytes
    multigrid: Linear  # its set-up, by the matrix's entries
    cycle: Linear  # an iteration with it, by the same
    factors: Linear  # beyond the host's work, by their entries
    substitution: Linear  # an iteration with them, by the same


# The CPU's do not follow the number of threads, because the result must not.
_CPU = _Device(Linear(2e-7, 5e-11), Linear(6e-3, 1.7e-7), Linear(4e-5, 6e-9), Linear(1e-3, 0), Linear(1e-5, 1.5e-9))
_GPU = _Device(
    Linear(2.4e-6, 3e-13), Linear(3e-3, 9e-10), Linear(1e-4, 2.5e-11), Linear(2e-3, 1e-8), Linear(1e-3, 2e-10)
)


def of_an_iteration(stages: list[Stage], bindings: Bindings, on_gpu: bool) -> float:
    device, total = _GPU if on_gpu else _CPU, 0.0
    for stage in stages:
        nbytes = stage.bytes_moved(bindings) + sum(bindings[basis].nbytes // 2 for basis in stage.bases)
        total += device.substitution.at(nbytes / 12) if stage.is_in_order else device.stage.at(nbytes)
    return total


def of_multigrid(A: MatrixOperator, iterations: int) -> Price:
    device, entries = _device_of(A), A.matrix.pattern.entries
    factor = (1.0 if A.hermitian else _WITHOUT_SYMMETRY) * (1.5 if A.dtype.kind == "c" else 1.0)
    set_up = factor * device.multigrid.at(entries) * (_WITH_HUBS if SplitMatrix.suits(A.matrix) else 1.0)
    return Price(set_up, set_up / 3, factor * iterations * device.cycle.at(entries), patience=100 + iterations)


def of_factors(A: MatrixOperator, estimate: Estimate) -> Price:
    device = _device_of(A)
    set_up = estimate.seconds + device.factors.at(estimate.entries)
    return Price(set_up, set_up, _SOLVES_WITH_FACTORS * device.substitution.at(estimate.entries), patience=30)


def _device_of(A: MatrixOperator) -> _Device:
    return _CPU if A.queue.gpu is None else _GPU
