"""The `LU` and `ILU` that users see."""

from __future__ import annotations

import math
from dataclasses import dataclass

from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.lu.application import AppliedFactors, applied
from itersolve.preconditioners.lu.factorisation import Factors, Limits, PricedOut, factorisations, refactored
from itersolve.preconditioners.lu.incomplete import incomplete_factors
from itersolve.preconditioners.lu.prices import entries_that_fit
from itersolve.preconditioners.preconditioner import IDENTITY, Preconditioner, SetUpPreconditioner
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.checks import check_real
from itersolve.support.dtypes import DType

_MOST_SECONDS = 3600


@dataclass(frozen=True)
class LU(Preconditioner):
    """A complete factorisation in double precision: SuperLU's, or LAPACK's for a dense matrix.

    The fill is predicted first, and a matrix whose factors would not fit in memory, or would take over an hour, is
    refused. A singular matrix gets the factors of a slightly damped least-squares problem.
    """

    _name = "lu"
    _is_nearly_exact = True

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        return self._refreshed(IDENTITY, A, dtype)

    def _refreshed(self, old: SetUpPreconditioner, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        if (matrix := _entries(A, "LU")) is None:
            return IDENTITY
        return applied(refactored(_recipe_of(old), matrix) or _first_factors(matrix, A.name), A)

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        return super()._as_definite(A) if A.hermitian else f"lu is not, because {A.name} is not Hermitian"


@dataclass(frozen=True)
class ILU(Preconditioner):
    """SuperLU's incomplete factorisation, as in `scipy.sparse.linalg.spilu`.

    Rows are first scaled, matched and ordered as for `LU`. If the factors are unstable, it tries a hundredth of
    `drop_tol`, and then a strengthened diagonal.

    Args:
        drop_tol: Entries of the factors are dropped below this size, relative to their row. From 0 up to 1.
        fill_factor: The factors have at most about this many times the entries of `A`. At least 1.
    """

    drop_tol: float = 1e-4
    fill_factor: float = 10

    _name = "ilu"

    def __post_init__(self) -> None:
        check_real("drop_tol", self.drop_tol, below=1)
        if check_real("fill_factor", self.fill_factor, above=0) < 1:
            raise ValueError(f"fill_factor must be at least 1, not {self.fill_factor}")

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        return self._refreshed(IDENTITY, A, dtype)

    def _refreshed(self, old: SetUpPreconditioner, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        if (matrix := _entries(A, "ILU")) is None:
            return IDENTITY
        return applied(incomplete_factors(matrix, float(self.drop_tol), float(self.fill_factor), _recipe_of(old)), A)

    def _as_definite(self, A: LinearOperator) -> Preconditioner | str:
        return 'ilu is not, because it drops different entries from L and from U: use method="gmres", or M="lu"'


def _entries(A: LinearOperator, needed_by: str) -> HostMatrix | None:
    """None if there is nothing to factor. The solve itself reports entries that are not finite."""
    matrix = A.entries(needed_by, 'pass a matrix, or use M="jacobi" or a preconditioner of your own')
    return matrix.on_host if A.rows and A.is_finite else None


def _recipe_of(old: SetUpPreconditioner) -> object:
    return old.recipe if isinstance(old, AppliedFactors) else None


def _first_factors(matrix: HostMatrix, name: str) -> Factors:
    refusals = []
    for offer in factorisations(matrix, Limits(math.inf, _MOST_SECONDS)):
        if isinstance(offer, Factors):
            return offer
        if isinstance(offer, PricedOut):
            refusals.append(offer)
    advice = 'Use M="amg" or M="ilu", or leave M out'
    if not refusals:
        raise ValueError(f"every LU factorisation of {name} was unstable. {advice}")
    entries, seconds = min(refusals)
    predicted = f"the LU factors of {name} would have about {entries:.2g} entries or more"
    room = entries_that_fit(matrix.dtype.kind == "c")
    if entries <= room and seconds > _MOST_SECONDS:
        raise ValueError(f"{predicted}, and take over {seconds / 3600:.1f} hours. {advice}")
    reason = f"memory has room for {room:.2g}" if entries > room else "SuperLU cannot allocate or index that much"
    raise MemoryError(f"{predicted}, and {reason}. {advice}")
