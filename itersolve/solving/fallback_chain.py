"""The methods that a solver tries on its matrix, each set up when it is first needed, and kept up to date."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.libraries import dtype_held
from itersolve.gpu.transfer import as_host
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Nullspace
from itersolve.solving.advice import Tried
from itersolve.solving.candidates import checked_preconditioner, choose, is_auto
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.new_values import fetch_values, write_device_values, write_host_values
from itersolve.solving.request import Precision, Request, SolveOutcome
from itersolve.solving.target import Target
from itersolve.sparse.inputs import is_hermitian, working_dtype
from itersolve.sparse.pattern import Pattern
from itersolve.support import cache
from itersolve.support.handles import Cancellation
from itersolve.support.interrupts import uninterrupted


class FallbackChain:
    target: Target
    latest: CompiledSolve

    def __init__(
        self, A: LinearOperator, pattern: Pattern | None, nullspace: Nullspace | None, method: Any, M: Any
    ) -> None:
        self._A, self.pattern, self.nullspace, self._method = A, pattern, nullspace, method
        self.M = checked_preconditioner(A, method, M)
        self.candidates = choose(A, method, self.M)
        self._dtypes = [A.dtype, *(() if self.M is None else self.M._dtypes())]
        self._dtypes += [np.dtype(np.complex64)] * (nullspace is not None and nullspace.is_complex)
        self._compiled: dict[tuple[int, Precision], CompiledSolve] = {}
        self._ahead_of_host: CompiledSolve | None = None  # it was given values on the device
        self.shape, self.dtype, self.rows = A.shape, A.dtype, A.rows
        self.unreported = {"setup": 0.0, "compile": 0.0}

    @property
    def A(self) -> LinearOperator:
        self._catch_up()
        return self._A

    def _catch_up(self) -> None:
        if self._ahead_of_host is not None:
            fetch_values(self._ahead_of_host)
            self._ahead_of_host = None

    def precision(self, vectors: list[Vector], like: object) -> Precision:
        """For a solve on these vectors, whose `x` goes to the library of `like`."""
        working = working_dtype(*self._dtypes, *(vector.dtype for vector in vectors))
        return Precision(working, dtype_held(like, working))

    @property
    def is_automatic(self) -> bool:
        return is_auto(self._method)

    def tried(self, number: int, precision: Precision) -> Tried:
        """For a solve that ended with that choice."""
        last, A = self.candidates[number], self.A
        methods = [candidate.method for candidate in self.candidates[: number + 1]]
        lacks_symmetry = last.method._needs_hermitian_matrix and A.has_entries and not is_hermitian(A.matrix)
        has_nullspace = self.nullspace is not None
        return Tried(methods, self.is_automatic, last.preconditioner_name, has_nullspace, lacks_symmetry, *precision)

    def kind_with(self, values: Vector) -> tuple[bool, bool]:
        """All that the automatic choice would go by, if the matrix had these values."""
        A = self._with_values(values)
        with np.errstate(all="ignore"):
            return A.hermitian, A.has_positive_diagonal

    def compiled(self, number: int, precision: Precision) -> CompiledSolve:
        if (number, precision) not in self._compiled:
            with self._timed():
                compiled = CompiledSolve(self.A, self.nullspace, self.candidates[number], precision, self.target)
                self._compiled[number, precision] = compiled
        self.latest = self._compiled[number, precision]
        return self.latest

    def start(self, request: Request, cancellation: Cancellation, number: int = 0) -> Callable[[], list[SolveOutcome]]:
        """When a choice gives way, the next goes on from the best `x` with the iterations that are left."""
        finish = self.compiled(number, request.precision).start(request, cancellation)

        def complete() -> list[SolveOutcome]:
            outcome = finish()
            left = request.limits["maxiter"] - outcome.iterations
            # Another method cannot mend a NaN in the input.
            if (
                outcome.status in self.candidates[number].gives_way_after
                and left
                and math.isfinite(outcome.first_residual)
            ):
                rest = replace(request, x0=request.x, limits=request.limits | {"maxiter": left})
                return [outcome, *self.start(rest, cancellation, number + 1)()]
            return [outcome]

        return complete

    def replace_operator(self, A: LinearOperator, pattern: Pattern | None, policy: str) -> None:
        """If the new one is refused, nothing changes."""
        self._catch_up()
        precision = self.latest.precision
        with self._timed():
            candidates = choose(A, self._method, self.M)
            first = self._compiled.get((0, precision))
            if first is None or first.candidate != candidates[0]:
                first, change = CompiledSolve(A, self.nullspace, candidates[0], precision, self.target), None
            else:
                change = first.prepare(A, policy)
            with uninterrupted():
                if change is not None:
                    first.update(change)
                self._A, self.pattern, self.candidates = A, pattern, candidates
                self._keep_only(first)

    def replace_values(self, values: Vector, policy: str, stream: int | None) -> None:
        assert self.pattern is not None
        first = self.compiled(0, self.latest.precision)
        if first.takes_values and first.dtype == self.dtype and self.keeps_candidates(values):
            self._write_values(first, self.pattern, values, policy, stream)
        elif np.isfinite((A := self._with_values(values)).values).all():
            self.replace_operator(A, self.pattern, policy)
        else:  # nothing can be set up from these, and the next solve reports them
            self._catch_up()
            self._change_matrix_alone(first, A)

    def keeps_candidates(self, values: Vector) -> bool:
        if not self.is_automatic or not np.isfinite((A := self._with_values(values)).values).all():
            return True
        return choose(A, self._method, self.M) == self.candidates

    @uninterrupted()
    def _write_values(
        self, first: CompiledSolve, pattern: Pattern, values: Vector, policy: str, stream: int | None
    ) -> None:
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

    def give_up_table(self, first: CompiledSolve) -> None:
        """Stores the same matrix as full diagonals from now on."""
        self._change_matrix_alone(first, self.A.without_table())

    @uninterrupted()
    def _change_matrix_alone(self, first: CompiledSolve, A: LinearOperator) -> None:
        """The method and the preconditioner stay."""
        with self._timed():
            first.update(first.prepare(A, "keep"))
        self._A = first.A
        self._keep_only(first)

    def twin(self, values: Vector, precision: Precision) -> "FallbackChain":
        """Another, ready to solve in that type, for the matrix with these values."""
        twin = FallbackChain(self._with_values(values), self.pattern, self.nullspace, self._method, self.M)
        twin.target = self.target
        twin.compiled(0, precision)
        return twin

    def _with_values(self, values: Vector) -> LinearOperator:
        assert self.pattern is not None
        return self._A.with_matrix(self.pattern.with_values(self.pattern.gather(as_host(values), self.dtype)))

    def close(self) -> None:
        while self._compiled:
            self._compiled.popitem()[1].engine.close()

    def _keep_only(self, first: CompiledSolve) -> None:
        for compiled in self._compiled.values():
            if compiled is not first:
                compiled.engine.close()
        self._compiled, self.latest = {(0, first.precision): first}, first

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started, compiled_before = time.perf_counter(), cache.this_thread.seconds
        yield
        compiling = cache.this_thread.seconds - compiled_before
        self.unreported["compile"] += compiling
        self.unreported["setup"] += time.perf_counter() - started - compiling
