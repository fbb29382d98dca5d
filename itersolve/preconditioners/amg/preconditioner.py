"""The `AMG` that users see: its arguments, and which set-up they call for."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from itersolve.gpu.arrays import Vector
from itersolve.gpu.memory import on_host
from itersolve.operators.given import linear_operator
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.preconditioners.amg import smoothed_aggregation, with_pyamg
from itersolve.preconditioners.amg.options import Options, Unknowns
from itersolve.preconditioners.amg.scaling import Unsuited
from itersolve.preconditioners.amg.smoothed_aggregation import SmoothedAggregation
from itersolve.preconditioners.amg.with_pyamg import HostTransfer, PyamgCycle
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.sparse.diagonal import sign_of_diagonal
from itersolve.sparse.importing import checked_matrix
from itersolve.sparse.inputs import checked_array, checked_columns_anywhere
from itersolve.sparse.raw import RawMatrix, raw_matrix
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import DType

MOST_ROWS_INVERTED = 500  # a matrix that is no larger gets a pseudo-inverse, whatever it is like


class AMG(Preconditioner):
    """One V-cycle of smoothed aggregation, which is set up on the device that solves.

    Args:
        matrix: Builds the hierarchy from this in place of `A`.
        near_nullspace: Vectors that the matrix nearly annihilates, such as rigid-body modes. By default, constants.
        blocksize: The unknowns at each node, which must be numbered together. A BSR matrix gives its own.
        coordinates: Of the nodes, with shape `(nodes, 2 or 3)`. They stand for the rigid-body modes and the block size.
        pyamg_options: For `pyamg.smoothed_aggregation_solver`, which then builds the levels, on the host.
    """

    def __init__(
        self,
        matrix: object = None,
        *,
        near_nullspace: object = None,
        blocksize: int = 1,
        coordinates: object = None,
        **pyamg_options: Any,
    ):
        self._matrix = None if matrix is None else _own_copy(matrix)
        modes = None if near_nullspace is None else checked_columns_anywhere(near_nullspace, "near_nullspace")
        self._options = Options(check_integer("blocksize", blocksize, 1), modes)
        if coordinates is not None:
            points = _checked_coordinates(coordinates, self._options)
            self._options = Options(points.shape[1], coordinates=points)
        self._pyamg_options = pyamg_options
        self._given_levels: list[HostTransfer] | None = None
        if pyamg_options:
            with_pyamg.check_options(pyamg_options)

    @classmethod
    def from_pyamg(cls, ml: Any) -> AMG:
        """Takes a copy of the matrices of any PyAMG hierarchy. The smoothers and the coarse solver are this class's."""
        if not getattr(ml, "levels", None) or not hasattr(ml.levels[0], "A"):
            raise TypeError(f"from_pyamg takes a PyAMG MultilevelSolver, not {type(ml).__name__}")
        amg = cls(ml.levels[0].A)
        amg._given_levels = with_pyamg.copy_levels(ml)
        return amg

    def _placed_beside(self, A: LinearOperator) -> Preconditioner:
        size, modes, coordinates = self._options[:3]
        if self._matrix is not None and self._matrix.shape[0] != A.rows:
            raise ValueError(f"AMG's matrix has {self._matrix.shape[0]:,} rows, but A has {A.rows:,}")
        if modes is not None and modes.shape[0] != A.rows:
            raise ValueError(
                f"the vectors of near_nullspace have {modes.shape[0]:,} entries, but A has {A.rows:,} rows"
            )
        if coordinates is not None and coordinates.shape[0] * size != A.rows:
            raise ValueError(
                f"coordinates has {coordinates.shape[0]:,} nodes of {size} unknowns, but A has {A.rows:,} rows"
            )
        if A.rows % size:
            raise ValueError(f"blocksize {size} does not divide the {A.rows:,} rows of A")
        own = None if self._matrix is None else linear_operator(self._matrix, "B", A.space, A.queue)
        assert own is None or isinstance(own, MatrixOperator)
        return _PlacedAMG(self, own, self._options.placed_on(A.queue))

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        return self._placed_beside(A)._set_up(A, dtype)


class OwnLevelsOnly(AMG):
    """For the automatic choice. It raises `Unsuited` where PyAMG would be needed, or the matrix will not coarsen."""


@dataclass(frozen=True)
class _PlacedAMG(Preconditioner):
    """With its data on the solver's device."""

    given: AMG
    own: MatrixOperator | None  # the hierarchy's matrix, if that is not A
    unknowns: Unknowns
    sign: int = 0  # of the diagonal, if the cycle must be positive definite
    may_round: bool = False

    _name = "amg"

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        finest, levels = self._finest(A), self.given._given_levels
        if isinstance(self.given, OwnLevelsOnly):
            with A.queue.busy():
                cycle = smoothed_aggregation.build(finest, self.unknowns, self.sign, self.may_round, dtype)
            if not cycle.kept.transfers:
                raise Unsuited
            return cycle
        if self._is_own_kind(finest):
            with suppress(Unsuited), A.queue.busy():
                return smoothed_aggregation.build(finest, self.unknowns, self.sign, self.may_round, dtype)
        if levels is None and ((options := self.given._pyamg_options) or finest.rows > MOST_ROWS_INVERTED):
            modes = self.unknowns.modes and on_host(self.unknowns.modes.values).reshape(finest.rows, -1)
            levels = with_pyamg.coarsen(finest, modes, self.unknowns.blocksize, options, dtype)
        return replace(with_pyamg.cycle_on(finest, levels or [], dtype), is_negated=self.sign < 0)

    def _refreshed(self, old: SetUpPreconditioner, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        if self.own is not None:  # it does not depend on A
            return old
        if isinstance(old, PyamgCycle) and not A.queue.can_wait:
            return smoothed_aggregation.inverted(self._finest(A), self.sign, dtype)
        if isinstance(old, PyamgCycle):
            return old.refreshed(self._finest(A), dtype)
        assert isinstance(old, SmoothedAggregation)
        if old.can_be_refreshed(finest := self._finest(A)):
            with suppress(Unsuited), A.queue.busy():
                return smoothed_aggregation.refresh(old, finest, self.sign, self.may_round, dtype)
        return self._set_up(A, dtype)

    def _why_not_refreshed_in_a_graph(self, old: SetUpPreconditioner, A: LinearOperator) -> str | None:
        if self.own is not None:
            return None
        finest, uses_pyamg = self._finest(A), self.given._pyamg_options or self.given._given_levels is not None
        if finest.matrix.pattern.is_dense:
            return "the host finds the zeros of a dense matrix"
        is_inverted = not uses_pyamg and finest.rows <= MOST_ROWS_INVERTED and finest.has_positive_diagonal
        if isinstance(old, SmoothedAggregation):
            return None if old.can_be_refreshed(finest) else "its levels were kept from another kind of matrix"
        return None if is_inverted else "its levels are PyAMG's, on the host"

    def _finest(self, A: LinearOperator) -> MatrixOperator:
        if self.own is not None:
            return self.own
        A.entries("multigrid", "pass M=AMG(matrix) with a matrix that is close to it")
        assert isinstance(A, MatrixOperator)
        return A

    def _is_own_kind(self, finest: MatrixOperator) -> bool:
        uses_pyamg = self.given._pyamg_options or self.given._given_levels is not None
        return finest.rows > MOST_ROWS_INVERTED and not uses_pyamg

    def _dtypes(self) -> tuple[DType, ...]:
        """Its matrices are rounded to the precision of the solve, but complex ones make the solve complex."""
        given = [self.unknowns.modes and self.unknowns.modes.values, self.own]
        return tuple(np.dtype(np.complex64) for data in given if data is not None and data.dtype.kind == "c")

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        if self.own is not None and not self.own.hermitian:
            return "AMG's matrix is not Hermitian"
        if not all(with_pyamg.are_adjoint(level.P, level.R) for level in self.given._given_levels or []):
            return "the hierarchy's restriction is not the adjoint of its prolongation"
        finest = self.own or A
        if finest.has_positive_diagonal:
            return replace(self, sign=1)
        if isinstance(finest, MatrixOperator) and (sign := sign_of_diagonal(finest.matrix)):
            return replace(self, sign=sign)
        return "multigrid is not, because its matrix's diagonal is not positive: try AMG(matrix) with a definite one"

    def _with_rounding(self) -> Preconditioner:
        return replace(self, may_round=True)


def _own_copy(matrix: object) -> RawMatrix:
    name = "AMG's matrix"
    return replace(raw_matrix(checked_matrix(matrix, name), name), blocksize=raw_matrix(matrix, name).blocksize)


def _checked_coordinates(coordinates: object, options: Options) -> Vector:
    points = checked_array(coordinates, "coordinates")
    if len(points.shape) != 2 or points.shape[1] not in (2, 3) or points.dtype.kind == "c":
        raise ValueError(
            f"coordinates must be real, with shape (nodes, 2) or (nodes, 3), not {points.dtype} {points.shape}"
        )
    if options.modes is not None:
        raise ValueError("coordinates stand for the near_nullspace: give only one of the two")
    if options.blocksize not in (1, points.shape[1]):
        raise ValueError(f"blocksize is {options.blocksize}, but coordinates has {points.shape[1]} for each node")
    return points.copy() if isinstance(points, np.ndarray) else points
