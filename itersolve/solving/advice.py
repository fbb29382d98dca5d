"""The warnings for a failed or a doubtful solve: what happened, and what has not been tried yet."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from itersolve.errors import AccuracyWarning, ConvergenceWarning
from itersolve.gpu.libraries import dtype_held
from itersolve.methods import FGMRES, GMRES
from itersolve.methods.method import Method
from itersolve.methods.restart_loop import Accuracy
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.preconditioners.names import checked_preconditioner
from itersolve.result import BatchResult, Result, Status
from itersolve.solving.accuracy import is_doubtful, why_doubtful
from itersolve.solving.candidates import Candidate, choose
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.request import Precision
from itersolve.support.dtypes import REAL, DType, HostArray
from itersolve.support.terminal import is_silent

_CAUSES = {
    Status.MAX_ITERATIONS: "The iterations ran out",
    Status.STAGNATED: (
        "Restarting no longer lowers the true residual: the tolerance may be beyond what {dtype} can reach for this "
        "matrix, or the system may have no solution"
    ),
    Status.DIVERGED: "The residual grew without bound",
    Status.BREAKDOWN: "The method would have divided by zero, and restarting did not help",
    Status.INDEFINITE: "The matrix or the preconditioner is not positive definite",
    Status.NON_FINITE: "A NaN or an infinity appeared",
}
_NO_STEP = "x is still the starting guess, because no iteration was allowed"
_NO_GAIN = "x is still the starting guess, because no restart found a smaller residual, which can take longer"
_GREW = "The residual has grown from {first:.2e}. CG's can rise for a while; if it goes on, the method does not suit A"
ROUNDED_BY_JAX = (
    "x is returned in {returned}, which has about 7 digits, because JAX holds no double precision by default: "
    'call jax.config.update("jax_enable_x64", True) before you make the arrays.'
)
_LONG_RESTART = 100
_STALLS = (Status.STAGNATED, Status.MAX_ITERATIONS)


class Tried(NamedTuple):
    """What a failed solve did, so that none of it is advised again."""

    methods: list[Method]
    preconditioners: list[str | None]
    left_out: dict[str, str]  # those that were too dear, and why
    precision: Precision
    method_was_named: bool
    auto_differs: bool  # in its method, from what ran
    has_entries: bool
    can_factor: bool
    has_nullspace: bool
    is_declared_hermitian: bool
    is_hermitian: bool | None  # if the last method needs that, and it can be tested


def what_was_tried(
    chain: FallbackChain,
    candidates: list[Candidate],
    precision: Precision,
    left_out: dict[str, str],
    looks_at_entries: bool = True,
) -> Tried:
    A = chain.A
    is_hermitian = None
    if looks_at_entries and candidates[-1].method._needs_hermitian_matrix and isinstance(A, MatrixOperator):
        is_hermitian = bool(A.classified(tests_symmetry=True)[0].all())
    auto_differs = False
    if chain.method is not None:
        automatic = choose(A, None, chain.M or checked_preconditioner("auto", automatic=A.has_diagonal))[0]
        auto_differs = automatic.method._name != chain.method._name
    return Tried(
        methods=[candidate.method for candidate in candidates],
        preconditioners=[candidate.preconditioner_name for candidate in candidates],
        left_out=left_out,
        precision=precision,
        method_was_named=chain.method is not None,
        auto_differs=auto_differs,
        has_entries=A.has_entries,
        can_factor=_can_factor(chain),
        has_nullspace=chain.nullspace is not None,
        is_declared_hermitian=bool(A.told_hermitian) or (not A.has_entries and A.hermitian),
        is_hermitian=is_hermitian,
    )


def _can_factor(chain: FallbackChain) -> bool:
    return chain.A.has_entries and not chain.A.space.is_distributed


def warn_of_failure(result: Result, first_residual: float, tolerance: float, tried: Tried, context: str = "") -> None:
    cause = _cause(result.status, result.iterations, result.residual, first_residual)
    text = (
        f"{context}{result.method} ended with {result.status.name} after {result.iterations:,} iterations: the "
        f"residual is {result.residual:.2e} and the tolerance {tolerance:.2e}. "
    )
    text += f"It tried {result._course}. " if result._course else ""
    is_near_the_end = result.status is Status.STAGNATED or result.residual < 1e-3 * first_residual
    warn_caller(text + _explanation(result.status, cause, tried, result.x, first_residual, is_near_the_end))


def warn_of_failures(
    result: BatchResult, first_residuals: HostArray, tried_on: Callable[[int], Tried | ValueError], context: str = ""
) -> None:
    first = int(np.argmin(result.converged))
    status, tried = result.status[first], tried_on(first)
    text = (
        f"{context}{np.count_nonzero(~result.converged):,} of {len(result.converged):,} systems did not converge. The "
        f"first, number {first}, ended with {status.name} at a residual of {result.residual[first]:.2e}. "
    )
    if isinstance(tried, ValueError):
        warn_caller(f"{text}Its matrix was refused: {tried}.")
    else:
        cause = _cause(status, result.iterations[first], result.residual[first], first_residuals[first])
        warn_caller(
            text + _explanation(status, cause, tried, result.x, first_residuals[first], status is Status.STAGNATED)
        )


def warn_of_doubt(accuracy: Accuracy, chain: FallbackChain, context: str = "") -> None:
    """For a solve that has converged."""
    if is_doubtful(accuracy):
        reason = why_doubtful(accuracy, chain.method is not None, _can_factor(chain))
        warn_caller(
            f"{context}The residual meets the tolerance, but x is probably inaccurate: {reason}", AccuracyWarning
        )


def warn_of_doubts(result: BatchResult, accuracies: HostArray, chain: FallbackChain, context: str = "") -> None:
    """`accuracies` has a column for each system."""
    with np.errstate(all="ignore"):
        doubtful = np.flatnonzero(result.converged & is_doubtful(Accuracy(*accuracies)))
    if doubtful.size:
        reason = why_doubtful(Accuracy(*accuracies[:, doubtful[0]]), chain.method is not None, _can_factor(chain))
        count = f"{context}{doubtful.size:,} of {len(result.converged):,} systems meet the tolerance"
        warn_caller(
            f"{count} with an x that is probably inaccurate. In number {doubtful[0]}, {reason}", AccuracyWarning
        )


def warn_for_spsolve(statuses: Iterable[Status], residuals: ArrayLike, norms_of_b: ArrayLike, returned: DType) -> None:
    """Its tolerance is near rounding. A direct solver would say nothing where only that is left, so neither does it."""
    with np.errstate(all="ignore"):
        shares = np.atleast_1d(np.divide(residuals, norms_of_b))
    for column, (status, share) in enumerate(zip(statuses, shares, strict=True)):
        if status is Status.CONVERGED or (status is Status.STAGNATED and share**2 <= np.finfo(returned).eps):
            continue
        which = f"column {column} of b" if len(shares) > 1 else "the system"
        cause = "A or b has a NaN or an infinity" if status is Status.NON_FINITE else "A may be singular"
        return warn_caller(
            f"spsolve did not solve {which}: it ended with {status.name}, at a residual of {share:.1e} of b. {cause}. "
            "itersolve.solve(A, b) says what was tried, and takes options."
        )


def _cause(status: Status, iterations: int, residual: float, first_residual: float) -> str:
    if status is Status.MAX_ITERATIONS and residual >= first_residual:
        return _GREW if residual > first_residual else _NO_GAIN if iterations else _NO_STEP
    return _CAUSES[status]


def _explanation(status: Status, cause: str, tried: Tried, x: object, first: float, rounding_may_matter: bool) -> str:
    last, returned = tried.methods[-1], tried.precision.returned
    remedies = "; ".join(_remedies(status, tried, gained=cause not in (_NO_GAIN, _NO_STEP)))
    sentences = [
        f"{cause.format(dtype=returned, first=first)}.",
        *(f'M="{name}" was priced out, because {reason}.' for name, reason in tried.left_out.items()),
        *[f"{remedies[:1].upper()}{remedies[1:]}."] * bool(remedies),
    ]
    if status is Status.NON_FINITE:
        return " ".join(sentences)
    if tried.is_hermitian is False:
        remedy = _remedy_for_asymmetry(tried, 'try method="auto"')
        asymmetry = f"A is not Hermitian, and {last._name} needs it to be: {remedy}."
        # Slight asymmetry does no harm, so it need not be why the iterations ran out.
        return " ".join([*sentences, asymmetry]) if status is Status.MAX_ITERATIONS else asymmetry
    if last._needs_hermitian_matrix and tried.is_hermitian is None and status is not Status.MAX_ITERATIONS:
        remedy = _remedy_for_asymmetry(tried, "use another method")
        sentences.append(f"{last._name} needs a Hermitian operator: if this one is not, {remedy}.")
    if np.finfo(returned).bits == 32 and status in _STALLS and rounding_may_matter:
        if dtype_held(x, REAL) != REAL:
            sentences.append(ROUNDED_BY_JAX.format(returned=returned))
        else:
            sentences.append(
                "Single precision holds about 7 digits, so even the rounded solution can miss: try double."
            )
    return " ".join(sentences)


def _remedy_for_asymmetry(tried: Tried, change_of_method: str) -> str:
    if not tried.is_declared_hermitian:
        return change_of_method
    return "leave out hermitian=True" + f" and {change_of_method}" * tried.method_was_named


def _remedies(status: Status, tried: Tried, gained: bool) -> Iterator[str]:
    names, last = {method._name for method in tried.methods}, tried.methods[-1]
    if status is Status.NON_FINITE:
        yield "check b, x0 and any values from the device for them, and scale A if its entries are extreme"
        return
    if status is Status.MAX_ITERATIONS:
        yield "raise maxiter" + ", or go on with x0=result.x" * gained
    elif status is Status.STAGNATED:
        yield "loosen rtol"
    elif status is Status.DIVERGED and names & {"jacobi", "sor", "gauss_seidel"}:
        yield "this method needs a diagonally dominant or definite matrix, and perhaps a smaller omega"
    elif status is Status.DIVERGED and "chebyshev" in names:
        yield "give bounds that hold every eigenvalue"
    elif status is Status.INDEFINITE:
        yield "negate a negative definite system"
        if "minres" not in names:
            yield 'for a Hermitian matrix, try method="minres"'
    if status in _STALLS:
        if not {"amg", "lu", "fieldsplit"} & {*tried.preconditioners} and not tried.left_out:
            yield 'precondition, as with M="amg"' if tried.has_entries else "precondition, as with M=AMG(matrix)"
        if isinstance(last, GMRES) and "lu" not in tried.preconditioners:
            longer = max(_LONG_RESTART, 2 * last.restart)
            name = "FGMRES" if isinstance(last, FGMRES) else "GMRES"
            yield f"{name} forgets its progress at each restart, so try a longer one: method={name}(restart={longer})"
        elif tried.auto_differs and tried.is_hermitian is not False:
            yield 'try method="auto"'
    elif not names & {"gmres", "fgmres"}:
        yield 'try method="gmres"'
    if "lu" in tried.left_out:
        yield 'try M="ilu", or a preconditioner made for the problem, or M="lu" if you can wait'
    elif tried.can_factor and "lu" not in tried.preconditioners:
        yield 'if A is small or two-dimensional, try M="lu"'
    if last._name in ("gmres", "bicgstab") and set(tried.preconditioners) == {"jacobi"}:
        yield "scaling by the diagonal does harm where that is nearly zero, so try M=None"
    if status is not Status.MAX_ITERATIONS and not tried.has_nullspace:
        yield "if A is singular, give its nullspace"


def warn_caller(text: str, category: type[Warning] = ConvergenceWarning) -> None:
    if not is_silent():
        warnings.warn(text, category, stacklevel=_callers_level())


def _callers_level() -> int:
    """The stack level, from our caller, of the first frame outside the library."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "itersolve":
        level, frame = level + 1, frame.f_back
    return level
