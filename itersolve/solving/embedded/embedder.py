"""Makes a solver's embedded solves, and keeps them and the solver on the same matrix."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import cast

import numpy as np

from itersolve.backends.cuda.queue import GpuQueue
from itersolve.gpu.arrays import Vector
from itersolve.gpu.foreign_capture import Lease, current_streams
from itersolve.gpu.values import Value, view_of
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.result import Result
from itersolve.solving.advice import warn_of_doubt, warn_of_failure, what_was_tried
from itersolve.solving.changes import Changes
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.embedded.operands import Operands, checked_precision
from itersolve.solving.embedded.refresh import Refresh, check_refreshable
from itersolve.solving.embedded.solve import EmbeddedSolve, Options, System
from itersolve.solving.ladder import Ladder
from itersolve.solving.request import Precision, Request, default_limits
from itersolve.solving.results import result_of
from itersolve.sparse.matrix import SparseMatrix
from itersolve.support.handles import Cancellation

_SECONDS_FOR_THE_DRIVER = 0.2  # to report that a graph has been destroyed


class Embedder:
    """Once a graph has brought values, all embedded solves share one `Refresh`, and the solver follows it lazily."""

    def __init__(
        self, ladder: Ladder, changes: Changes, limits: dict[str, float], guess: Vector | None, warns: bool
    ) -> None:
        """The limits are those that the solver was given."""
        self._ladder, self._changes, self._options = ladder, changes, Options(limits, guess, warns)
        self._refresh: Refresh | None = None
        self._refresh_stands_for: System | None = None
        self.solves = weakref.WeakSet[EmbeddedSolve]()
        self.leases: list[Lease] = []  # of the recordings

    def solve_for(self, given: Operands[Value], old: EmbeddedSolve | None) -> EmbeddedSolve:
        """The old one, if it still has the solver's matrix and method. Ask for those with values first."""
        chain = self._ladder.chain
        if chain.target.gpu is None:
            raise ValueError('the solver is on the CPU, and a graph needs one that was made with device="cuda"')
        system = self._system(self.precision_for(given), given.values is not None)
        guess = self._options.guess if given.x0 is None else None
        if isinstance(guess, np.ndarray) and view_of(guess).overlaps(view_of(cast(Vector, given.out))):
            raise ValueError("out is the solver's own x0, which is read once in a run: give it here as x0= too")
        if old is not None and old.system == system and (guess is None or old.has_present_guess):
            return old
        _check_needs_no_host(compiled := chain.compiled(0, system.precision))
        # Here the one kernel cannot return now and then, as a display's watchdog would require.
        is_persistent = compiled.engine.mode == "persistent" and not chain.target.gpu.attribute("KERNEL_EXEC_TIMEOUT")
        options = self._options._replace(limits=default_limits(system.precision, chain.A.rows) | self._options.limits)
        self.solves.add(solve := EmbeddedSolve(chain, system, options, is_persistent))
        return solve

    def precision_for(self, given: Operands[Value]) -> Precision:
        return checked_precision(given, self._ladder.chain, self._changes, self._options.guess)

    def solve_on_host(self, given: Operands[Value], label: str, failed: str, cancellation: Cancellation) -> Result:
        """For Numba's simulator, where the arrays are in host memory. It refuses what a graph would."""
        chain, precision = self._ladder.chain, self.precision_for(given)
        out, b, x0, values, rtol = cast(Operands[Vector], given)
        assert out is not None and b is not None
        _check_needs_no_host(compiled := chain.compiled(0, precision))
        if values is not None:
            check_refreshable(compiled, self._changes.value_order)
            self._ladder.replace_operator(self._changes.with_values(chain.A, values, is_checked=False), "refresh")
            compiled = (chain := self._ladder.chain).compiled(0, precision)
        limits = default_limits(precision, chain.A.rows) | self._options.limits
        limits |= {} if rtol is None else {"rtol": np.asarray(rtol).item()}
        request = Request(b, self._options.guess if x0 is None else x0, out, precision, limits, False, None)
        outcome = compiled.start(request, cancellation)()
        result = result_of([outcome], out, "cpu", compiled.engine.mode, {})
        if self._options.warns and not result.converged:
            tried = what_was_tried(chain, [compiled.candidate], precision, {})
            warn_of_failure(result, outcome.first_residual, outcome.tolerance, tried, failed)
        elif self._options.warns:
            warn_of_doubt(outcome.accuracy, chain, f"{label}: ")
        return result

    def _system(self, precision: Precision, brings_values: bool) -> System:
        if (refresh := self._refresh) is not None and self._is_outdated(refresh, precision):
            self._take_values(refresh)
            self._refresh = refresh = None
        if refresh is None and not brings_values:
            return self._own(precision)
        if refresh is None:
            if self._is_recorded(_SECONDS_FOR_THE_DRIVER):
                raise ValueError(
                    "the solver has been recorded without values=, and that graph would keep the old matrix: "
                    "record the solve with values first, or use another Solver"
                )
            self._refresh = refresh = Refresh(self._ladder.chain.compiled(0, precision), self._changes.value_order)
            self._refresh_stands_for = self._own(precision)
        if refresh.precision != precision:
            raise TypeError(
                f"a graph refreshes this solver for {refresh.precision.working}, and this solve is in "
                f"{precision.working}: use a Solver for each"
            )
        refresh.check_not_running()
        return System(refresh.A, refresh.M, refresh.candidate, precision, refresh)

    def _is_outdated(self, refresh: Refresh, precision: Precision) -> bool:
        if self._is_recorded():
            return False
        if refresh.precision != precision and not any(solve.system.refresh is refresh for solve in self.solves):
            return True
        return self._own(refresh.precision) != self._refresh_stands_for  # a solve on the host has rebuilt or escalated

    def _own(self, precision: Precision) -> System:
        compiled = self._ladder.chain.compiled(0, precision)
        return System(compiled.A, compiled.M, compiled.candidate, precision)

    def catch_up(self, vectors: list[Vector], stream: int | None) -> None:
        """Gives the solver the values that a graph has brought, as `update` would have."""
        if (refresh := self._refresh) is None:
            return
        queue = refresh.A.queue
        assert isinstance(queue, GpuQueue)
        queue.follow(vectors, stream)
        for current in current_streams(queue.gpu):  # where a replay may still be queued
            queue.follow([], current)
        self._take_values(refresh)

    def _take_values(self, refresh: Refresh) -> None:
        A, queue = self._ladder.chain.A, refresh.A.queue
        assert isinstance(A, MatrixOperator) and isinstance(queue, GpuQueue)
        with refresh.lock:
            refresh.follow_last_use(queue.stream)
            if queue.read(refresh.has_run)[0]:
                matrix = SparseMatrix(refresh.order.pattern, queue.take(refresh.values, A.dtype))
                self._ladder.replace_operator(A.with_matrix(matrix, is_checked=False), "refresh")
                self._refresh_stands_for = self._own(refresh.precision)
                refresh.forget_runs()

    def prepare_update(self, is_replaced: bool) -> None:
        """It may refuse. Values from a graph that the preconditioner cannot take must not stop their replacement."""
        if self._refresh is not None:
            self._refresh.check_not_running()
        if self._is_recorded(_SECONDS_FOR_THE_DRIVER):
            raise ValueError(
                "the solver is recorded in a graph, which an update would not reach. Delete the graph first, or "
                "change what it reads: the values= of record(), or an Operator's device args"
            )
        with suppress(*[ValueError] * is_replaced):
            self.catch_up([], None)

    def note_update(self) -> None:
        self._refresh = self._refresh_stands_for = None

    def _is_recorded(self, patience: float = 0.0) -> bool:
        while self.leases and self.leases[-1].end_if_due(patience):
            self.leases.pop()
        return bool(self.leases)


def _check_needs_no_host(compiled: CompiledSolve) -> None:
    if compiled.engine.plan.has_opaque_stages:
        raise ValueError(
            "A or M is a Python matvec, which runs on the host, so a graph cannot hold the solve: use a matrix, or "
            "an Operator with a row function"
        )
