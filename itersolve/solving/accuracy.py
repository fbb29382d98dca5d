"""When a small residual does not make `x` right: what the automatic choice does then, and what the caller is told."""

import math
from dataclasses import replace

import numpy as np

from itersolve.methods.restart_loop import Accuracy
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.result import Status
from itersolve.solving.request import Request, SolveOutcome

MOST_IMBALANCE = 100  # a scaled residual so far above the tolerance means that some rows are not solved
MOST_LEFT_OF_B = 0.1  # so does this share of the scaled b, where the tolerance is loose but well below it
# An estimated error above the first is worked on, down to the second, and one above the third gets a warning.
MOST_ERROR_LEFT, ERROR_AIMED_AT, MOST_ERROR_UNSAID = 5e-4, 1e-4, 0.1
USUAL_AMPLIFICATION = 1e4  # whoever asks for a loose tolerance expects an error of up to so many times that
_ROUNDINGS = 4


def has_unsolved_rows(accuracy: Accuracy) -> bool:
    """Like the next three, it also takes the arrays of a batch."""
    residual, b = accuracy.scaled_residual, accuracy.scaled_b
    tolerance = accuracy.looseness * b
    return (residual > MOST_IMBALANCE * tolerance) | ((residual > 3 * tolerance) & (residual > MOST_LEFT_OF_B * b))


def has_error_above(most: float, accuracy: Accuracy) -> bool:
    return (accuracy.error > most) & (accuracy.error > USUAL_AMPLIFICATION * accuracy.looseness)


def is_doubtful(accuracy: Accuracy) -> bool:
    return has_unsolved_rows(accuracy) | has_error_above(MOST_ERROR_UNSAID, accuracy)


def error_estimate(accuracy: Accuracy) -> float | None:
    """CG's coefficients say nothing of rows that it has not begun to solve, so then only a large one is believed."""
    is_too_hopeful = has_unsolved_rows(accuracy) and not accuracy.error > MOST_ERROR_UNSAID
    return None if is_too_hopeful or math.isnan(accuracy.error) else accuracy.error


def needs_more_work(accuracy: Accuracy, escalates: bool) -> bool:
    return has_unsolved_rows(accuracy) | (escalates & has_error_above(MOST_ERROR_LEFT, accuracy))


def aim_for(accuracy: Accuracy, escalates: bool) -> float | None:
    """The scaled residual that a converged solve should go on to, in tolerances. None if it is done."""
    if not needs_more_work(accuracy, escalates):
        return None
    if not (escalates and has_error_above(MOST_ERROR_LEFT, accuracy) and accuracy.looseness):
        return 1.0
    imbalance = accuracy.scaled_residual / accuracy.scaled_b / accuracy.looseness
    return min(1.0, imbalance * ERROR_AIMED_AT / accuracy.error)


def carried_over(earlier: Accuracy, latest: Accuracy) -> Accuracy:
    """A restart does not meet the small eigenvalues again at once, so what was found before it still counts."""
    error = earlier.error * latest.scaled_residual / (earlier.scaled_residual or np.inf)
    return latest._replace(error=float(np.fmax(error, latest.error)))


def with_verdict(outcomes: list[SolveOutcome]) -> SolveOutcome:
    """The last one, which has converged if its x meets the tolerance, even if it was aiming further."""
    last = outcomes[-1]
    if not last.candidate.is_weighted:
        return last
    accuracy = last.accuracy
    for earlier in outcomes[:-1]:
        accuracy = carried_over(earlier.accuracy, accuracy) if earlier.status is Status.CONVERGED else accuracy
    has_passed = last.residual <= last.tolerance < np.inf
    return replace(last, status=Status.CONVERGED if has_passed else last.status, accuracy=accuracy)


def is_only_rounding(A: LinearOperator, outcome: SolveOutcome, request: Request) -> bool:
    """Whether the residual is no more than rounding `x` would leave, so that no preconditioner can lower it."""
    assert isinstance(A, MatrixOperator)
    if not (scaled := outcome.accuracy.scaled_residual) > 0:
        return True
    terms = A.size_of_terms(request.x, scaled)
    return bool(_ROUNDINGS * np.finfo(request.precision.returned).eps * terms >= 1)


def why_doubtful(accuracy: Accuracy, method_was_named: bool, can_factor: bool) -> str:
    if has_unsolved_rows(accuracy):
        share = accuracy.scaled_residual / accuracy.scaled_b
        cause = f"the rows of A differ greatly in size, and with each scaled to 1 the residual is {share:.1e} of b"
        remedy = 'Use method="auto", which solves the small rows too' if method_was_named else "Scale the rows of A"
    else:
        cause = f"A is so ill-conditioned that the error in x may be {accuracy.error:.1g} of its size"
        remedy = "Lower rtol" + ', or use M="lu"' * can_factor
    return f"{cause}. {remedy}."
