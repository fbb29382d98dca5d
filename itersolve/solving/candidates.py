"""Which method and preconditioner a solve uses: the `method` and `M` keywords, checked and resolved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from itersolve import methods, preconditioners
from itersolve.methods.method import Method
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.given import GivenMatrix
from itersolve.preconditioners.preconditioner import Preconditioner
from itersolve.result import Status
from itersolve.support.checks import check_name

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
}
PRECONDITIONERS: dict[str, Callable[[], Preconditioner]] = {
    "jacobi": preconditioners.Jacobi,
    "block_jacobi": preconditioners.BlockJacobi,
    "ssor": preconditioners.SSOR,
    "chebyshev": preconditioners.Chebyshev,
    "amg": preconditioners.AMG,
}
_FAULTS = (Status.DIVERGED, Status.BREAKDOWN, Status.NON_FINITE)


@dataclass(frozen=True)
class Candidate:
    method: Method
    preconditioner: Preconditioner | None  # as the method applies it
    preconditioner_name: str | None  # as the caller knows it
    gives_way_after: tuple[Status, ...] = ()  # the next choice goes on from there


def checked_preconditioner(A: LinearOperator, method: Any, M: Any) -> Preconditioner | None:
    if not isinstance(method, Method):
        check_name("method", method, ("auto", *METHODS))
    if (preconditioner := _preconditioner(M, automatic=is_auto(method) and A.has_diagonal)) is not None:
        preconditioner._check(A)
    return preconditioner


def is_auto(method: Any) -> bool:
    return isinstance(method, str) and method == "auto"


def choose(A: LinearOperator, method: Any, M: Preconditioner | None) -> list[Candidate]:
    """What to try, in order."""
    if not is_auto(method):
        return [_candidate(A, method if isinstance(method, Method) else METHODS[method](), M)]
    last_resort = _candidate(A, methods.GMRES(), M)
    if not A.hermitian or (M is not None and isinstance(M._as_definite(A), str)):
        return [_candidate(A, methods.BiCGSTAB(), M, (Status.STAGNATED, *_FAULTS)), last_resort]
    # MINRES reports INDEFINITE only for its preconditioner.
    indefinite = [_candidate(A, methods.MINRES(), M, (Status.INDEFINITE,)), last_resort]
    if not A.has_positive_diagonal:
        return indefinite
    # On an indefinite matrix, CG may blow up before it meets a negative curvature.
    return [_candidate(A, methods.CG(), M, (Status.INDEFINITE, *_FAULTS)), *indefinite]


def _preconditioner(M: Any, automatic: bool) -> Preconditioner | None:
    if M is None or isinstance(M, Preconditioner):
        return M
    if isinstance(M, Method):
        raise TypeError(f"M is the method {type(M).__name__}: preconditioners are in itersolve.preconditioners")
    if not isinstance(M, str | type):
        return GivenMatrix(M)
    if (name := check_name("M", M, ("auto", *PRECONDITIONERS))) != "auto":
        return PRECONDITIONERS[name]()
    return preconditioners.Jacobi(_forgives_zeros=True) if automatic else None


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
    return Candidate(method, used, None if M is None else M._name, gives_way_after)
