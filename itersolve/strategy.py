"""The methods that a solver tries on its matrix, each set up when it is first needed, and kept up to date."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from itersolve import cache
from itersolve.attempt import Attempt
from itersolve.choice import checked_preconditioner, choose
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.transfer import as_host
from itersolve.guards import uninterrupted
from itersolve.handles import Cancellation
from itersolve.new_values import fetch_values, write_device_values, write_host_values
from itersolve.operators.inputs import working_dtype
from itersolve.operators.nullspace import Nullspace
from itersolve.operators.pattern import Pattern
from itersolve.operators.system import System
from itersolve.request import Outcome, Request
from itersolve.target import Target


class Strategy:
    target: Target
    latest: Attempt

    def __init__(self, A: System, pattern: Pattern | None, nullspace: Nullspace | None, method: Any, M: Any) -> None:
        self._A, self.pattern, self.nullspace, self._method = A, pattern, nullspace, method
        self.M = checked_preconditioner(A, method, M)
        self.choices = choose(A, method, self.M)
        self._dtypes = [A.dtype, *(() if self.M is None else self.M._dtypes())]
        self._dtypes += [np.dtype(np.complex64)] * (nullspace is not None and nullspace.is_complex)
        self._attempts: dict[tuple[int, np.dtype[Any]], Attempt] = {}
        self._ahead_of_host: Attempt | None = None  # it was given values on the device
        self.shape, self.dtype, self.rows = A.shape, A.dtype, A.rows
        self.unreported = {"setup": 0.0, "compile": 0.0}

    @property
    def A(self) -> System:
        self._catch_up()
        return self._A

    def _catch_up(self) -> None:
        if self._ahead_of_host is not None:
            fetch_values(self._ahead_of_host)
            self._ahead_of_host = None

    def promote(self, vectors: list[Vector]) -> np.dtype[Any]:
        return working_dtype(*self._dtypes, *(vector.dtype for vector in vectors))

    def attempt(self, number: int, dtype: np.dtype[Any]) -> Attempt:
        if (number, dtype) not in self._attempts:
            with self._timed():
                self._attempts[number, dtype] = Attempt(
                    self.A, self.nullspace, self.choices[number], dtype, self.target
                )
        self.latest = self._attempts[number, dtype]
        return self.latest

    def start(self, request: Request, cancellation: Cancellation, number: int = 0) -> Callable[[], list[Outcome]]:
        """When a choice gives way, the next goes on from the best `x` with the iterations that are left."""
        finish = self.attempt(number, request.x.dtype).start(request, cancellation)

        def complete() -> list[Outcome]:
            outcome = finish()
            left = request.limits["maxiter"] - outcome.iterations
            # Another method cannot mend a NaN in the input.
            if (
                outcome.status in self.choices[number].gives_way_after
                and left
                and math.isfinite(outcome.first_residual)
            ):
                rest = replace(request, x0=request.x, limits=request.limits | {"maxiter": left})
                return [outcome, *self.start(rest, cancellation, number + 1)()]
            return [outcome]

        return complete

    def replace_system(self, A: System, pattern: Pattern | None, policy: str) -> None:
        """If the new one is refused, nothing changes."""
        self._catch_up()
        dtype = self.latest.dtype
        with self._timed():
            choices = choose(A, self._method, self.M)
            first = self._attempts.get((0, dtype))
            if first is None or first.choice != choices[0]:
                first, change = Attempt(A, self.nullspace, choices[0], dtype, self.target), None
            else:
                change = first.prepare(A, policy)
            with uninterrupted():
                if change is not None:
                    first.update(change)
                self._A, self.pattern, self.choices = A, pattern, choices
                self._keep_only(first)

    def replace_values(self, values: Vector, policy: str, stream: int | None) -> None:
        assert self.pattern is not None
        first = self.attempt(0, self.latest.dtype)
        if first.takes_values and first.dtype == self.dtype:
            self._write_values(first, self.pattern, values, policy, stream)
        elif np.isfinite((A := self._with_values(values)).values).all():
            self.replace_system(A, self.pattern, policy)
        else:  # nothing can be set up from these, and the next solve reports them
            self._catch_up()
            self._change_matrix_alone(first, A)

    @uninterrupted()
    def _write_values(self, first: Attempt, pattern: Pattern, values: Vector, policy: str, stream: int | None) -> None:
        if isinstance(values, DeviceArray) and self.target.gpu is not None:
            if not write_device_values(first, pattern, values, policy, stream):
                self.give_up_table(first)
                write_device_values(first, pattern, values, policy, stream)
            self._ahead_of_host = first
        else:
            self._catch_up()  # a scaling that is kept may be ahead on the device too
            write_host_values(first, pattern, as_host(values), policy)
            self._A = first.A
        self._keep_only(first)

    def give_up_table(self, first: Attempt) -> None:
        """Stores the same matrix as full diagonals from now on."""
        self._change_matrix_alone(first, self.A.without_table())

    @uninterrupted()
    def _change_matrix_alone(self, first: Attempt, A: System) -> None:
        """The method and the preconditioner stay."""
        with self._timed():
            first.update(first.prepare(A, "keep"))
        self._A = first.A
        self._keep_only(first)

    def twin(self, values: Vector, dtype: np.dtype[Any]) -> "Strategy":
        """Another, ready to solve in that type, for the matrix with these values."""
        twin = Strategy(self._with_values(values), self.pattern, self.nullspace, self._method, self.M)
        twin.target = self.target
        twin.attempt(0, dtype)
        return twin

    def _with_values(self, values: Vector) -> System:
        assert self.pattern is not None
        return self._A.with_matrix(self.pattern.with_values(self.pattern.gather(as_host(values), self.dtype)))

    def close(self) -> None:
        while self._attempts:
            self._attempts.popitem()[1].engine.close()

    def _keep_only(self, first: Attempt) -> None:
        for attempt in self._attempts.values():
            if attempt is not first:
                attempt.engine.close()
        self._attempts, self.latest = {(0, first.dtype): first}, first

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started, compiled_before = time.perf_counter(), cache.this_thread.seconds
        yield
        compiling = cache.this_thread.seconds - compiled_before
        self.unreported["compile"] += compiling
        self.unreported["setup"] += time.perf_counter() - started - compiling
