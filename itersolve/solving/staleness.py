"""Tells when a refreshed preconditioner has gone stale. It counts iterations, never time, so a run still repeats."""

import math

from itersolve.solving.request import Request, SolveOutcome

SLOWDOWN, SLACK = 2, 5  # it is stale once a solve takes so many times a fresh one's iterations, and so many more
USUAL_PACE = 4.0  # iterations for each digit, until a fresh one has been seen at work
FEWEST_DIGITS, MOST_DIGITS = 2, 16


class Staleness:
    def __init__(self) -> None:
        self._fresh_pace = USUAL_PACE
        self.is_suspected = False  # so the next refresh should be a new set-up

    def iterations_allowed(self, request: Request) -> int:
        """Before the solve stops for a new set-up."""
        rtol = request.limits["rtol"]
        return self._limit(min(-math.log10(rtol), MOST_DIGITS) if rtol else MOST_DIGITS)

    def note(self, outcome: SolveOutcome, is_refreshed: bool) -> None:
        if not all(0 < norm < math.inf for norm in (outcome.first_residual, outcome.residual)):
            return
        digits = math.log10(outcome.first_residual) - math.log10(outcome.residual)
        if is_refreshed:
            self.is_suspected |= outcome.iterations > self._limit(digits)
        elif digits >= FEWEST_DIGITS:
            self._fresh_pace = outcome.iterations / digits

    def _limit(self, digits: float) -> int:
        return math.ceil(SLOWDOWN * self._fresh_pace * max(digits, 0)) + SLACK
