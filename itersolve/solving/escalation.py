"""When the automatic choice buys a stronger preconditioner.

Work is in nominal seconds, which `prices.py` derives from counts. No clock is read, so a solve repeats bit for bit.
"""

import math
from typing import NamedTuple

# In prices of the next rung: before the first no work is given up, and after the second no forecast is believed.
EARLIEST, LATEST = 0.25, 2.0
LOOK_GROWTH = 1.4  # of the iterations, from one look at a solve to the next
FEWEST_STEPS = 8  # before the first look: fewer tell nothing about the pace
LEAST_PATIENCE = 500  # iterations on the first rung. A smaller maxiter is meant as a limit on the work
# Factors have solved a trial system. If they leave so many tolerances, there is very likely no solution. Then
# only other factors are still tried, and the first rung's method that minimises the residual.
FAR = 1e3
LONGEST_SET_UP = 120.0  # even when nothing else is left
# A rung that is not strictly needed is bought for up to the larger of so many seconds and so many times the work spent.
MODEST_SECONDS, MODEST_FACTOR = 1.0, 10.0
MOST_REFRESHES = 30  # then the first rung is tried again, because the matrix may have become easy


class Price(NamedTuple):
    set_up: float
    refresh: float  # after an update
    running: float  # one solve
    patience: int  # the iterations after which it must be on course

    @property
    def total(self) -> float:
        return self.set_up + self.running


class Account(NamedTuple):
    """What a solver has done on its present rung, before this solve."""

    work: float = 0.0
    solves: int = 0
    updates: int = 0

    def credit(self, price: Price) -> float:
        """What another rung would have saved by now, had it been free to set up."""
        return max(0.0, self.work - self.solves * price.running - self.updates * price.refresh)


class Standing(NamedTuple):
    """Of a solve on its present rung."""

    spent: float
    ahead: float  # the forecast
    iterations_ahead: float
    iterations_allowed: int  # what is left of maxiter
    is_overdue: bool  # it has had its patience
    has_failed: bool = False
    has_passed: bool = False  # x meets the tolerance, and is only being made more accurate

    @property
    def is_hopeless(self) -> bool:
        return self.has_failed or (self.is_overdue and self.iterations_ahead > self.iterations_allowed)


def pays(price: Price, standing: Standing, account: Account) -> bool:
    if standing.has_failed and not standing.has_passed:
        return price.set_up <= LONGEST_SET_UP
    if standing.is_hopeless and price.total <= max(MODEST_SECONDS, MODEST_FACTOR * standing.spent):
        return True
    # If the new rung disappoints, the old one must still have the iterations to finish.
    is_on_course = standing.iterations_ahead <= standing.iterations_allowed
    if standing.iterations_allowed - (standing.iterations_ahead if is_on_course else 0) < price.patience:
        return False
    spent = standing.spent + account.credit(price)
    return spent >= LATEST * price.total or (spent >= EARLIEST * price.total and standing.ahead > price.total)


def first_rungs_patience(maxiter: int) -> int:
    return max(LEAST_PATIENCE, maxiter // 2)


def is_paid_for(price: Price, account: Account) -> bool:
    """By earlier solves alone."""
    return account.credit(price) > price.set_up


def survives_an_update(price: Price, solve_on_first_rung: float, refreshes: int) -> bool:
    return refreshes < MOST_REFRESHES and price.refresh + price.running < solve_on_first_rung


def work_before_a_look(price: Price, account: Account) -> float:
    return EARLIEST * price.total - account.credit(price)


def next_look(steps: int, steps_until_it_may_pay: float, steps_until_overdue: int) -> int:
    wanted = min(steps_until_it_may_pay, steps_until_overdue if steps < steps_until_overdue else math.inf)
    return math.ceil(min(max(FEWEST_STEPS, LOOK_GROWTH * steps, wanted), 2**62))


class Pace:
    """Forecasts from the least distance to the goal that was seen at each look. The goal is at 1."""

    def __init__(self) -> None:
        self._marks: list[tuple[int, float]] = []

    def note(self, steps: int, distance: float, first_distance: float) -> None:
        self._marks = self._marks or [(0, first_distance)]
        self._marks.append((steps, min(self._marks[-1][1], distance)))

    def iterations_ahead(self) -> float:
        """At the rate of about the latter half: a residual's first fall says little about the rest."""
        steps, distance = self._marks[-1]
        earlier_steps, earlier = min(self._marks[:-1], key=lambda mark: abs(mark[0] - 0.55 * steps))
        if distance <= 1:
            return 0.0
        if not distance < earlier < math.inf:
            return math.inf
        return (steps - earlier_steps) * math.log(distance) / math.log(earlier / distance)
