"""Which method and preconditioner a solve uses: the `method` and `M` keywords, checked and resolved."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from itersolve import methods
from itersolve.methods.method import Method
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.preconditioner import IDENTITY, Preconditioner, SetUpPreconditioner
from itersolve.result import Status
from itersolve.support.checks import check_name
from itersolve.support.dtypes import DType

METHODS: dict[str, Callable[[], Method]] = {
    "jacobi": methods.Jacobi,
    "gauss_seidel": methods.GaussSeidel,
    "sor": methods.SOR,
    "chebyshev": methods.Chebyshev,
    "cg": methods.CG,
    "pipelined_cg": methods.PipelinedCG,
    "minres": methods.MINRES,
    "bicgstab": methods.BiCGSTAB,
    "gmres": methods.GMRES,
    "fgmres": methods.FGMRES,
}
_RESTART_WITH_FACTORS = 20
_OVERSHOOT_WITH_FACTORS = 1e4  # one more step is cheap beside them, and brings x close to a direct solver's
_FAULTS = (Status.DIVERGED, Status.BREAKDOWN, Status.NON_FINITE)


@dataclass(frozen=True)
class Candidate:
    method: Method
    preconditioner: Preconditioner | None  # as the method applies it
    preconditioner_name: str | None  # as the caller knows it
    gives_way_after: tuple[Status, ...] = ()  # the next candidate goes on from there
    is_weighted: bool = False  # it runs in the loop that solves small rows as well as large ones
    overshoot: float = 0.0  # each cycle aims so many times below what is needed

    def can_use_that_of(self, other: "Candidate") -> bool:
        """Whether the preconditioner that was set up for another suits this one's method."""
        is_definite_enough = (
            other.method._needs_definite_preconditioner or not self.method._needs_definite_preconditioner
        )
        return other.preconditioner is not None and is_definite_enough

    def set_up(self, A: LinearOperator, dtype: DType, old: SetUpPreconditioner | None = None) -> SetUpPreconditioner:
        """With an old one, it only refreshes that."""
        if self.preconditioner is None:
            return IDENTITY
        return self.preconditioner._set_up(A, dtype) if old is None else self.preconditioner._refreshed(old, A, dtype)


def checked_method(method: object) -> Method | None:
    """None is the automatic choice."""
    if isinstance(method, Method):
        return method
    if isinstance(method, str) and method in ("lsqr", "lsmr"):
        raise ValueError(f"{method} is a method for least squares: use itersolve.lstsq(A, b, method={method!r})")
    name = check_name("method", method, ("auto", *METHODS))
    return None if name == "auto" else METHODS[name]()


def choose(A: LinearOperator, method: Method | None, M: Preconditioner | None) -> list[Candidate]:
    """What to try, in order."""
    if method is not None:
        return [_candidate(A, method, M)]
    if M is not None and M._is_nearly_exact:
        with_factors = _candidate(A, methods.FGMRES(_RESTART_WITH_FACTORS), M)
        return [replace(with_factors, is_weighted=True, overshoot=_OVERSHOOT_WITH_FACTORS)]
    if M is not None and M._varies:
        return [_candidate(A, methods.FGMRES(), M)]
    if not A.hermitian or (M is not None and (isinstance(M._as_definite(A), str) or M._proves_not_hermitian)):
        return _for_any_matrix(A, M)
    last_resort = _candidate(A, methods.GMRES(), M)
    # MINRES reports INDEFINITE only for its preconditioner.
    indefinite = [_candidate(A, methods.MINRES(), M, (Status.INDEFINITE,)), last_resort]
    if not A.has_positive_diagonal:
        return indefinite
    # On an indefinite matrix, CG may blow up before it meets a negative curvature.
    return [_candidate(A, methods.CG(), M, (Status.INDEFINITE, *_FAULTS)), *indefinite]


def weighted(candidates: list[Candidate], A: LinearOperator) -> list[Candidate]:
    """With no preconditioner to even out the rows, only a method that runs on the scaled matrix can solve them all."""
    evening = _for_any_matrix(A, None) if candidates[0].preconditioner is None else candidates
    return [replace(candidate, is_weighted=True) for candidate in evening]


def _for_any_matrix(A: LinearOperator, M: Preconditioner | None) -> list[Candidate]:
    return [_candidate(A, methods.BiCGSTAB(), M, (Status.STAGNATED, *_FAULTS)), _candidate(A, methods.GMRES(), M)]


def _candidate(
    A: LinearOperator, method: Method, M: Preconditioner | None, gives_way_after: tuple[Status, ...] = ()
) -> Candidate:
    used = method._own_preconditioner(M)
    if used is not None and method._needs_definite_preconditioner:
        definite = used._as_definite(A)
        if isinstance(definite, str):
            raise ValueError(
                f"{method._name} needs a Hermitian positive definite preconditioner, and {definite}. "
                'Use M="jacobi", or method="gmres", which takes any'
            )
        used = definite
    if used is not None and method._bears_rounding and method._without_options is not None:  # not a user's subclass
        used = used._with_rounding()
    return Candidate(method, used, None if M is None else M._name, gives_way_after)
