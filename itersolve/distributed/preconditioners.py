"""The preconditioners that run across ranks, and the refusal of the others."""

from __future__ import annotations

from dataclasses import dataclass

from itersolve.compiler.constant import Constant
from itersolve.distributed.multigrid import DistributedAMG
from itersolve.distributed.operator import DistributedOperator
from itersolve.methods.method import Method
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.amg.preconditioner import AMG
from itersolve.preconditioners.block_jacobi import BlockJacobi
from itersolve.preconditioners.chebyshev import Chebyshev
from itersolve.preconditioners.given import GivenMatrix
from itersolve.preconditioners.jacobi import Jacobi, Scaling
from itersolve.preconditioners.names import checked_preconditioner
from itersolve.preconditioners.preconditioner import Preconditioner
from itersolve.preconditioners.spectrum import extreme_eigenvalues
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.spectral_radius import largest_row_sum
from itersolve.support.dtypes import DType

_THOSE_THAT_CAN = 'Use M="jacobi", "block_jacobi", "chebyshev" or "amg", with a Krylov method'


@dataclass(frozen=True)
class DistributedChebyshev(Chebyshev):
    _name = "chebyshev"

    def _spectral_radius(self, A: LinearOperator, scaling: Constant, dtype: DType) -> float:
        """Gershgorin's bound, or Lanczos's where that applies and is lower."""
        assert isinstance(A, DistributedOperator)
        whole = A.local.blocks
        bound = A.agreed(largest_row_sum(SparseMatrix(whole.pattern, whole.values), scaling.values), max) or 1.0
        if not (A.hermitian and A.has_positive_diagonal):
            return bound
        return min(bound, extreme_eigenvalues(A, Scaling(scaling), None, dtype, only_the_largest=True)[1])


def across_ranks(M: object, method: Method | None) -> object:
    """What a solver takes in place of the caller's `M`."""
    if method is not None and not isinstance(method._own_preconditioner(None), Jacobi | None):
        raise ValueError(
            f"{method._name} cannot run across ranks, since it sweeps the rows in order. {_THOSE_THAT_CAN}"
        )
    given: Preconditioner | None = checked_preconditioner(M, automatic=False)
    if given is None or type(given) in (Jacobi, BlockJacobi):
        return M
    if isinstance(given, Chebyshev):
        return DistributedChebyshev(given.degree, given.bounds)
    if isinstance(given, AMG):
        return DistributedAMG(given)
    what = "a matrix or an operator as M" if isinstance(given, GivenMatrix) else f"the preconditioner {given._name}"
    raise ValueError(f"{what} cannot run across ranks. {_THOSE_THAT_CAN}")
