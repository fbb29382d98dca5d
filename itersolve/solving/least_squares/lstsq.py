"""lstsq(): checks its keywords, and tries the choices of scaling in turn."""

import math
import time
from contextlib import closing
from typing import Any

from itersolve.methods.lsmr import LSMR
from itersolve.methods.lsqr import LSQR
from itersolve.operators.given import Given, as_given_operator, linear_operator
from itersolve.preconditioners.preconditioner import IDENTITY, Preconditioner, Product
from itersolve.result import Attempt, Result, Status
from itersolve.solving.least_squares.advice import warn_of_failure
from itersolve.solving.least_squares.problem import Arguments, Problem, set_up
from itersolve.solving.least_squares.run import CompiledLeastSquares, Outcome, most_mismatch
from itersolve.solving.least_squares.scaling import Choice, automatic_choices, forced_choice, passes_trial
from itersolve.solving.progress import with_progress_bar
from itersolve.solving.request import checked_limits, default_limits
from itersolve.solving.set_up_clock import SetUpClock
from itersolve.solving.vectors import as_given
from itersolve.support.checks import check_flag, check_name, check_real

METHODS = {"lsmr": LSMR, "lsqr": LSQR}
_NOT_FOR_LSTSQ = {
    "hermitian": "it treats every matrix alike. An Operator with hermitian=True is its own adjoint",
    "nullspace": "from x0 = 0 it finds the solution that has no part in the null space",
}


def lstsq(
    A: Any,
    b: Any,
    *,
    damp: float = 0.0,
    method: str = "auto",
    M: Any = "auto",
    x0: Any = None,
    rtol: float | None = None,
    atol: float = 0.0,
    maxiter: int | None = None,
    device: str = "auto",
    mode: str = "auto",
    unroll: int | str = "auto",
    history: bool = False,
    progress: bool = False,
    warn: bool = True,
    stream: Any = None,
    **refused: object,
) -> Result:
    """Minimises `‖b − A x‖₂² + damp² ‖x‖₂²`. Of several solutions it finds the nearest to `x0`, or the shortest.

    Converged means `‖b − A x‖₂ ≤ max(rtol ‖b‖₂, atol)` or `‖Aᴴ(b − A x) − damp² x‖₂ ≤ rtol ‖Aᴴ b‖₂`, recomputed from
    the `x` returned. The keywords that are not listed are those of `solve`.

    Args:
        A: A matrix of any shape, an `Operator` with an `adjoint`, or a `LinearOperator` with an `rmatvec`.
        b: A vector on the host or on a GPU. `result.x` comes back in the same library and device.
        damp: Pulls `x` towards zero, whatever `x0` is.
        method: "lsmr", which "auto" takes, or "lsqr".
        M: "auto" scales the columns if that helps and leaves the answer unchanged, "jacobi" always does, and None
            never. Or a Hermitian positive definite matrix or operator, close to the inverse of `Aᴴ A + damp² I`.
        maxiter: The most iterations; `max(1000, 10 m, 10 n)` by default.
    """
    started, clock = time.perf_counter(), SetUpClock()
    with clock.running():
        for name in refused:
            reason = f": {_NOT_FOR_LSTSQ[name]}" if name in _NOT_FOR_LSTSQ else ""
            raise TypeError(f"lstsq takes no keyword {name!r}{reason}")
        damp, limits = check_real("damp", damp), checked_limits(rtol, atol, maxiter)
        iteration = METHODS.get(check_name("method", method, ("auto", *METHODS)), LSMR)()
        progress, warn = check_flag("progress", progress), check_flag("warn", warn)
        given = Arguments(A, b, x0, _checked_matrix(M))
        limits = default_limits(given.precision, max(given.rows, given.columns)) | limits
        limits["most_mismatch"] = most_mismatch(limits["rtol"], given.precision.working)
        target, x = given.target(device, mode, unroll, check_flag("history", history)), given.new_x()
    with set_up(given, target, stream, clock) as problem:
        with clock.running():
            choices = _choices(problem, M, damp, limits["rtol"])
        for choice in choices:
            with clock.running():
                compiled = CompiledLeastSquares(problem, iteration, choice.M, damp)
            with closing(compiled):
                outcome, seconds = _timed_solve(compiled, limits, x, progress)
                with clock.running():
                    if not (choice.needs_trial and _may_have_strayed(compiled, outcome)):
                        break
    compiling = clock.take()["compile"]
    timings = {"setup": time.perf_counter() - started - compiling - seconds, "compile": compiling, "solve": seconds}
    result = _result(compiled, choice, outcome, as_given(x, b), timings)
    if warn and not result.converged:
        warn_of_failure(result, given, limits["rtol"], scaling_was_refused=choice is not choices[0])
    return result


def _checked_matrix(M: object) -> Given | None:
    if isinstance(M, Preconditioner):
        raise TypeError(
            f'M is {type(M).__name__}, which is for a square system. lstsq takes "auto", "jacobi", None, or a matrix '
            "or an operator that approximates the inverse of Aᴴ A + damp² I"
        )
    if isinstance(M, str | type):
        check_name("M", M, ("auto", "jacobi"))
    return None if M is None or isinstance(M, str) else as_given_operator(M, "M")


def _choices(problem: Problem, M: object, damp: float, rtol: float) -> list[Choice]:
    if (given := problem.given.M) is not None:
        operator = linear_operator(given, "M", problem.A.columns, problem.queue)
        name = "matrix" if operator.has_entries else "operator"
        return [Choice(Product(operator.stored(problem.given.precision.working)), name)]
    if M is None:
        return [Choice(IDENTITY, None)]
    return [forced_choice(problem, damp)] if M == "jacobi" else automatic_choices(problem, damp, rtol)


def _timed_solve(
    compiled: CompiledLeastSquares, limits: dict[str, float], x: Any, progress: bool
) -> tuple[Outcome, float]:
    def solve() -> Outcome:
        return compiled.solve(limits, x)

    started = time.perf_counter()
    outcome = with_progress_bar(solve, lambda: compiled) if progress else solve()
    return outcome, time.perf_counter() - started


def _may_have_strayed(compiled: CompiledLeastSquares, outcome: Outcome) -> bool:
    """Into the null space, which it has not if it has taken no step."""
    steps = outcome.scalars["iterations"]
    return steps > 0 and not passes_trial(compiled, steps)


def _result(
    compiled: CompiledLeastSquares, choice: Choice, outcome: Outcome, x: object, timings: dict[str, float]
) -> Result:
    found, status = outcome.scalars, outcome.status
    normal, normal_b = found["normal_residual"], found["normal_b"]
    return Result(
        x=x,
        converged=status is Status.CONVERGED,
        status=status,
        iterations=found["iterations"],
        residual=found["residual"],
        history=outcome.history,
        inconsistency=0.0,
        method=compiled.method._name,
        preconditioner=choice.name,
        mode=compiled.engine.mode,
        device=compiled.engine.device,
        launches=outcome.launches,
        timings=timings,
        attempts=(Attempt(compiled.method._name, choice.name, found["iterations"], status),),
        _way=(found["first_objective"], found["tolerance"]),
        _normal_residual=normal / normal_b if normal_b else 0.0 if normal == 0 else math.nan,
    )
