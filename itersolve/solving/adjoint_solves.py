"""The compiled solves for `Aᴴ` beside a chain's own. They follow an update only when one of them is next needed."""

from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Nullspace
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.request import Precision
from itersolve.solving.set_up_clock import SetUpClock
from itersolve.solving.target import Target
from itersolve.support.dtypes import DType
from itersolve.support.interrupts import relaying_interrupts, uninterrupted


class AdjointSolves:
    def __init__(self, nullspace: Nullspace | None, target: Target, clock: SetUpClock) -> None:
        self._nullspace, self._target, self._clock = nullspace, target, clock
        self._adjoints: dict[DType, Adjoints] = {}
        self._compiled: dict[tuple[int, Precision, bool], CompiledSolve] = {}

    def beside(self, forward: CompiledSolve, number: int) -> CompiledSolve:
        """The same method, with the adjoints of its matrix and its preconditioner. `number` is its candidate's."""
        with relaying_interrupts(), self._clock.running():
            if forward.A.is_exactly_hermitian:
                return forward
            adjoints = self._adjoints_of(forward.A, forward.dtype)
            A, M = adjoints.A, adjoints.preconditioner(forward.M)
            key, candidate = (number, forward.precision, forward.candidate.is_weighted), forward.candidate
            if (compiled := self._compiled.get(key)) is None or compiled.candidate != candidate:
                new = CompiledSolve(A, self._nullspace, candidate, forward.precision, self._target, M)
                with uninterrupted():
                    if compiled is not None:
                        compiled.engine.close()
                    self._compiled[key] = compiled = new
            elif compiled.A is not A or compiled.M is not M:
                change = compiled.bound(A, M)
                with uninterrupted():
                    compiled.update(change)
            return compiled

    def _adjoints_of(self, A: LinearOperator, dtype: DType) -> Adjoints:
        if (old := self._adjoints.get(dtype)) is None or old.forward is not A:
            self._adjoints[dtype] = Adjoints(A, dtype, old)
        return self._adjoints[dtype]

    def close_all_but(self, first: CompiledSolve) -> None:
        """At an update, only the adjoint of that one stays, so that its arrays can move."""
        for key in self._compiled.keys() - {(0, first.precision, first.candidate.is_weighted)}:
            self._compiled.pop(key).engine.close()
        self._adjoints = {dtype: each for dtype, each in self._adjoints.items() if dtype == first.dtype}

    def close(self) -> None:
        self._adjoints.clear()
        while self._compiled:
            self._compiled.popitem()[1].engine.close()
