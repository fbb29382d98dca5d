"""Algebraic multigrid. PyAMG builds the hierarchy, on the host."""

from __future__ import annotations

import inspect
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.multigrid import LARGEST_DIRECT, Level, VCycle
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.sparse.inputs import checked_columns, checked_matrix
from itersolve.sparse.structure import check_structure
from itersolve.support.checks import check_integer

_COARSEST_ROWS = 500  # below this a level costs its kernels' latency, and one dense product is cheaper than four
_OWN_PARTS = ("presmoother", "postsmoother", "coarse_solver")


class AMG(Preconditioner):
    """One V-cycle of smoothed aggregation, with polynomial smoothing and a pseudo-inverse on the coarsest level.

    Args:
        matrix: Builds the hierarchy from this in place of `A`.
        near_nullspace: Vectors that the matrix nearly annihilates, such as rigid-body modes. By default, constants.
        blocksize: The unknowns at each node, which must be numbered together.
        pyamg_options: For `pyamg.smoothed_aggregation_solver`, such as `strength` or `max_coarse`.
    """

    def __init__(self, matrix: Any = None, *, near_nullspace: Any = None, blocksize: int = 1, **pyamg_options: Any):
        self._system = None if matrix is None else LinearOperator(checked_matrix(matrix, "AMG's matrix"), name="B")
        self._modes = None if near_nullspace is None else checked_columns(near_nullspace, "near_nullspace", None)
        self._blocksize, self._options = check_integer("blocksize", blocksize, 1), pyamg_options
        self._levels: list[Level] | None = None
        if self._modes is not None and self._modes.shape[1] == 0:
            raise ValueError("near_nullspace has no vectors: leave it out for constants")
        if pyamg_options:
            _check_options(pyamg_options)

    @classmethod
    def from_pyamg(cls, ml: Any) -> AMG:
        """Takes a copy of the matrices of any PyAMG hierarchy. The smoothers and the coarse solver are this class's."""
        if not getattr(ml, "levels", None) or not hasattr(ml.levels[0], "A"):
            raise TypeError(f"from_pyamg takes a PyAMG MultilevelSolver, not {type(ml).__name__}")
        amg = cls(ml.levels[0].A)
        assert amg._system is not None
        amg._levels = _copy_levels(ml, amg._system)
        return amg

    def _set_up(self, A: LinearOperator, dtype: np.dtype[Any]) -> SetUpPreconditioner:
        if self._system is not None:
            inverse = self._cycle(self._levels or self._coarsen(self._system, dtype), dtype)
            unchanged: SetUpPreconditioner = replace(inverse, refresh=lambda A: unchanged)  # it does not depend on A
            return unchanged
        A.check_has_entries("multigrid", "pass M=AMG(matrix) with a matrix that is close to it")
        return self._cycle(self._coarsen(A, dtype), dtype)

    def _cycle(self, levels: list[Level], dtype: np.dtype[Any]) -> SetUpPreconditioner:
        transfers = [(level.P, level.R) for level in levels[:-1]]

        def refresh(A: LinearOperator) -> SetUpPreconditioner:
            """Keeps the transfer operators, and recomputes the rest."""
            fresh = []
            for P, R in transfers:
                fresh.append(Level(A, P, R))
                coarse = R @ (A.sparse @ P)
                coarse.sum_duplicates()
                A = LinearOperator(coarse, hermitian=A.hermitian and _are_adjoint(P, R))
            return self._cycle([*fresh, Level(A)], dtype)

        sizes = " → ".join(f"{level.A.rows:,}" for level in levels)
        return SetUpPreconditioner(VCycle(levels, dtype), f"levels of {sizes} rows", refresh)

    def _dtypes(self) -> tuple[np.dtype[Any], ...]:
        """Its matrices are rounded to the precision of the solve, but complex ones make the solve complex."""
        given = [self._modes, None if self._system is None else self._system.matrix]
        return tuple(np.dtype(np.complex64) for data in given if data is not None and data.dtype.kind == "c")

    def _check(self, A: LinearOperator) -> None:
        if self._system is not None and self._system.rows != A.rows:
            raise ValueError(f"AMG's matrix has {self._system.rows:,} rows, but A has {A.rows:,}")
        if self._modes is not None and len(self._modes) != A.rows:
            raise ValueError(
                f"the vectors of near_nullspace have {len(self._modes):,} entries, but A has {A.rows:,} rows"
            )
        if A.rows % self._blocksize:
            raise ValueError(f"blocksize {self._blocksize} does not divide the {A.rows:,} rows of A")

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        if self._system is not None and not self._system.hermitian:
            return "AMG's matrix is not Hermitian"
        for level in (self._levels or [])[:-1]:
            if not _are_adjoint(level.P, level.R):
                return "the hierarchy's restriction is not the adjoint of its prolongation"
        if not (self._system or A).has_positive_diagonal:
            return (
                "multigrid is not, because its matrix's diagonal is not positive: try AMG(matrix) with a definite one"
            )
        return self

    def _coarsen(self, system: LinearOperator, dtype: np.dtype[Any]) -> list[Level]:
        import pyamg

        modes = self._blocksize if self._modes is None else self._modes.shape[1]
        if system.rows <= self._options.get("max_coarse", _COARSEST_ROWS):
            return [Level(system)]
        system.inverse_diagonal(dtype, needed_by="multigrid")
        if system.sparse.nnz >= 2**31:
            raise ValueError(f"PyAMG takes fewer than 2³¹ stored entries, and {system.name} has {system.sparse.nnz:,}")
        # PyAMG sorts and marks its input, so it gets a copy. It needs 32-bit indices.
        wide = np.result_type(system.matrix.dtype, np.float64, *self._dtypes())
        A = system.sparse.astype(wide, copy=True)
        A.indices, A.indptr = A.indices.astype(np.intc), A.indptr.astype(np.intc)
        A.eliminate_zeros()
        defaults = {
            "B": None if self._modes is None else self._modes.astype(wide),
            "symmetry": "hermitian" if system.hermitian else "nonsymmetric",
            "max_coarse": _COARSEST_ROWS // modes,
            "max_levels": 25,
            # Its default weighting draws on NumPy's global random numbers, and so would not repeat. Local weights
            # are smaller, which a larger omega makes up for.
            "smooth": ("jacobi", {"weighting": "local", "omega": 1.6}),
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            A = A if self._blocksize == 1 else A.tobsr((self._blocksize,) * 2)
            ml = pyamg.smoothed_aggregation_solver(A, presmoother=None, postsmoother=None, **defaults | self._options)
        return _copy_levels(ml, system)


def _are_adjoint(P: Any, R: Any) -> bool:
    return bool(abs(R - P.conj().T).max() <= 1e-6 * abs(P).max())


def _check_options(options: dict[str, Any]) -> None:
    import pyamg

    known = set(inspect.signature(pyamg.smoothed_aggregation_solver).parameters) - {"A", "B", "kwargs", *_OWN_PARTS}
    check_integer("max_coarse", options.get("max_coarse", 1), 1, LARGEST_DIRECT)
    for name in options:
        if name in _OWN_PARTS:
            raise ValueError(
                f"AMG takes no {name}: the cycle runs on the device, with its own smoother and coarse solver"
            )
        if name not in known:
            raise TypeError(f"AMG has no option {name!r}. Beside its own, it takes PyAMG's {', '.join(sorted(known))}")


def _copy_levels(ml: Any, finest: LinearOperator) -> list[Level]:
    """As far as they shrink: a matrix that will not coarsen ends the hierarchy."""
    from scipy.sparse import csr_array

    def copied(matrix: Any) -> Any:
        check_structure(matrix, "a matrix of the hierarchy")
        copy = csr_array(matrix.tocsr(copy=True))
        copy.sum_duplicates()
        copy.eliminate_zeros()
        return copy

    levels, A = [], finest
    for fine, coarse in zip(ml.levels, ml.levels[1:], strict=False):
        P, R, coarse_A = copied(fine.P), copied(fine.R), copied(coarse.A)
        if not (coarse_A.nnz and coarse_A.shape[0] < 0.9 * A.rows and np.isfinite(coarse_A.data).all()):
            break
        levels.append(Level(A, P, R))
        A = LinearOperator(coarse_A, hermitian=A.hermitian and _are_adjoint(P, R))
    return [*levels, Level(A)]
