"""Algebraic multigrid. PyAMG builds the hierarchy, on the host."""

from __future__ import annotations

import inspect
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from itersolve.compiler.bindings import Untraced
from itersolve.compiler.primitives import Value
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.preconditioners.multigrid import LARGEST_DIRECT, Level, v_cycle
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.sparse.importing import checked_matrix
from itersolve.sparse.inputs import checked_columns
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.structure import check_structure
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import DType

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COARSEST_ROWS = 500  # below this a level costs its kernels' latency, and one dense product is cheaper than four
_OWN_PARTS = ("presmoother", "postsmoother", "coarse_solver")


class _Transfer(NamedTuple):
    """SciPy's matrices for one step down the hierarchy."""

    P: csr_array
    R: csr_array
    coarse: csr_array


@dataclass(eq=False)
class _Hierarchy(SetUpPreconditioner):
    cycle: SetUpPreconditioner
    transfers: Untraced[list[_Transfer]]
    description: Untraced[str] = ""

    def __matmul__(self, vector: Value) -> Value:
        return self.cycle @ vector


class AMG(Preconditioner):
    """One V-cycle of smoothed aggregation, with polynomial smoothing and a pseudo-inverse on the coarsest level.

    Args:
        matrix: Builds the hierarchy from this in place of `A`.
        near_nullspace: Vectors that the matrix nearly annihilates, such as rigid-body modes. By default, constants.
        blocksize: The unknowns at each node, which must be numbered together.
        pyamg_options: For `pyamg.smoothed_aggregation_solver`, such as `strength` or `max_coarse`.
    """

    def __init__(
        self, matrix: object = None, *, near_nullspace: object = None, blocksize: int = 1, **pyamg_options: Any
    ):
        self._matrix = None if matrix is None else checked_matrix(matrix, "AMG's matrix")
        self._modes = None if near_nullspace is None else checked_columns(near_nullspace, "near_nullspace", None)
        self._blocksize, self._options = check_integer("blocksize", blocksize, 1), pyamg_options
        self._given_levels: list[_Transfer] | None = None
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
        amg._given_levels = _copy_levels(ml)
        return amg

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        if self._matrix is None:
            A.entries("multigrid", "pass M=AMG(matrix) with a matrix that is close to it")
        finest = A if self._matrix is None else self._own_operator(A)
        assert isinstance(finest, MatrixOperator)
        return _hierarchy(
            finest, self._coarsen(finest, dtype) if self._given_levels is None else self._given_levels, dtype
        )

    def _refreshed(self, old: SetUpPreconditioner, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        """Keeps the transfer operators, and recomputes the rest."""
        from scipy.sparse import csr_array

        if self._matrix is not None:  # it does not depend on A
            return old
        assert isinstance(old, _Hierarchy) and isinstance(A, MatrixOperator)
        matrix, transfers = csr_array(A.matrix.on_host), []
        for P, R, _ in old.transfers:
            matrix = R @ (matrix @ P)
            matrix.sum_duplicates()
            transfers.append(_Transfer(P, R, matrix))
        return _hierarchy(A, transfers, dtype)

    def _own_operator(self, A: LinearOperator) -> MatrixOperator:
        assert self._matrix is not None
        return MatrixOperator(SparseMatrix.from_host(self._matrix, "AMG's matrix"), name="B", space=A.space)

    def _dtypes(self) -> tuple[DType, ...]:
        """Its matrices are rounded to the precision of the solve, but complex ones make the solve complex."""
        given = [self._modes, self._matrix]
        return tuple(np.dtype(np.complex64) for data in given if data is not None and data.dtype.kind == "c")

    def _placed_beside(self, A: LinearOperator) -> Preconditioner:
        if self._matrix is not None and self._matrix.shape[0] != A.rows:
            raise ValueError(f"AMG's matrix has {self._matrix.shape[0]:,} rows, but A has {A.rows:,}")
        if self._modes is not None and len(self._modes) != A.rows:
            raise ValueError(
                f"the vectors of near_nullspace have {len(self._modes):,} entries, but A has {A.rows:,} rows"
            )
        if A.rows % self._blocksize:
            raise ValueError(f"blocksize {self._blocksize} does not divide the {A.rows:,} rows of A")
        return self

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        own = None if self._matrix is None else self._own_operator(A)
        if own is not None and not own.hermitian:
            return "AMG's matrix is not Hermitian"
        for level in self._given_levels or []:
            if not _are_adjoint(level.P, level.R):
                return "the hierarchy's restriction is not the adjoint of its prolongation"
        if not (own or A).has_positive_diagonal:
            return (
                "multigrid is not, because its matrix's diagonal is not positive: try AMG(matrix) with a definite one"
            )
        return self

    def _coarsen(self, finest: MatrixOperator, dtype: DType) -> list[_Transfer]:
        import pyamg
        from scipy.sparse import csr_array

        modes = self._blocksize if self._modes is None else self._modes.shape[1]
        if finest.rows <= self._options.get("max_coarse", _COARSEST_ROWS):
            return []
        finest.inverse_diagonal(dtype, needed_by="multigrid")
        if (entries := finest.matrix.pattern.entries) >= 2**31:
            raise ValueError(f"PyAMG takes fewer than 2³¹ stored entries, and {finest.name} has {entries:,}")
        # PyAMG sorts and marks its input, so it gets a copy. It needs 32-bit indices.
        wide = np.result_type(finest.matrix.dtype, np.float64, *self._dtypes())
        A = csr_array(finest.matrix.on_host).astype(wide, copy=True)
        A.indices, A.indptr = A.indices.astype(np.intc), A.indptr.astype(np.intc)
        A.eliminate_zeros()
        defaults = {
            "B": None if self._modes is None else self._modes.astype(wide),
            "symmetry": "hermitian" if finest.hermitian else "nonsymmetric",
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
        return _copy_levels(ml)


def _hierarchy(A: MatrixOperator, transfers: list[_Transfer], dtype: DType) -> _Hierarchy:
    levels = []
    for P, R, coarse in transfers:
        levels.append(Level(A, P, R))
        A = MatrixOperator(SparseMatrix.from_host(coarse, "a level of multigrid"), A.hermitian and _are_adjoint(P, R))
    levels.append(Level(A))
    sizes = " → ".join(f"{level.A.rows:,}" for level in levels)
    return _Hierarchy(v_cycle(levels, dtype), transfers, f"levels of {sizes} rows")


def _are_adjoint(P: csr_array, R: csr_array) -> bool:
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


def _copy_levels(ml: Any) -> list[_Transfer]:
    """As far as they shrink: a matrix that will not coarsen ends the hierarchy."""
    from scipy.sparse import csr_array

    def copied(matrix: csr_array) -> csr_array:
        check_structure(matrix, "a matrix of the hierarchy")
        copy = csr_array(matrix.tocsr(copy=True))
        copy.sum_duplicates()
        copy.eliminate_zeros()
        return copy

    transfers = []
    for fine, coarse in zip(ml.levels, ml.levels[1:], strict=False):
        P, R, A = copied(fine.P), copied(fine.R), copied(coarse.A)
        if not (A.nnz and A.shape[0] < 0.9 * fine.A.shape[0] and np.isfinite(A.data).all()):
            break
        transfers.append(_Transfer(P, R, A))
    return transfers
