"""`M="amg"` across ranks: the user's arguments, and the cycle over a distributed hierarchy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from itersolve.compiler.bindings import CoarseSpace, Component, Space, Untraced
from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value, named
from itersolve.distributed.arrays import part_of
from itersolve.distributed.coarsening import identity
from itersolve.distributed.hierarchy import MOST_ROWS_INVERTED, Hierarchy, Structure
from itersolve.distributed.numbering import Numbering, Partition
from itersolve.distributed.operator import DistributedOperator
from itersolve.distributed.parted import PartedRows
from itersolve.distributed.rows import LocalRows
from itersolve.distributed.scaling import balancing, rescaled
from itersolve.distributed.stored import with_halo
from itersolve.gpu.arrays import Vector
from itersolve.gpu.transfer import as_host
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.amg import cycle
from itersolve.preconditioners.amg.modes import Modes
from itersolve.preconditioners.amg.options import Options, Unknowns
from itersolve.preconditioners.amg.preconditioner import AMG
from itersolve.preconditioners.amg.scaling import Scaling, Unsuited
from itersolve.preconditioners.amg.smoothed_aggregation import noise_of, through_cycle
from itersolve.preconditioners.amg.smoother import WITHOUT_DIAGONAL
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.sparse.formats.blocks import as_rows
from itersolve.sparse.matrix import converted
from itersolve.support.dtypes import DType, in_precision_of, real_part, single, widest
from itersolve.support.ranks import on_all_ranks


@dataclass(eq=False)
class _Replicated(Component):
    """Gathers a level's right-hand side on every rank, each of which then solves for all of it."""

    gather: Matrix
    solver: cycle.Level | cycle.Direct

    def solve(self, b: Value) -> Value:
        return self.solver.solve(named("restricted", self.gather @ b))


class _Kept(NamedTuple):
    """By a refresh."""

    columns: Numbering  # of the matrix. Another pattern has another, on every rank
    is_hermitian: bool
    scaling: Scaling | None
    structure: Structure


@dataclass(eq=False)
class DistributedCycle(SetUpPreconditioner):
    finest: cycle.Level
    precision: DType
    scales: tuple[Constant, ...]  # of the rows and of the columns, if the hierarchy is of a rescaled matrix
    is_negated: bool
    kept: Untraced[_Kept]
    description: Untraced[str] = ""
    may_be_stale: Untraced[bool] = False

    def __matmul__(self, vector: Value) -> Value:
        x = through_cycle(self.finest, vector, self.precision, self.scales)
        return -x if self.is_negated else x

    @property
    def is_costly(self) -> bool:
        return True


@dataclass(frozen=True)
class DistributedAMG(Preconditioner):
    given: AMG
    must_coarsen: bool = False  # or it raises `Unsuited`, for the automatic choice
    unknowns: Unknowns | None = None  # once it is placed
    sign: int = 0  # of the diagonal, if the cycle must be positive definite
    may_round: bool = False

    _name = "amg"

    def _placed_beside(self, A: LinearOperator) -> Preconditioner:
        assert isinstance(A, DistributedOperator)
        if self.given._matrix is not None or self.given._pyamg_options:
            raise ValueError("multigrid across ranks builds its own levels from A: it takes no matrix, and no PyAMG")
        return replace(self, unknowns=_placed(self.given._options, A))

    def _set_up(self, A: LinearOperator, dtype: DType, kept: _Kept | None = None) -> SetUpPreconditioner:
        assert isinstance(A, DistributedOperator) and self.unknowns is not None
        size, given_modes = self.unknowns.blocksize, self.unknowns.modes
        wide = widest(A.dtype if given_modes is None else np.result_type(A.dtype, given_modes.values.dtype))
        with A.queue.busy():
            finest = A.local.in_blocks(size).astype(wide)
            if kept is None:
                modes = self.unknowns.modes_for(A.queue, A.space.size, size, wide)
                levels, scaling = _coarsened(A, finest, modes)
            else:
                levels, scaling = _finest_level(A, rescaled(finest, kept.scaling)), kept.scaling
                levels.follow(kept.structure)
            if self.must_coarsen and min(levels.sizes) == A.rows:
                raise on_all_ranks(Unsuited())
            return self._finished(A, levels, scaling, dtype, may_be_stale=kept is not None)

    def _finished(
        self, A: DistributedOperator, levels: Hierarchy, scaling: Scaling | None, dtype: DType, may_be_stale: bool
    ) -> DistributedCycle:
        inverse = None if levels.replicated is None else levels.replicated.inverse(is_definite=self.sign != 0)
        precision = single(dtype) if self.may_round and cycle.suits_single_precision(levels.extremes()) else dtype
        rest = None
        if levels.replicated is not None:
            space = CoarseSpace(levels.replicated.matrices[0].rows)
            rest = cycle.v_cycle(levels.replicated, inverse, space, A.hermitian, precision), space
        sizes, shared = " → ".join(f"{rows:,}" for rows in levels.sizes), len(levels.matrices) - (rest is not None)
        description = f"levels of {sizes} rows, of which {shared} shared out, in {real_part(precision)}"
        description += ", the last only smoothed" * (inverse is None)
        is_of_A_itself = scaling is None and levels.matrices[0].blocks.height == 1
        finest = _v_cycle(A, levels, rest, precision, A.stored_in(precision, dtype) if is_of_A_itself else None)
        scales = tuple(Constant(array, A.space) for array in scaling or ())
        kept = _Kept(A.local.columns, A.hermitian, scaling, levels.structure)
        return DistributedCycle(finest, real_part(precision), scales, self.sign < 0, kept, description, may_be_stale)

    def _refreshed(self, old: SetUpPreconditioner, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        assert isinstance(old, DistributedCycle) and isinstance(A, DistributedOperator)
        is_alike = A.hermitian == old.kept.is_hermitian and A.local.columns is old.kept.columns
        return self._set_up(A, dtype, old.kept if is_alike else None)

    def _dtypes(self) -> tuple[DType, ...]:
        modes = self.unknowns and self.unknowns.modes
        return (np.dtype(np.complex64),) if modes and modes.values.dtype.kind == "c" else ()

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        assert isinstance(A, DistributedOperator)
        if sign := 1 if A.has_positive_diagonal else A.sign_of_diagonal:
            return replace(self, sign=sign)
        return "multigrid is not, because the diagonal of A is not positive"

    def _with_rounding(self) -> Preconditioner:
        return replace(self, may_round=True)


def _coarsened(A: DistributedOperator, finest: LocalRows, modes: Modes | None) -> tuple[Hierarchy, Scaling | None]:
    levels, scaling = _finest_level(A, finest), None
    if modes is None and A.rows > MOST_ROWS_INVERTED:
        scaling = balancing(finest, None if A.hermitian else levels.adjoint())
    if scaling is not None:
        levels = _finest_level(A, rescaled(finest, scaling))
    levels.coarsen(modes, A.hermitian)
    return levels, scaling


def _finest_level(A: DistributedOperator, finest: LocalRows) -> Hierarchy:
    levels = Hierarchy.of_one_level(finest, noise_of(A))
    if not A.has_positive_diagonal and levels.extremes()[WITHOUT_DIAGONAL]:
        raise on_all_ranks(ValueError("multigrid divides by the diagonal of A, which has a zero: leave out M"))
    return levels


def _v_cycle(
    A: DistributedOperator,
    levels: Hierarchy,
    rest: tuple[cycle.Level | cycle.Direct, Space] | None,
    precision: DType,
    finest: Matrix | None,
) -> cycle.Level:
    """`rest` is the cycle over the replicated levels, and its space. `finest` is level 0, if A serves for it."""
    queue, matrices = A.queue, levels.matrices
    stored = in_precision_of(matrices[0].blocks.values.dtype, precision)
    spaces = [A.space, *(matrix.rows.space(matrix.blocks.height, is_coarse=True) for matrix in matrices[1:])]

    def level(k: int, coarser: cycle.Level | None) -> cycle.Level:
        space, correction = spaces[k], None
        if k < len(levels.transfers):
            transfer, below = levels.transfers[k], spaces[k + 1]
            R = with_halo(transfer.R, "R", below, space)
            if coarser is not None:
                correction = cycle.Correction(with_halo(transfer.P, "P", space, below), R, coarser, None)
            else:
                assert rest is not None and levels.replication is not None
                (solver, whole), everything, last = rest, levels.replication.everything, matrices[-1]
                ones = identity(queue, everything, last.blocks.height, real_part(stored))
                gather = with_halo(PartedRows.of(LocalRows(ones, last.rows, everything)), "gather", whole, below)
                P = as_rows(transfer.P.joined(everything).blocks, "P", space, whole)
                correction = cycle.Correction(P, R, _Replicated(gather, solver), None)
        matrix = (
            finest
            if k == 0 and finest is not None
            else with_halo(PartedRows.of(matrices[k].astype(stored)), "A", space, space)
        )
        weights = Constant(converted(queue, levels.weights[k].values, stored), space)
        return cycle.Level(matrix, weights, cycle.STEPS[A.hermitian][k > 0], correction, None)

    last_shared = len(levels.transfers) - (rest is not None)
    top = level(last_shared, None)
    for k in reversed(range(last_shared)):
        top = level(k, top)
    return top


def _placed(options: Options, A: DistributedOperator) -> Unknowns:
    """The modes and coordinates are this rank's own."""
    (size, modes, coordinates), partition = options, A.local.rows
    size = size if size > 1 else A.local.blocks.pattern.blocksize
    if partition.own % size:
        raise ValueError(f"blocksize {size} does not divide this rank's {partition.own:,} rows: keep each node on one")
    if modes is not None:
        modes = _own_rows(modes, partition)
    A.ranks.same_on_all(blocksize=size, coordinates=coordinates is not None, modes=modes is not None and modes.shape[1])
    if coordinates is None:
        unknowns = Options(size, modes).placed_on(A.queue)
        if unknowns.modes is None:
            return unknowns
        values, count = unknowns.modes
        common = A.agreed(values.dtype, lambda dtypes: np.result_type(*dtypes))
        return Unknowns(size, Modes(converted(A.queue, values, common), count))
    if coordinates.shape[0] * size != partition.own:
        raise ValueError(
            f"coordinates has {coordinates.shape[0]:,} nodes of {size} unknowns, for {partition.own:,} rows here"
        )
    # Rotations are about the first node, which must be the same one on all ranks.
    points = as_host(coordinates)
    with_origin = np.vstack([A.agreed(points[:1], lambda firsts: firsts[0]), points])
    every = Options(size, coordinates=with_origin).placed_on(A.queue).modes
    assert every is not None
    return Unknowns(size, every._replace(values=part_of(A.queue, every.values, size * every.number, every.values.size)))


def _own_rows(modes: Vector, partition: Partition) -> Vector:
    """`AMG` takes the longer axis for the rows, which is wrong on a rank that has few."""
    if modes.shape[0] == partition.own:
        return modes
    if modes.shape[1] == partition.own:
        return as_host(modes).T
    raise ValueError(
        f"the vectors of near_nullspace have {modes.shape[0]:,} entries, but this rank has {partition.own:,} rows: "
        "give each rank its own part"
    )
