"""The rungs above Jacobi scaling. Each names ever better prices, from more and more analysis, and is then set up."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from itersolve.errors import UnsuitableMode
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.preconditioners.amg.preconditioner import MOST_ROWS_INVERTED, OwnLevelsOnly
from itersolve.preconditioners.amg.scaling import Unsuited, is_like_a_structure
from itersolve.preconditioners.fieldsplit.preconditioner import FieldSplit
from itersolve.preconditioners.fieldsplit.saddle_point import is_saddle_point
from itersolve.preconditioners.lu.application import applied
from itersolve.preconditioners.lu.factorisation import Estimate, Factors, Limits, factorisations, first_estimate
from itersolve.preconditioners.lu.preconditioner import LU
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.solving import prices
from itersolve.solving.escalation import LONGEST_SET_UP, Price
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.request import Precision
from itersolve.sparse.diagonal import sign_of_diagonal
from itersolve.support.dtypes import DType

REFUSALS = (Unsuited, UnsuitableMode, ValueError, MemoryError)  # of a set-up, after which the solve does without it


@dataclass(eq=False)
class Rung:
    chain: FallbackChain
    price: Price | None = None  # the first was never bought


@dataclass(frozen=True)
class LeftOut:
    reason: str


Steps = Iterator[Price | Rung | LeftOut]


class Offer:
    """It remembers its steps, so that each system of a batch is told the same prices, and the work is done once."""

    def __init__(self, name: str, steps: Callable[[], Steps]) -> None:
        self.name, self._begin, self._steps = name, steps, steps()
        self.seen: list[Price | Rung | LeftOut] = []

    def step(self, number: int) -> Price | Rung | LeftOut | None:
        try:
            while len(self.seen) <= number:
                if (step := next(self._steps, None)) is None:
                    return None
                self.seen.append(step)
        except BaseException:  # that has ended the generator
            self.close()
            raise
        return self.seen[number]

    def would_repeat(self, rung: Rung) -> bool:
        """Factors come in several kinds, so theirs may have a better one."""
        M = rung.chain.M
        return M is not None and M._name == self.name and not M._is_nearly_exact

    def close(self, but: Rung | None = None) -> None:
        for step in self.seen:
            if isinstance(step, Rung) and step is not but:
                step.chain.close()
        self._steps, self.seen = self._begin(), []


SetUp = Callable[[Preconditioner, Price], Steps]


def offers_for(first: FallbackChain, precision: Precision) -> list[Offer]:
    assert isinstance(first.A, MatrixOperator)
    kinds = {"amg": _multigrid, "fieldsplit": _field_split, "lu": _factors}
    return [Offer(name, partial(steps, first.A, rung_above(first, precision))) for name, steps in kinds.items()]


def rung_above(first: FallbackChain, precision: Precision) -> SetUp:
    def rung(M: Preconditioner, price: Price) -> Steps:
        try:
            with first.A.together():
                (chain := first.with_preconditioner(M._placed_beside(first.A))).compiled(0, precision)
        except MemoryError:
            yield LeftOut("it does not fit in memory")
        except REFUSALS:
            pass
        else:
            yield Rung(chain, price)

    return rung


def _multigrid(A: MatrixOperator, rung: SetUp) -> Steps:
    if A.rows <= MOST_ROWS_INVERTED or A.matrix.pattern.is_dense:
        return
    yield (price := prices.of_multigrid(A, prices.ON_DIFFUSION))
    if not (A.has_positive_diagonal or sign_of_diagonal(A.matrix)):
        return
    if is_like_a_structure(A.matrix):
        yield (price := prices.of_multigrid(A, prices.ON_A_STRUCTURE))
    yield from rung(OwnLevelsOnly(), price)


def _field_split(A: MatrixOperator, rung: SetUp) -> Steps:
    if A.rows <= MOST_ROWS_INVERTED or A.matrix.pattern.is_dense or A.has_positive_diagonal:
        return
    yield (price := prices.of_multigrid(A, prices.IN_A_SPLIT if A.hermitian else prices.IN_A_SPLIT_WITH_FLOW))
    if is_saddle_point(A):
        yield from rung(FieldSplit(preconditioners=(OwnLevelsOnly(), None)), price)


def _factors(A: MatrixOperator, rung: SetUp) -> Steps:
    pattern = A.matrix.pattern
    estimate = first_estimate(A.rows, pattern.entries, pattern.is_dense, A.dtype.kind == "c")
    yield (dearest := prices.of_factors(A, estimate))
    with suppress(MemoryError):  # in fetching the matrix
        for offer in factorisations(A.matrix.on_host, Limits(math.inf, LONGEST_SET_UP)):
            if isinstance(offer, Estimate):
                yield (price := prices.of_factors(A, offer))
                dearest = max(dearest, price)
            elif isinstance(offer, Factors):
                yield from rung(_Factored(A, offer), dearest)
                if offer.is_of_a_singular_matrix:  # these fail only where b has no solution
                    return
                yield dearest  # the next kind is no cheaper, and is not looked into until this much pays again
            else:
                yield LeftOut(f"its factors would have {offer.entries:.1g} entries and take {offer.seconds:,.0f} s")


class _Factored(Preconditioner):
    """`LU()`, with the factors of its first matrix made already."""

    _name, _is_nearly_exact = "lu", True

    def __init__(self, A: LinearOperator, factors: Factors) -> None:
        self._made = {A: factors}

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        return applied(self._made[A], A) if A in self._made else LU()._set_up(A, dtype)

    def _refreshed(self, old: SetUpPreconditioner, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        self._made.clear()
        return LU()._refreshed(old, A, dtype)
