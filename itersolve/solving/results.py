"""Adds up the outcomes of the methods that ran, to the `Result` that the caller gets."""

from itertools import groupby

import numpy as np

from itersolve.result import Attempt, Result, Status
from itersolve.solving.accuracy import error_estimate
from itersolve.solving.advice import warn_of_doubt, warn_of_failure, what_was_tried
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.ladder import Course
from itersolve.solving.request import Precision, SolveOutcome


def result_of(outcomes: list[SolveOutcome], x: object, device: str, mode: str, timings: dict[str, float]) -> Result:
    last, history = outcomes[-1], [part for outcome in outcomes for part in outcome.history]
    attempts = []
    for names, group in groupby(outcomes, _names):  # a restart with the same names is still the same attempt
        runs = list(group)
        attempts.append(Attempt(*names, sum(run.iterations for run in runs), runs[-1].status))
    method, preconditioner = _names(last)
    return Result(
        x=x,
        converged=last.status is Status.CONVERGED,
        status=last.status,
        iterations=sum(attempt.iterations for attempt in attempts),
        residual=last.residual,
        history=np.concatenate(history) if history else None,
        inconsistency=last.inconsistency,
        method=method,
        preconditioner=preconditioner,
        mode=mode,
        device=device,
        launches=sum(outcome.launches for outcome in outcomes),
        timings=timings,
        attempts=tuple(attempts),
        error_estimate=error_estimate(last.accuracy) if method == "cg" else None,
        _way=(outcomes[0].first_residual, last.tolerance),
    )


def _names(outcome: SolveOutcome) -> tuple[str, str | None]:
    return outcome.candidate.method._name, outcome.candidate.preconditioner_name


def warn_if_needed(result: Result, course: Course, chain: FallbackChain, precision: Precision, context: str) -> None:
    first, last = course.outcomes[0], course.outcomes[-1]
    if result.converged:
        warn_of_doubt(last.accuracy, chain, context)
    else:
        tried = what_was_tried(chain, course.candidates, precision, course.left_out)
        warn_of_failure(result, first.first_residual, last.tolerance, tried, context)
