"""What a method is: textbook mathematics on vectors and scalars, with no devices, formats or tolerances."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, TypeVar

from itersolve.compiler.bindings import Component
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Operand, Value, where
from itersolve.compiler.state import State, Variables
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Projection
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.result import Status
from itersolve.support.dtypes import DType

C = TypeVar("C", bound=Component)


class MethodState(Variables):
    """The `s` that a method works on. Any attribute that it assigns is carried from step to step."""

    A: Matrix
    """The operator."""
    M: SetUpPreconditioner
    """The preconditioner; the identity if there is none."""
    eps: float
    """The spacing of numbers near 1 in the working precision."""
    _on_failure: str
    _assign: dict[str, int]

    def __init__(self, state: State, on_failure: str, assign: dict[str, int], **constants: object) -> None:
        super().__init__(state, prefix="method.")
        vars(self).update(constants, _on_failure=on_failure, _assign=assign)

    def require(self, condition: Value | bool, status: Status) -> None:
        """Ends the cycle at once unless the condition holds. The step leaves no trace, and `finish` still runs."""
        failed = not condition if isinstance(condition, bool) else ~condition
        self._state.abandon(failed, self._on_failure, self._assign | {"fault": _fault_code(status)})

    def end_cycle(self, condition: Value | bool, status: Status | None = None) -> None:
        """If the condition holds, ends the cycle after this step. A status says that something went wrong."""
        own = Variables(self._state)
        own.ending = own.ending | condition
        if status is not None:
            own.fault = where(condition, _fault_code(status), own.fault)

    def _component(self, kind: type[C]) -> C:
        """The one of the method's `_constants` that has this class. Read as an attribute, it would pass for a value."""
        (found,) = (constant for constant in vars(self).values() if isinstance(constant, kind))
        return found

    def __setattr__(self, name: str, value: Operand) -> None:
        if name in vars(self) or hasattr(type(self), name):
            raise AttributeError(f"s.{name} belongs to the solver: choose another name")
        super().__setattr__(name, value)


def _fault_code(status: Status) -> int:
    if not isinstance(status, Status) or status in (Status.CONVERGED, Status.MAX_ITERATIONS):
        raise ValueError(f"a method can report a fault such as Status.BREAKDOWN, not {status!r}")
    return int(status.value)


class Method(ABC):
    """An iteration that solves `A x = r` from `x = 0`, for an `r` of unit norm.

    Its functions are traced, not called for each step: they record arithmetic that is then fused and compiled. The
    solver supplies the tolerance, the restarts and the verdict.
    """

    _minimises_residual: ClassVar[bool] = False
    _needs_hermitian_matrix: ClassVar[bool] = False
    _needs_definite_preconditioner: ClassVar[bool] = False
    _bears_rounding: ClassVar[bool] = False  # of `M @ r`: its x is made of the very vectors that it multiplies by A
    _pending_step: ClassVar[tuple[str, str] | None] = None  # the length and direction that s.x has yet to take

    @property
    def _name(self) -> str:
        return type(self).__name__.lower()

    @abstractmethod
    def start(self, s: MethodState) -> None:
        """Sets up a cycle. Given: `s.A`, `s.M`, `s.r` of unit norm, and `s.x = 0`."""

    @abstractmethod
    def step(self, s: MethodState) -> Value | float:
        """Takes one step, and returns an estimate of `‖r − A x‖`."""

    def finish(self, s: MethodState) -> None:  # noqa: B027 - most methods keep s.x up to date as they go
        """Leaves the cycle's answer in `s.x`."""

    def _error_and_residual(self, s: MethodState, steps: Value) -> tuple[Value, Value] | None:
        """At the end of a cycle of so many steps: a residual, after an estimate of the norm of the error behind it."""
        return None

    @property
    def _without_options(self) -> Method | None:
        """One that traces to the same program, given its `_constants`. None for a user's, which may read anything."""
        return type(self)() if type(self).__module__.startswith("itersolve.methods.") else None

    @property
    def _looks_at_values(self) -> bool:
        """Whether its constants depend on the matrix's values."""
        return False

    def _own_preconditioner(self, given: Preconditioner | None) -> Preconditioner | None:
        """What becomes `s.M`. A method that is built on one supplies it here."""
        return given

    def _constants(
        self, A: LinearOperator, M: SetUpPreconditioner, projection: Projection | None, dtype: DType
    ) -> dict[str, object]:
        """More attributes of `s`, made once for a matrix. They are components, or their leaves."""
        return {}

    def _period(self, rows: int) -> int | None:
        """The most steps in a cycle, if the method sets that."""
        return None
