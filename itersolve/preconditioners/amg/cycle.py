"""One V-cycle over a hierarchy, as traced arithmetic: so all of it runs inside the loop."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from itersolve.compiler.bindings import CoarseSpace, Component, Space, Untraced
from itersolve.compiler.constant import Constant
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value, named
from itersolve.gpu.memory import Array
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.amg import smoother
from itersolve.preconditioners.amg.hierarchy import Hierarchy, Transfer
from itersolve.sparse.block_matrix import BlockMatrix
from itersolve.sparse.formats.blocks import as_rows
from itersolve.sparse.formats.dense import DenseMatrix
from itersolve.sparse.matrix import SparseMatrix, converted
from itersolve.sparse.pattern import Pattern
from itersolve.support.dtypes import DType, HostArray, in_precision_of, single

# The factors of the smoother's steps. One step suits the finest level, where it is dear, and a second on the others
# keeps the iterations from growing with their number. For a Hermitian matrix they are the inverse roots of a Chebyshev
# polynomial; complex eigenvalues bear only plain damping.
STEPS = {True: ((1.75,), (1.17, 4.0)), False: ((1.4,), (1.4, 1.4))}

# Single precision is used if the rows' norms and their inverses stay below the first, which leaves room for a residual
# of 1e-16, and if no level has lost more than the second to cancellation.
WIDEST_RANGE, MOST_CANCELLATION = 1e15, 1e9


class CoarseSolver(Protocol):
    def solve(self, b: Value) -> Value: ...


@dataclass(eq=False)
class Correction(Component):
    P: Matrix
    R: Matrix
    solver: CoarseSolver
    transfer: Untraced[Transfer | None]  # none across ranks, where there are no transposed solves

    def adjoint(self, adjoints: Adjoints, is_hermitian: bool) -> Correction:
        """In a Hermitian hierarchy, R is the adjoint of P already."""
        assert isinstance(self.solver, Level | Direct) and self.transfer is not None
        solver, transfer = self.solver.adjoint(adjoints, is_hermitian), self.transfer
        if is_hermitian:
            return replace(self, solver=solver)
        P, R = adjoints.once(transfer, lambda: (transfer.R.adjoint(), transfer.P.adjoint()))
        fine, coarse = self.P.rows, self.P.columns
        return Correction(as_rows(P, "P", fine, coarse), as_rows(R, "R", coarse, fine), solver, transfer)


@dataclass(eq=False)
class Direct(Component):
    """It stays in double precision: rounding its entries could make it indefinite."""

    inverse: Matrix

    def solve(self, b: Value) -> Value:
        return named("smoothed", (self.inverse @ b).astype(np.result_type(b.dtype, single(self.inverse.dtype))))

    def adjoint(self, adjoints: Adjoints, is_hermitian: bool) -> Direct:
        return Direct(adjoints.matrix(self.inverse))


@dataclass(eq=False)
class Level(Component):
    A: Matrix
    weights: Constant
    factors: tuple[float, ...]
    correction: Correction | None
    blocks: Untraced[BlockMatrix | None]  # A, unless that is stored as the solver's own matrix is

    def solve(self, b: Value) -> Value:
        weights = self.weights.beside(b)
        x = named("smoothed", self.factors[0] * (weights * b))
        for factor in self.factors[1:]:
            x = named("smoothed", x + factor * (weights * (b - self.A @ x)))
        if (coarse := self.correction) is not None:
            restricted = named("restricted", coarse.R @ named("left_over", b - self.A @ x))
            x = named("corrected", x + coarse.P @ coarse.solver.solve(restricted))
        for factor in reversed(self.factors):
            x = named("smoothed", x + factor * (weights * (b - self.A @ x)))
        return x

    def adjoint(self, adjoints: Adjoints, is_hermitian: bool) -> Level:
        """The steps after the correction mirror those before it, so the adjoint is a cycle of the same form."""
        if (blocks := self.blocks and self.blocks.adjoint(keeps_order=True)) is None:
            A = adjoints.matrix(self.A)
        else:
            A = as_rows(blocks, "A", self.A.rows, self.A.rows)
        correction = self.correction and self.correction.adjoint(adjoints, is_hermitian)
        return Level(A, adjoints.diagonal(self.weights), self.factors, correction, blocks)


def suits_single_precision(largest: HostArray) -> bool:
    in_range = max(largest[smoother.NORM], largest[smoother.WEIGHT]) < WIDEST_RANGE
    return bool(in_range and largest[smoother.CANCELLATION] < MOST_CANCELLATION)


def v_cycle(
    hierarchy: Hierarchy, inverse: Array | None, finest: Matrix | Space, is_hermitian: bool, precision: DType
) -> Level | Direct:
    """`finest` is the first level's matrix, if that is stored already, or else its space."""
    queue, matrices = hierarchy.matrices[0].queue, hierarchy.matrices
    dtype = in_precision_of(matrices[0].values.dtype, precision)
    spaces = [finest if isinstance(finest, Space) else finest.rows, *(CoarseSpace(A.rows) for A in matrices[1:])]

    def level(k: int, coarser: Level | Direct | None) -> Level | Direct:
        space, correction = spaces[k], None
        if coarser is not None:
            transfer, below = hierarchy.transfers[k], spaces[k + 1]
            P, R = as_rows(transfer.P, "P", space, below), as_rows(transfer.R, "R", below, space)
            correction = Correction(P, R, coarser, transfer)
        elif inverse is not None:
            dense = SparseMatrix(Pattern.dense(queue, (space.size, space.size)), inverse)
            return Direct(DenseMatrix.of(dense, "inverse", space, space))
        if k == 0 and isinstance(finest, Matrix):
            A, blocks = finest, None
        else:
            A = as_rows(blocks := matrices[k].astype(dtype), "A", space, space)
        weights = Constant(converted(queue, hierarchy.weights[k].values, dtype), space)
        return Level(A, weights, STEPS[is_hermitian][space.is_coarse], correction, blocks)

    # Not by recursion: a closure that calls itself would hold the hierarchy's memory until the next garbage collection.
    top = level(len(hierarchy.transfers), None)
    for k in reversed(range(len(hierarchy.transfers))):
        top = level(k, top)
    return top
