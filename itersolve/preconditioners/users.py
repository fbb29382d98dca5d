"""Runs a user's `setup` and `apply` behind the interface that the library's own preconditioners have."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from itersolve.compiler.bindings import Untraced
from itersolve.compiler.primitives import Value
from itersolve.compiler.traced import Traced
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.preconditioners.reversal import Reversal
from itersolve.preconditioners.state import PreconditionerState
from itersolve.support.checks import check_flag
from itersolve.support.dtypes import DType


@dataclass(frozen=True)
class UsersPreconditioner(Preconditioner):
    given: Preconditioner
    needs_definite: bool = False

    def __post_init__(self) -> None:
        name = type(self.given).__name__
        if type(self.given).apply is Preconditioner.apply:
            raise TypeError(f"{name} has no apply(self, s, r), which returns an approximate solution of A z = r")
        check_flag(f"{name}.definite", self.given.definite)

    @cached_property
    def _name(self) -> str:
        return type(self.given).__name__.lower()

    @property
    def _varies(self) -> bool:
        return not self.given.definite

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        return self._applied(PreconditionerState(A, dtype, self.needs_definite, None))

    def _refreshed(self, old: SetUpPreconditioner, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        assert isinstance(old, _Applied)
        return self._applied(PreconditionerState(A, dtype, self.needs_definite, old.state))

    def _applied(self, state: PreconditionerState) -> _Applied:
        self.given.setup(state)
        state._finish()
        parts = [part.ready for part in state._parts]
        description = "; ".join(part.description for part in parts if part.description)
        return _Applied(self.given, state, description, any(part.may_be_stale for part in parts))

    def _as_definite(self, A: LinearOperator) -> Preconditioner:
        """Whoever names a method that needs it is trusted."""
        return replace(self, needs_definite=True)


@dataclass(eq=False)
class _Applied(SetUpPreconditioner):
    """Its data joins the bindings as tracing meets it."""

    given: Untraced[Preconditioner]
    state: Untraced[PreconditionerState]
    description: Untraced[str] = ""
    may_be_stale: Untraced[bool] = False

    is_users_code = True

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        """One that is not linear has none, and is set up again for `Aᴴ`."""
        own = self.state
        reversal = Reversal(lambda state, r: replace(self, state=state) @ r, own)
        if reversal.is_linear:
            reversal.transpose_factors(adjoints)
            return _Reversed(self.given, own, self.description, self.may_be_stale, reversal)
        A = adjoints.operator(own._operator)
        state = PreconditionerState(A, own._dtype, own._needs_definite, own, reuse=adjoints.preconditioner)
        return UsersPreconditioner(self.given)._applied(state)

    @property
    def is_costly(self) -> bool:
        return any(part.ready.is_costly for part in self.state._parts)

    def __matmul__(self, vector: Value) -> Value:
        result = self._traced(vector) if isinstance(vector, Traced) else self._on_host(vector)
        if result.dtype.kind == "c" and vector.dtype.kind != "c":
            raise TypeError(f"{self._function} returned a complex vector in a real system: make A or b complex")
        return result.astype(vector.dtype)

    @property
    def _function(self) -> str:
        return f"{type(self.given).__name__}.apply()"

    def _traced(self, vector: Traced) -> Value:
        tape = vector.tape
        try:
            with tape.arrays_in(self.state._spaces):
                result = self.given.apply(self.state, vector)
        except (TypeError, ValueError) as error:
            error.add_note(f"{self._function} is traced: its matrices must come from s.matrix(), in setup().")
            raise
        if isinstance(result, Traced) and result.tape is tape and result.node.space is vector.node.space:
            return result
        if isinstance(result, Traced) and result.tape is tape:
            got = tape.describe(result.node.space)
        else:
            got = "None" if result is None else f"a {type(result).__name__} that was not computed from r"
        raise TypeError(f"{self._function} must return {tape.describe(vector.node.space)}, like r, but returned {got}")

    def _on_host(self, vector: Value) -> Value:
        result = self.given.apply(self.state, vector)
        if not isinstance(result, np.ndarray) or result.shape != np.shape(vector):
            raise TypeError(f"{self._function} must return a vector of length {np.size(vector)}, like r")
        return result


@dataclass(eq=False)
class _Reversed(_Applied):
    """The adjoint of an `apply`. It meets NumPy's vectors only in a Hermitian system, where it is that `apply`."""

    reversal: Untraced[Reversal | None] = None

    def _traced(self, vector: Traced) -> Value:
        assert self.reversal is not None
        return self.reversal(vector)
