"""The methods that a solver tries with one preconditioner, each set up when it is first needed, and kept up to date."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from itersolve.gpu.arrays import Vector
from itersolve.gpu.libraries import dtype_held
from itersolve.methods.bicgstab import BiCGSTAB
from itersolve.methods.method import Method
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Nullspace
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.result import Status
from itersolve.solving.adjoint_solves import AdjointSolves
from itersolve.solving.candidates import Candidate, choose, weighted
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.request import Precision, Request, SolveOutcome
from itersolve.solving.runs import Run, Runs
from itersolve.solving.set_up_clock import SetUpClock
from itersolve.solving.staleness import Staleness
from itersolve.solving.target import Target
from itersolve.support.dtypes import working_dtype
from itersolve.support.interrupts import relaying_interrupts, uninterrupted

_NO_FAULTS = (Status.MAX_ITERATIONS, Status.STAGNATED)  # a good preconditioner can end so too


class FallbackChain:
    latest: CompiledSolve  # of A or of its adjoint

    def __init__(
        self,
        A: LinearOperator,
        nullspace: Nullspace | None,
        method: Method | None,
        M: Preconditioner | None,
        target: Target,
        clock: SetUpClock,
    ) -> None:
        """With no method, it chooses."""
        self.A, self.nullspace, self.method, self.M, self.target, self.clock = A, nullspace, method, M, target, clock
        self._dtypes = [A.dtype, *(() if M is None else M._dtypes())]
        self._dtypes += [np.dtype(np.complex64)] * (nullspace is not None and nullspace.is_complex)
        self._compiled: dict[tuple[int, Precision, bool], CompiledSolve] = {}  # by the arguments of `compiled`
        self._staleness, self._policy = Staleness(), "rebuild"  # of the last update
        self._adjoints = AdjointSolves(nullspace, target, clock)

    @cached_property
    def candidates(self) -> list[Candidate]:
        return choose(self.A, self.method, self.M)

    def for_operator(self, A: LinearOperator, clock: SetUpClock | None = None) -> "FallbackChain":
        """Another, with the same options."""
        return FallbackChain(A, self.nullspace, self.method, self.M, self.target, clock or SetUpClock())

    def with_preconditioner(self, M: Preconditioner) -> "FallbackChain":
        return FallbackChain(self.A, self.nullspace, self.method, M, self.target, self.clock)

    def precision(self, vectors: list[Vector], like: object) -> Precision:
        """For a solve on these vectors, whose `x` goes to the library of `like`."""
        own = working_dtype(*self._dtypes, *(vector.dtype for vector in vectors))
        working = self.A.agreed(own, lambda dtypes: working_dtype(*dtypes))
        return Precision(working, dtype_held(like, working))

    def compiled(self, number: int, precision: Precision, weighs: bool = False) -> CompiledSolve:
        key = number, precision, weighs and not self.candidates[0].is_weighted
        if key not in self._compiled:
            with relaying_interrupts(), self.clock.running(), self.A.together():
                candidate = (weighted(self.candidates, self.A) if weighs else self.candidates)[number]
                if not self.can_set_up(self.A):  # any method will report the values
                    candidate = replace(candidate, method=BiCGSTAB(), preconditioner=None)
                kept = self._set_up_already(candidate, precision)
                self._compiled[key] = CompiledSolve(self.A, self.nullspace, candidate, precision, self.target, kept)
        self.latest = self._compiled[key]
        return self.latest

    def compiled_for_adjoint(self, number: int, precision: Precision, weighs: bool = False) -> CompiledSolve:
        self.latest = self._adjoints.beside(self.compiled(number, precision, weighs), number)
        return self.latest

    def _set_up_already(self, candidate: Candidate, precision: Precision) -> SetUpPreconditioner | None:
        for other in self._compiled.values():
            if other.precision == precision and other.candidate.preconditioner == candidate.preconditioner:
                return other.M
        return None

    def runs(self, request: Request, number: int = 0, may_rebuild: bool = False) -> Runs[list[SolveOutcome]]:
        """When a candidate gives way, the next goes on from the best `x` with the iterations that are left.

        With `may_rebuild`, so does the same one with a new preconditioner, if a refreshed one proves stale.
        """
        compiled_for = self.compiled_for_adjoint if request.is_adjoint else self.compiled
        compiled, limits = compiled_for(number, request.precision, request.aim is not None), request.limits
        on_trial = may_rebuild and compiled.M.may_be_stale and self._policy == "refresh"
        if on_trial:
            allowed = min(limits["maxiter"], self._staleness.iterations_allowed(request))
            request = replace(request, limits=limits | {"maxiter": allowed})
        outcome = yield Run(compiled, request)
        left = limits["maxiter"] - outcome.iterations
        if may_rebuild and number == 0:
            self._staleness.note(outcome, on_trial)
        is_over = outcome.status is Status.CONVERGED or outcome.was_ended or not left
        if is_over or not math.isfinite(outcome.first_residual):  # no method can mend a NaN in the input
            return [outcome]
        is_stale = on_trial and (self._staleness.is_suspected or outcome.status not in _NO_FAULTS)
        goes_on = is_stale or (on_trial and outcome.status is Status.MAX_ITERATIONS)
        if is_stale:
            self.replace_operator(self.A, "rebuild")
        if not goes_on and outcome.status not in compiled.candidate.gives_way_after:
            return [outcome]
        rest = replace(request, x0=request.x, limits=limits | {"maxiter": left})
        return [outcome, *(yield from self.runs(rest, number + (not goes_on), may_rebuild))]

    def replace_operator(self, A: LinearOperator, policy: str) -> None:
        """If the new one is refused, nothing changes."""
        precision = self.latest.precision
        if policy == "refresh" and self._staleness.is_suspected:
            policy = "rebuild"
        if self.can_set_up(A):
            candidates, first = choose(A, self.method, self.M), self._compiled.get((0, precision, False))
        else:  # the next solve reports the values, with the preconditioner that there is
            candidates, first, policy = self.candidates, self.compiled(0, precision), "keep"
        with self.clock.running(), A.together():
            if first is None or (first.candidate != candidates[0] and self.can_set_up(A)):
                kept = (
                    first.M if first and policy == "keep" and candidates[0].can_use_that_of(first.candidate) else None
                )
                first, change = CompiledSolve(A, self.nullspace, candidates[0], precision, self.target, kept), None
            else:
                with A.together():  # no rank may close an engine that another keeps
                    change = first.prepare(A, policy)
            with uninterrupted():
                if change is not None:
                    self._close_all_but(first)  # so that its arrays can move
                    first.update(change)
                self._close_all_but(first)
                self.A, self.candidates, self._policy = A, candidates, policy
                self._staleness.is_suspected &= policy != "rebuild"

    def can_set_up(self, A: LinearOperator) -> bool:
        """New values may not be finite, or may have overflowed in rounding. Only some preconditioners can bear that."""
        return self.candidates_take_any_values or A.is_finite

    @property
    def candidates_take_any_values(self) -> bool:
        used = self.M if self.method is None else self.method._own_preconditioner(self.M)
        return (used is None or used._takes_any_values) and not (self.method and self.method._looks_at_values)

    def abort(self) -> None:
        if self._compiled:
            self.latest.abort()

    def close(self) -> None:
        self._adjoints.close()
        while self._compiled:
            self._compiled.popitem()[1].engine.close()

    def _close_all_but(self, first: CompiledSolve) -> None:
        self._adjoints.close_all_but(first)
        for compiled in self._compiled.values():
            if compiled is not first:
                compiled.engine.close()
        self._compiled, self.latest = {(0, first.precision, False): first}, first
