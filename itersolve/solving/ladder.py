"""A solver's rungs, from its first preconditioner up, and the course of a solve over them."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.result import Status
from itersolve.solving import accuracy
from itersolve.solving.candidates import Candidate
from itersolve.solving.climb import Climb, Position
from itersolve.solving.escalation import survives_an_update
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.offers import REFUSALS, Offer, Rung, offers_for
from itersolve.solving.request import Precision, Request, SolveOutcome
from itersolve.solving.runs import Runs, start_runs
from itersolve.support.handles import Cancellation
from itersolve.support.interrupts import uninterrupted


class Course(NamedTuple):
    outcomes: list[SolveOutcome]  # the last one has the verdict, and the accuracy of x
    left_out: dict[str, str]  # after a failure: the rungs that were too dear, and why

    @property
    def candidates(self) -> list[Candidate]:
        return [outcome.candidate for outcome in self.outcomes]


class Ladder:
    """Unless it escalates, it has one rung."""

    def __init__(self, first: FallbackChain, escalates: bool) -> None:
        self.first, self.escalates = first, escalates
        self._position, self._offers = Position(Rung(first)), list[Offer]()
        self.running = first  # the chain that ran last. A batch leaves the position as it was

    @property
    def chain(self) -> FallbackChain:
        """Where the next solve starts."""
        return self._position.rung.chain

    def _offers_for(self, first: FallbackChain, precision: Precision) -> list[Offer]:
        return offers_for(first, precision)

    def for_operator(self, A: LinearOperator) -> Ladder:
        """Another, with the same options, on its first rung."""
        return Ladder(self.first.for_operator(A), self.escalates)

    def start(self, request: Request, cancellation: Cancellation) -> Callable[[], Course]:
        return start_runs(self.runs(request), cancellation)

    def runs(self, request: Request, is_in_batch: bool = False, number: int = 0) -> Runs[Course]:
        """From the candidate of that number. The systems of a batch must not affect each other."""
        climb, maxiter = None, request.limits["maxiter"]
        if self.escalates:
            self._offers = self._offers or self._offers_for(self.first, request.precision)
            climb = Climb(self._position.copy() if is_in_batch else self._position, self._offers, maxiter)
            climb.has_passed = request.aim is not None
            if maxiter:
                climb.use_credit()
            request = replace(request, overseer=climb)

        numbers = {self.chain if climb is None else climb.position.rung.chain: number}  # where each chain goes on
        outcomes, rest = list[SolveOutcome](), request
        while True:
            self.running = chain = self.chain if climb is None else climb.position.rung.chain
            if rest.aim is None:
                number = numbers.get(chain, 0)
                while climb and climb.seeks_least_residual and not chain.candidates[number].method._minimises_residual:
                    number += 1
                outcomes += yield from chain.runs(rest, number, may_rebuild=not is_in_batch)
            else:
                outcomes += yield from chain.runs(rest)
            if (left := maxiter - sum(outcome.iterations for outcome in outcomes)) <= 0:
                break
            if (following := self._what_follows(outcomes[-1], rest, climb)) is None:
                if outcomes[-1].status is Status.MAX_ITERATIONS:  # a look has ended it
                    outcomes[-1] = replace(outcomes[-1], status=Status.STAGNATED)
                break
            if outcomes[-1].was_ended and rest.aim is None:
                numbers[chain] = chain.candidates.index(outcomes[-1].candidate)
            rest = replace(following, x0=request.x, limits=request.limits | {"maxiter": left})
        outcomes[-1] = accuracy.with_verdict(outcomes)
        if climb is None:
            return Course(outcomes, {})
        climb.settle()
        if self.chain is not chain and not is_in_batch:  # the step that was to hand over has converged
            self.chain.compiled(0, request.precision)
        return Course(outcomes, {} if outcomes[-1].status is Status.CONVERGED else climb.left_out())

    def _what_follows(self, last: SolveOutcome, request: Request, climb: Climb | None) -> Request | None:
        if self.first.method is not None or not math.isfinite(last.first_residual):  # nothing mends a NaN in the input
            return None
        if last.status is Status.CONVERGED:
            if last.candidate.is_weighted or (aim := accuracy.aim_for(last.accuracy, self.escalates)) is None:
                return None
            if climb is not None:
                climb.has_passed = True
                climb.hand_over()
            return replace(request, aim=aim)
        if climb is None:
            return None
        if climb.hand_over():
            return request
        if accuracy.is_only_rounding(self.running.latest.A, last, request):
            return None
        return request if climb.recover(last.residual / last.tolerance if last.tolerance else 0.0) else None

    def replace_operator(self, A: LinearOperator, policy: str) -> None:
        """If the new one is refused, nothing changes."""
        rung, precision = self._position.rung, self.running.latest.precision
        if rung.price is None:
            self._forget_all_but(rung)
            rung.chain.replace_operator(A, policy)
            self._position.account = self._position.account._replace(updates=self._position.account.updates + 1)
            return
        first = self.first.for_operator(A, self.first.clock)
        on_first_rung = next(work for left, work in self._position.left_behind.items() if left.price is None)
        self._forget_all_but(rung)
        refreshes = self._position.refreshes + (policy == "refresh")
        is_worth_a_refresh = survives_an_update(rung.price, on_first_rung, self._position.refreshes)
        if policy == "keep" or (policy == "refresh" and is_worth_a_refresh and _is_alike(A, rung.chain.A)):
            with suppress(*REFUSALS), A.together():
                rung.chain.replace_operator(A, policy)
                self.first = first
                self._position = Position(rung, left_behind={Rung(first): on_first_rung}, refreshes=refreshes)
                if policy == "refresh":
                    self._offers = [
                        offer for offer in self._offers_for(first, precision) if not offer.would_repeat(rung)
                    ]
                return
        first.compiled(0, precision)
        with uninterrupted():
            rung.chain.close()
            self.first, self.running, self._position = first, first, Position(Rung(first))

    @uninterrupted()
    def _forget_all_but(self, kept: Rung) -> None:
        """The others were for the old matrix."""
        position = self._position
        for offer in self._offers:
            offer.close(but=kept)
        for rung in position.left_behind:
            rung.chain.close()
        position.left_behind = {rung: work for rung, work in position.left_behind.items() if rung.price is None}
        self._offers, position.steps_taken, self.running = [], {}, kept.chain

    def abort(self) -> None:
        self.running.abort()

    def close(self) -> None:
        self._forget_all_but(self._position.rung)
        self.chain.close()


def _is_alike(A: LinearOperator, old: LinearOperator) -> bool:
    """Otherwise the price of a refresh is not known."""
    assert isinstance(A, MatrixOperator) and isinstance(old, MatrixOperator)
    return A.matrix.pattern is old.matrix.pattern
