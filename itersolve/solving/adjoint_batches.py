"""A solver as a batch of transposed solves sees it.

These views own nothing, and last for one call. Their requests must have `is_adjoint`.
"""

from __future__ import annotations

from itersolve.gpu.arrays import Vector
from itersolve.operators.adjoint import AdjointMatrix, adjoint_operator
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.solving.changes import Changes
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.ladder import Course, Ladder
from itersolve.solving.request import Precision, Request, SolveOutcome
from itersolve.solving.runs import Runs


class AdjointChain(FallbackChain):
    def __init__(self, forward: FallbackChain) -> None:
        options = forward.nullspace, forward.method, forward.M, forward.target, forward.clock
        super().__init__(adjoint_operator(forward.A), *options)
        self._forward, self.candidates = forward, forward.candidates

    def compiled(self, number: int, precision: Precision, weighs: bool = False) -> CompiledSolve:
        self.latest = self._forward.compiled_for_adjoint(number, precision, weighs)
        return self.latest

    def runs(self, request: Request, number: int = 0, may_rebuild: bool = False) -> Runs[list[SolveOutcome]]:
        return self._forward.runs(request, number, may_rebuild)


class AdjointLadder(Ladder):
    """The operators that it gives and takes are adjoints."""

    def __init__(self, forward: Ladder) -> None:
        self._forward = forward
        self._follow()

    def _follow(self) -> None:
        self.first, self.escalates = AdjointChain(self._forward.first), self._forward.escalates
        self.running = AdjointChain(self._forward.chain)

    @property
    def chain(self) -> FallbackChain:
        return self.running

    def for_operator(self, A: LinearOperator) -> Ladder:
        return AdjointLadder(self._forward.for_operator(adjoint_operator(A)))

    def runs(self, request: Request, is_in_batch: bool = False, number: int = 0) -> Runs[Course]:
        return self._forward.runs(request, is_in_batch, number)

    def replace_operator(self, A: LinearOperator, policy: str) -> None:
        self._forward.replace_operator(adjoint_operator(A), policy)
        self._follow()

    def abort(self) -> None:
        self._forward.abort()

    def close(self) -> None:
        self._forward.close()


class AdjointChanges(Changes):
    """It takes values in the order of `A`, and makes adjoints of them."""

    def __init__(self, forward: Changes) -> None:
        vars(self).update(vars(forward))

    def with_values(
        self, old: LinearOperator, values: Vector, systems: int | None = None, is_checked: bool = True
    ) -> MatrixOperator:
        return AdjointMatrix(super().with_values(adjoint_operator(old), values, systems, is_checked), old)
