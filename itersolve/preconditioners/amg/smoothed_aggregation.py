"""The library's own multigrid, set up on the device of its matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from itersolve.compiler.bindings import Space, Untraced
from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value, named
from itersolve.gpu.memory import Array
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.amg import scaling
from itersolve.preconditioners.amg.cycle import Direct, Level, suits_single_precision, v_cycle
from itersolve.preconditioners.amg.hierarchy import Hierarchy, Transfer
from itersolve.preconditioners.amg.host_cycle import LARGEST_DIRECT
from itersolve.preconditioners.amg.options import Unknowns
from itersolve.preconditioners.amg.scaling import Scaling, Unsuited, Weigher
from itersolve.preconditioners.amg.smoother import WITHOUT_DIAGONAL
from itersolve.preconditioners.amg.usual_kernels import usual_kernels
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.sparse.block_matrix import BlockMatrix, in_blocks
from itersolve.sparse.coordinates import compressed
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.support.dtypes import DType, real_part, single, widest

NOISE = 1e-12  # of a row's scale: the rounding of many levels' products, with a margin


class _Kept(NamedTuple):
    """By a refresh."""

    pattern: Pattern
    is_hermitian: bool
    blocksize: int
    dtype: DType
    scaling: Scaling | None
    transfers: list[Transfer]


@dataclass(eq=False)
class SmoothedAggregation(SetUpPreconditioner):
    cycle: Level | Direct
    precision: DType  # of the cycle
    scales: tuple[Constant, ...]  # of the rows and of the columns, if the hierarchy is of a rescaled matrix
    is_negated: bool
    kept: Untraced[_Kept]
    description: Untraced[str] = ""
    may_be_stale: Untraced[bool] = False

    def __matmul__(self, vector: Value) -> Value:
        x = through_cycle(self.cycle, vector, self.precision, self.scales)
        return -x if self.is_negated else x

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        with adjoints.queue.busy():
            return replace(self, cycle=self.cycle.adjoint(adjoints, self.kept.is_hermitian), scales=self.scales[::-1])

    @property
    def is_costly(self) -> bool:
        return True

    def can_be_refreshed(self, A: MatrixOperator) -> bool:
        """A dense matrix's zeros may have moved."""
        pattern, kept = A.matrix.pattern, self.kept
        return pattern is kept.pattern and not pattern.is_dense and A.hermitian == kept.is_hermitian


def build(A: MatrixOperator, unknowns: Unknowns, sign: int, may_round: bool, dtype: DType) -> SmoothedAggregation:
    """For vectors of that type. A `sign`, the diagonal's, asks for a positive definite cycle."""
    queue, size = A.matrix.queue, unknowns.blocksize if unknowns.blocksize > 1 else A.matrix.pattern.blocksize
    wide = widest(A.dtype if unknowns.modes is None else np.result_type(A.dtype, unknowns.modes.values.dtype))
    has_modes = size > 1 or unknowns.modes is not None
    queue.prepare(usual_kernels(queue.gpu is not None, has_modes, A.hermitian), wide)
    finest, modes, scales, adjoint = _finest(A, size, wide), unknowns.modes_for(queue, A.rows, size, wide), None, None
    if modes is None:
        adjoint = None if A.hermitian else finest.adjoint()
        scales = scaling.balancing(Weigher(finest), None if adjoint is None else Weigher(adjoint))
    if scales is not None:
        finest, adjoint = scales.applied_to(finest), None
    A.stored(dtype)  # it may wait for the device, which is best done before the levels are queued
    hierarchy = Hierarchy.of_one_level(finest, noise_of(A))
    if not A.has_positive_diagonal and hierarchy.extremes()[WITHOUT_DIAGONAL]:
        raise Unsuited
    hierarchy.coarsen(modes, A.hermitian, adjoint)
    if not hierarchy.transfers and A.rows <= LARGEST_DIRECT:  # the host can invert it, with exchanges
        raise Unsuited
    inverse = hierarchy.inverse(is_definite=sign != 0)
    kept = _Kept(A.matrix.pattern, A.hermitian, size, wide, scales, hierarchy.transfers)
    if may_round and single(dtype) != dtype:
        rounded = _finished(A, hierarchy, inverse, kept, sign, single(dtype), dtype)  # while the device inverts
        if suits_single_precision(hierarchy.extremes()):
            return rounded
        del rounded
    return _finished(A, hierarchy, inverse, kept, sign, dtype, dtype)


def refresh(
    old: SmoothedAggregation, A: MatrixOperator, sign: int, may_round: bool, dtype: DType
) -> SmoothedAggregation:
    """Only the numeric phase: the aggregates, the transfer operators and all patterns stay."""
    kept = old.kept
    finest = _finest(A, kept.blocksize, kept.dtype)
    A.stored(dtype)
    hierarchy = Hierarchy.of_one_level(kept.scaling.applied_to(finest) if kept.scaling else finest, noise_of(A))
    rounds = may_round and old.precision != real_part(dtype)
    if A.queue.can_wait:
        if (extremes := hierarchy.extremes())[WITHOUT_DIAGONAL]:
            raise Unsuited
        # Going by the finest level spares a wait for the others. If they prove worse, the hierarchy is found stale.
        rounds = rounds and suits_single_precision(extremes)
    precision = single(dtype) if rounds else dtype
    for transfer in kept.transfers:
        hierarchy.descend(transfer)
    inverse = hierarchy.inverse(is_definite=sign != 0)
    return replace(_finished(A, hierarchy, inverse, kept, sign, precision, dtype), may_be_stale=True)


def inverted(A: MatrixOperator, sign: int, dtype: DType) -> SmoothedAggregation:
    """One level, for a matrix that is so small that the host would invert it, were it not inside a graph."""
    kept = _Kept(A.matrix.pattern, A.hermitian, 1, widest(A.dtype), None, [])
    hierarchy = Hierarchy.of_one_level(_finest(A, 1, kept.dtype), noise_of(A))
    return _finished(A, hierarchy, hierarchy.inverse(is_definite=sign != 0), kept, sign, dtype, dtype)


def _finest(A: MatrixOperator, size: int, dtype: DType) -> BlockMatrix:
    return in_blocks(compressed(A.matrix) if A.matrix.pattern.is_dense else A.matrix, size).astype(dtype)


def noise_of(A: MatrixOperator) -> float:
    """A matrix in single precision has its own rounding."""
    return max(NOISE, float(np.finfo(A.dtype).eps))


def _finished(
    A: MatrixOperator,
    hierarchy: Hierarchy,
    inverse: Array | None,
    kept: _Kept,
    sign: int,
    precision: DType,
    dtype: DType,
) -> SmoothedAggregation:
    finest: Matrix | Space = A.space
    if kept.scaling is None and kept.blocksize == 1:
        finest = stored = cast(StoredMatrix, A.stored(dtype))
        if precision != dtype:
            finest = stored.rounded(single(stored.dtype))
    cycle = v_cycle(hierarchy, inverse, finest, A.hermitian, precision)
    scales = tuple(Constant(array, A.space) for array in kept.scaling or ())
    sizes = " → ".join(f"{matrix.rows:,}" for matrix in hierarchy.matrices)
    description = f"levels of {sizes} rows, in {real_part(precision)}" + ", the last only smoothed" * (inverse is None)
    return SmoothedAggregation(cycle, real_part(precision), scales, sign < 0, kept, description)


def through_cycle(cycle: Level | Direct, vector: Value, precision: DType, scales: tuple[Constant, ...]) -> Value:
    """Rescales and rounds the vector on its way in. The result has its digits again."""
    b = scales[0].beside(vector).conjugate() * vector if scales else vector
    x = cycle.solve(named("rounded", b.astype(_like(b.dtype, precision))))
    x = x.astype(_like(x.dtype, vector.dtype))
    return (scales[1].beside(x) * x).astype(x.dtype) if scales else x


def _like(dtype: DType, precision: DType) -> DType:
    """Real or complex as the first, with the digits of the second."""
    return np.result_type(real_part(precision), single(dtype))
