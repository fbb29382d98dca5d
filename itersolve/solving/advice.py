"""The warning for a failed solve: what happened, the residual reached, and what has not been tried yet."""

import sys
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from itersolve.errors import ConvergenceWarning
from itersolve.methods import GMRES
from itersolve.methods.method import Method
from itersolve.result import BatchResult, Result, Status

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
_NO_GAIN = "x is still the starting guess, because no restart found a smaller residual, which can take longer"
_GREW = "The residual has grown from {first:.2e}. CG's can rise for a while; if it goes on, the method does not suit A"
_ROUNDED = (
    "x is returned in {returned}, because JAX holds no double precision by default, and that has about 7 digits: "
    'call jax.config.update("jax_enable_x64", True) before you make the arrays, or loosen rtol.'
)
_LONG_RESTART = 100


class Tried(NamedTuple):
    """What a failed solve did, so that none of it is advised again."""

    methods: list[Method]
    is_automatic: bool
    preconditioner: str | None
    has_nullspace: bool
    lacks_symmetry: bool  # which the last method needs
    dtype: np.dtype[Any]
    returned: np.dtype[Any]  # of x


def warn_of_failure(result: Result, first_residual: float, tolerance: float, tried: Tried) -> None:
    cause = _CAUSES[result.status]
    if result.status is Status.MAX_ITERATIONS and result.iterations and result.residual >= first_residual:
        cause = _GREW if result.residual > first_residual else _NO_GAIN
    text = (
        f"{result.method} ended with {result.status.name} after {result.iterations:,} iterations: the residual is "
        f"{result.residual:.2e} and the tolerance {tolerance:.2e}. "
    )
    _warn(text + _explanation(result.status, cause.format(dtype=tried.returned, first=first_residual), tried))


def warn_of_failures(result: BatchResult, tried: Tried) -> None:
    """`tried` is about the first failure."""
    first = int(np.argmin(result.converged))
    status = result.status[first]
    text = (
        f"{np.count_nonzero(~result.converged):,} of {len(result.converged):,} systems did not converge. The first, "
        f"number {first}, ended with {status.name} at a residual of {result.residual[first]:.2e}. "
    )
    _warn(text + _explanation(status, _CAUSES[status].format(dtype=tried.returned), tried))


def _explanation(status: Status, cause: str, tried: Tried) -> str:
    if tried.lacks_symmetry and status is not Status.NON_FINITE:
        remedy = "leave out hermitian=True" if tried.is_automatic else 'try method="auto" or method="gmres"'
        return f"A is not Hermitian, and {tried.methods[-1]._name} needs it to be: {remedy}."
    remedies = "; ".join(_remedies(status, tried))
    sentences = [f"{cause}.", *([f"{remedies[0].upper()}{remedies[1:]}."] if remedies else [])]
    if tried.returned != tried.dtype:
        sentences.insert(1, _ROUNDED.format(returned=tried.returned))
    elif np.finfo(tried.dtype).bits == 32 and status in (Status.STAGNATED, Status.MAX_ITERATIONS):
        sentences.append("Single precision holds about 7 digits, so even the rounded solution can miss: try double.")
    return " ".join(sentences)


def _remedies(status: Status, tried: Tried) -> Iterator[str]:
    names, last = {method._name for method in tried.methods}, tried.methods[-1]
    if status is Status.NON_FINITE:
        yield "check b and x0 for them, and scale A if its entries are extreme"
        return
    if status is Status.MAX_ITERATIONS:
        yield "raise maxiter, or go on with x0=result.x"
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
    if status in (Status.MAX_ITERATIONS, Status.STAGNATED):
        if tried.preconditioner != "amg":
            yield 'precondition, as with M="amg"'
        if isinstance(last, GMRES):
            longer = max(_LONG_RESTART, 2 * last.restart)
            yield f"GMRES forgets its progress at each restart, so try a longer one: method=GMRES(restart={longer})"
        elif not tried.is_automatic:
            yield 'try method="auto"'
    elif "gmres" not in names:
        yield 'try method="gmres"'
    if last._name in ("gmres", "bicgstab") and tried.preconditioner == "jacobi":
        yield "scaling by the diagonal does harm where that is nearly zero, so try M=None"
    if status is not Status.MAX_ITERATIONS and not tried.has_nullspace:
        yield "if A is singular, give its nullspace"


def _warn(text: str) -> None:
    warnings.warn(text, ConvergenceWarning, stacklevel=_callers_level())


def _callers_level() -> int:
    """The stack level, from our caller, of the first frame outside the library."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "itersolve":
        level, frame = level + 1, frame.f_back
    return level
