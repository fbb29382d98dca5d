"""Lends a `Solver` to solves with other matrices than its own. Only this module touches a solver's private state.

The solver gets its own matrix back at the next call that is not from here, so a run of such solves pays for no more
updates than it has different matrices.
"""

import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar, cast

import numpy as np

from itersolve.gpu.foreign_capture import beside_a_capture
from itersolve.gpu.libraries import dtype_held
from itersolve.gpu.stream import stream_handle
from itersolve.operators.linear_operator import LinearOperator, MatrixOperator
from itersolve.solving.request import Precision, default_limits
from itersolve.solving.solver import Solver
from itersolve.sparse.coordinates import ValueOrder
from itersolve.support.dtypes import DType
from itersolve.support.interrupts import relaying_interrupts

T = TypeVar("T")


class _Loan:
    """A solver's `Borrower`."""

    def __init__(self, solver: Solver) -> None:
        self._solver = weakref.ref(solver)
        self.own: LinearOperator | None = None  # while the solver has another
        self.thread: int | None = None  # that is calling it from here
        self.wait_for_queued_solves: Callable[[], None] = lambda: None

    def wait(self) -> None:
        if self.thread != threading.get_ident():
            self.wait_for_queued_solves()

    def give_back(self) -> None:
        if self.own is not None and self.thread is None:
            solver = cast(Solver, self._solver())
            # The call may be `record`, during a capture.
            with relaying_interrupts(), nullcontext() if solver._gpu is None else beside_a_capture(solver._gpu):
                _change_to(solver, self.own)
            self.own = None


class Lent:
    """The matrix of a forward solve with values. Those are kept for its derivatives, so this keeps nothing alive."""

    def __init__(self, matrix: LinearOperator) -> None:
        self.matrix = weakref.ref(matrix)


def _borrowing(solver: Solver, use: Callable[[_Loan], T]) -> T:
    """No other thread can use the solver meanwhile."""
    with solver._calls._lock:
        solver._calls.check_open()
        solver._calls.borrower = loan = cast(_Loan | None, solver._calls.borrower) or _Loan(solver)
        outer = loan.thread
        try:
            loan.thread = threading.get_ident()
            return use(loan)
        finally:
            loan.thread = outer


def _look_at(solver: Solver, look: Callable[[], T]) -> T:
    return _borrowing(solver, lambda _: solver._calls.call(look))


def operator_and_types(solver: Solver) -> tuple[LinearOperator, list[DType]]:
    """The types are those that a solve promotes with that of `b`."""
    return _look_at(solver, lambda: (solver._chain.A, solver._chain._dtypes))


def with_value_order(solver: Solver, use: Callable[[ValueOrder], T]) -> T:
    """`use` has the solver's queue to itself."""
    return _look_at(solver, lambda: use(solver._changes.value_order))


def check_values(solver: Solver, shape: tuple[int, ...], dtype: DType) -> None:
    """Refuses what `update` would, for values that are still being traced."""
    stand_in = np.broadcast_to(np.zeros((), dtype), shape)
    _look_at(solver, lambda: solver._changes.check_values(solver._chain.A, stand_in))


def wait_before_other_calls(solver: Solver, wait: Callable[[], None]) -> None:
    """For a framework that queues solves, and runs them later on a thread of its own."""
    _borrowing(solver, lambda loan: setattr(loan, "wait_for_queued_solves", wait))


def lend(
    solver: Solver, matrix: object, b: object, solve: Callable[[], T], *, is_derivative: bool, lent: Lent | None = None
) -> tuple[T, LinearOperator]:
    """Calls `solve` while the solver has that matrix. Also returns it, as an operator.

    `matrix` is an operator that the solver has had before, values as for `update`, or None for its own. If it still has
    what it was `lent` for those values, they need not even be compared.
    """

    def change(loan: _Loan) -> LinearOperator:
        if loan.own is None and solver._embedder is not None:
            solver._embedder.catch_up([], stream_handle(solver._stream))
        loan.own = own = loan.own or solver._chain.A
        if lent is None or lent.matrix() is not solver._chain.A:
            _change_to(solver, own if matrix is None else matrix)
        if solver._chain.A is own:
            loan.own = None
        return solver._chain.A

    def change_and_solve(loan: _Loan) -> tuple[T, LinearOperator]:
        with relaying_interrupts():
            present = solver._calls.call(lambda: change(loan), changes=True)
        guess, limits = solver._x0, solver._limits
        try:
            if is_derivative:
                solver._x0, solver._limits = None, relative_limits(limits)
            return solve(), present
        finally:
            solver._x0, solver._limits = guess, limits

    solver._refuse_during_capture("solve()", None, b)
    return _borrowing(solver, change_and_solve)


def relative_limits(limits: dict[str, Any]) -> dict[str, Any]:
    """For a derivative, whose right-hand side has another scale than `b`. An `rtol` of 0 gives way to the default."""
    return {name: value for name, value in limits.items() if name != "atol" and (name, value) != ("rtol", 0)}


def rtol_within_reach(solver: Solver, b: object) -> float | None:
    """Single precision's default, if the solver has no `rtol` and JAX will round `x` to that. Otherwise None."""
    held = dtype_held(b, np.dtype(np.float64))
    if held == np.float64 or "rtol" in solver._limits:
        return None
    return float(default_limits(Precision(held, held), 0)["rtol"])


def _change_to(solver: Solver, matrix: object) -> None:
    chain, embedder = solver._chain, solver._embedder
    if matrix is (present := chain.A):
        return
    try:
        with chain.clock.running():
            new = matrix if isinstance(matrix, LinearOperator) else _with_values(solver, present, matrix)
        if new is not present:
            if embedder is not None:
                embedder.prepare_update(is_replaced=True)
            solver._ladder.replace_operator(new, "refresh")
            if embedder is not None:
                embedder.note_update()
    finally:
        present.queue.wait()


def _with_values(solver: Solver, present: LinearOperator, values: object) -> LinearOperator:
    """The present one, if it has these values. Comparing them costs far less than a refresh."""
    view = solver._changes.checked_values(present, values)
    present.queue.follow([view], stream_handle(solver._stream))
    new = solver._changes.with_values(present, view)
    assert isinstance(present, MatrixOperator)
    return present if new.matrix.equals(present.matrix) else new
