"""Hierarchies that PyAMG builds on the host: for its options, and for `AMG.from_pyamg`."""

from __future__ import annotations

import inspect
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from itersolve.compiler.bindings import Untraced
from itersolve.compiler.primitives import Value
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.amg.host_cycle import LARGEST_DIRECT, Level, v_cycle
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.structure import check_structure
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import DType, HostArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COARSEST_ROWS = 500  # below this a level costs its kernels' latency, and one dense product is cheaper than four
_OWN_PARTS = ("presmoother", "postsmoother", "coarse_solver")


class HostTransfer(NamedTuple):
    """SciPy's matrices for one step down the hierarchy."""

    P: csr_array
    R: csr_array
    coarse: csr_array


@dataclass(eq=False)
class PyamgCycle(SetUpPreconditioner):
    cycle: SetUpPreconditioner
    transfers: Untraced[list[HostTransfer]]
    description: Untraced[str] = ""
    is_negated: bool = False

    def __matmul__(self, vector: Value) -> Value:
        return -(self.cycle @ vector) if self.is_negated else self.cycle @ vector

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        return replace(self, cycle=self.cycle.adjoint(adjoints))

    def refreshed(self, A: MatrixOperator, dtype: DType) -> PyamgCycle:
        """Keeps the transfer operators, and recomputes the rest."""
        from scipy.sparse import csr_array

        matrix, transfers = csr_array(A.matrix.on_host) if self.transfers else None, []
        for P, R, _ in self.transfers:
            matrix = R @ (matrix @ P)
            matrix.sum_duplicates()
            transfers.append(HostTransfer(P, R, matrix))
        return replace(cycle_on(A, transfers, dtype), is_negated=self.is_negated)


def coarsen(
    finest: MatrixOperator, modes: HostArray | None, blocksize: int, options: dict[str, Any], dtype: DType
) -> list[HostTransfer]:
    import pyamg
    from scipy.sparse import csr_array

    if finest.rows <= options.get("max_coarse", _COARSEST_ROWS):
        return []
    finest.inverse_diagonal(dtype, needed_by="multigrid")
    if (entries := finest.matrix.pattern.entries) >= 2**31:
        raise ValueError(f"PyAMG takes fewer than 2³¹ stored entries, and {finest.name} has {entries:,}")
    # PyAMG sorts and marks its input, so it gets a copy. It needs 32-bit indices.
    wide = np.result_type(finest.dtype, np.float64, finest.dtype if modes is None else modes.dtype)
    A = csr_array(finest.matrix.on_host).astype(wide, copy=True)
    A.indices, A.indptr = A.indices.astype(np.intc), A.indptr.astype(np.intc)
    A.eliminate_zeros()
    defaults = {
        "B": None if modes is None else modes.astype(wide),
        "symmetry": "hermitian" if finest.hermitian else "nonsymmetric",
        "max_coarse": _COARSEST_ROWS // (blocksize if modes is None else modes.shape[1]),
        "max_levels": 25,
        # Its default weighting draws on NumPy's global random numbers, and so would not repeat. Local weights are
        # smaller, which a larger omega makes up for.
        "smooth": ("jacobi", {"weighting": "local", "omega": 1.6}),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        A = A if blocksize == 1 else A.tobsr((blocksize,) * 2)
        ml = pyamg.smoothed_aggregation_solver(A, presmoother=None, postsmoother=None, **defaults | options)
    return copy_levels(ml)


def cycle_on(A: MatrixOperator, transfers: list[HostTransfer], dtype: DType) -> PyamgCycle:
    levels = []
    for P, R, coarse in transfers:
        levels.append(Level(A, P, R))
        A = MatrixOperator(SparseMatrix.from_host(coarse, "a level of multigrid"), A.hermitian and are_adjoint(P, R))
    levels.append(Level(A))
    sizes = " → ".join(f"{level.A.rows:,}" for level in levels)
    return PyamgCycle(v_cycle(levels, dtype), transfers, f"levels of {sizes} rows")


def are_adjoint(P: csr_array, R: csr_array) -> bool:
    return bool(abs(R - P.conj().T).max() <= 1e-6 * abs(P).max())


def check_options(options: dict[str, Any]) -> None:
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


def copy_levels(ml: Any) -> list[HostTransfer]:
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
        transfers.append(HostTransfer(P, R, A))
    return transfers
