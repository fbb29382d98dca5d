"""One solve's way up the ladder: it keeps the books, looks at the running loop, and asks `escalation.py` what pays."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from itersolve.solving import escalation
from itersolve.solving.escalation import Account, Pace, Price, Standing
from itersolve.solving.offers import LeftOut, Offer, Rung
from itersolve.support.interrupts import relaying_interrupts

_RETURN_FACTOR = 2  # a rung that was left costs so many times its forecast, which has a restart to make up for


@dataclass
class Position:
    """What a solver carries from one solve to the next."""

    rung: Rung
    account: Account = field(default_factory=Account)
    steps_taken: dict[Offer, int] = field(default_factory=dict)
    left_behind: dict[Rung, float] = field(default_factory=dict)  # with the forecast for a whole solve there
    refreshes: int = 0  # the updates that the rung has survived

    def copy(self) -> Position:
        return replace(self, steps_taken=dict(self.steps_taken), left_behind=dict(self.left_behind))


class Climb:
    """It is the `Overseer` of each compiled solve that runs on the way."""

    def __init__(self, position: Position, offers: list[Offer], maxiter: int) -> None:
        self.position, self._offers, self._allowed = position, offers, maxiter
        self.has_passed, self._maxiter = False, maxiter
        self.seeks_least_residual = False  # there seems to be no solution
        self._chosen: tuple[Rung, float] | None = None  # at a look, with the forecast for the rung that it ends
        self._for_the_next_b: tuple[Rung, float] | None = None  # the same, for factors that only b was too much for
        self._closed: set[Rung] = set()  # this solve will not go back to these
        self._spent, self._steps = 0.0, 0  # on the present rung, by the methods that have ended
        self._step_work, self._pace = 0.0, Pace()

    def use_credit(self) -> None:
        account = self.position.account
        if account.solves and (rung := self._buy(lambda price: escalation.is_paid_for(price, account))):
            self._move_to(rung, account.work / account.solves)

    def begin(self, step_work: float) -> int:
        self._step_work, self._pace = step_work, Pace()
        return self._next_look(0)

    def look(self, steps: int, distance: float, first_distance: float) -> int | None:
        self._pace.note(steps, distance, first_distance)
        ahead = self._pace.iterations_ahead()
        spent, is_overdue = self._spent + steps * self._step_work, self._steps + steps >= self._patience
        standing = Standing(spent, ahead * self._step_work, ahead, self._allowed - steps, is_overdue)
        if self._is_only_lowering_the_residual:
            return None if standing.is_hopeless else self._next_look(steps)
        if has_failed := standing.is_hopeless and self.position.rung.price is not None:
            self._note_failure(distance)
        if (rung := self._choose(standing._replace(has_failed=has_failed, has_passed=self.has_passed))) is None:
            return self._next_look(steps)
        self._chosen = rung, math.inf if standing.is_hopeless else standing.spent + standing.ahead
        return None

    def end(self, steps: int) -> None:
        self._spent, self._steps = self._spent + steps * self._step_work, self._steps + steps
        self._allowed -= steps

    def hand_over(self) -> bool:
        """To the rung that a look has chosen, if one has."""
        chosen, self._chosen = self._chosen, None
        if chosen is not None:
            self._move_to(*chosen)
        return chosen is not None

    def recover(self, distance: float) -> bool:
        """After every method of the present rung has failed. False if nothing is left to try."""
        self._note_failure(distance)
        failure = Standing(self._spent, math.inf, math.inf, self._allowed, True, True, self.has_passed)
        if (rung := self._choose(failure)) is not None:
            self._move_to(rung, math.inf)
        return rung is not None

    def settle(self) -> None:
        """When the solve is over."""
        self.hand_over()
        if self._for_the_next_b is not None and self.position.rung.price is None:
            self._move_to(*self._for_the_next_b)
        work, solves, updates = self.position.account
        self.position.account = Account(work + self._spent, solves + 1, updates)

    def left_out(self) -> dict[str, str]:
        """The names of the rungs that were too dear, each with the reason."""
        reasons = {}
        for offer in self._offers:
            for step in offer.seen[: self.position.steps_taken.get(offer, 0) + 1]:
                if isinstance(step, LeftOut):
                    reasons[offer.name] = step.reason
                elif isinstance(step, Price) and step.set_up > escalation.LONGEST_SET_UP:
                    reasons[offer.name] = f"its set-up would take {step.set_up:,.0f} s or more"
        return reasons

    def _note_failure(self, distance: float) -> None:
        rung = self.position.rung
        self._closed.add(rung)
        if rung.chain.M is not None and rung.chain.M._is_nearly_exact and distance > escalation.FAR:
            self._closed.update(left for left in self.position.left_behind if left.price is not None)
            self.seeks_least_residual = True
            self._offers = [offer for offer in self._offers if rung in offer.seen]

    @property
    def _is_only_lowering_the_residual(self) -> bool:
        return self.seeks_least_residual and self.position.rung.price is None

    @property
    def _patience(self) -> int:
        if self._is_only_lowering_the_residual:
            return escalation.FEWEST_STEPS
        price = self.position.rung.price
        return escalation.first_rungs_patience(self._maxiter) if price is None else price.patience

    def _next_look(self, steps: int) -> int:
        account, prices = self.position.account, [*self._open_offers().values(), *self._ways_back().values()]
        work = min((escalation.work_before_a_look(price, account) for price in prices), default=math.inf)
        work = 0.0 if self._is_only_lowering_the_residual else work
        return escalation.next_look(steps, (work - self._spent) / self._step_work, self._patience - self._steps)

    def _open_offers(self) -> dict[Offer, Price]:
        prices, taken = {}, self.position.steps_taken
        for offer in self._offers:
            while isinstance(step := offer.step(taken.setdefault(offer, 0)), LeftOut):
                taken[offer] += 1
            if isinstance(step, Price):
                prices[offer] = step
        return prices

    def _ways_back(self) -> dict[Rung, Price]:
        forecasts = self.position.left_behind.items()
        return {rung: Price(0, 0, _RETURN_FACTOR * work, 0) for rung, work in forecasts if rung not in self._closed}

    def _choose(self, standing: Standing) -> Rung | None:
        """A new rung comes before one that was left."""

        def pays(price: Price) -> bool:
            return escalation.pays(price, standing, self.position.account)

        if (rung := self._buy(pays)) is None:
            ways_back = {rung: price.total for rung, price in self._ways_back().items() if pays(price)}
            if (rung := min(ways_back, key=ways_back.__getitem__, default=None)) is not None:
                self._closed.add(rung)
        return rung

    def _buy(self, pays: Callable[[Price], bool]) -> Rung | None:
        """Lets the cheapest offer take its next step for as long as that pays."""
        taken = self.position.steps_taken
        while affordable := {offer: price.total for offer, price in self._open_offers().items() if pays(price)}:
            offer = min(affordable, key=affordable.__getitem__)
            with relaying_interrupts(), self.position.rung.chain.clock.running():
                step = offer.step(taken[offer] + 1)
            taken[offer] += 1 + isinstance(step, Rung)
            if isinstance(step, Rung):
                return step
        return None

    def _move_to(self, rung: Rung, forecast: float) -> None:
        position = self.position
        if self.seeks_least_residual and rung.price is None:
            self._for_the_next_b = position.rung, position.left_behind[rung]
        position.left_behind[position.rung] = forecast
        position.left_behind.pop(rung, None)
        position.rung, position.account, position.refreshes = rung, Account(), 0
        self._spent, self._steps = 0.0, 0
