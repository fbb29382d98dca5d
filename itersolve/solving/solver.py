"""Solver: checks its arguments, and hands one solve at a time to its ladder."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any, NoReturn, Self, cast

from itersolve.gpu.foreign_capture import beside_a_capture, end_due_leases
from itersolve.gpu.libraries import note_write
from itersolve.gpu.stream import stream_handle
from itersolve.operators.function import Operator
from itersolve.operators.given import as_given_operator, is_opaque, rows_of, shape_of_x
from itersolve.operators.nullspace import Nullspace
from itersolve.preconditioners.names import checked_preconditioner
from itersolve.result import BatchResult, Result
from itersolve.solving.advice import warn_for_spsolve
from itersolve.solving.candidates import checked_method
from itersolve.solving.changes import Changes
from itersolve.solving.columns import has_columns, transposed
from itersolve.solving.embedded.embedder import Embedder
from itersolve.solving.embedded.operands import Operands
from itersolve.solving.embedded.recording import Recording, device_operands, refuse_during_capture, stream_to_record_on
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.inverse import inverse_operator, is_cupys
from itersolve.solving.ladder import Ladder
from itersolve.solving.many import solve_batch
from itersolve.solving.progress import with_progress_bar
from itersolve.solving.request import Progress, Request, checked_limits, default_limits
from itersolve.solving.results import result_of, warn_if_needed
from itersolve.solving.set_up_clock import SetUpClock
from itersolve.solving.target import choose_target, cpu_answers_sooner, where_the_data_is
from itersolve.solving.transposed import Trans
from itersolve.solving.vectors import Vectors, Views, as_given, checked_rows, columns_as_rows, expected_vectors
from itersolve.sparse.inputs import checked_vector
from itersolve.support.checks import check_flag, check_name
from itersolve.support.compilations import get_ready_if_cache_is_empty
from itersolve.support.dtypes import DType, working_dtype
from itersolve.support.handles import CallLock, Cancellation, Handle, Start
from itersolve.support.interrupts import relaying_interrupts
from itersolve.support.profiles import Profile, Stopwatch


class Solver:
    """Sets a matrix up once, for any number of solves. It takes the keywords of `solve`, and keeps a copy of `A`."""

    _new_changes, _new_ladder, _new_vectors = Changes, Ladder, Vectors  # a distributed solver has its own kinds

    def __init__(
        self,
        A: Any,
        *,
        method: Any = "auto",
        M: Any = "auto",
        x0: Any = None,
        rtol: float | None = None,
        atol: float = 0.0,
        maxiter: int | None = None,
        hermitian: bool | None = None,
        nullspace: Any = None,
        device: str = "auto",
        mode: str = "auto",
        unroll: int | str = "auto",
        history: bool = False,
        progress: bool = False,
        warn: bool = True,
        stream: Any = None,
        _expecting: tuple[Any, ...] = (),  # right-hand sides that decide the type and the device
        _once: bool = False,  # no other solve will follow, so A need not be copied
        _batch_dtype: DType | None = None,  # a batch will bring values of this type, and only the pattern of A counts
        _for_spsolve: bool = False,  # which has its own warning
    ) -> None:
        with (clock := SetUpClock()).running():
            self._limits = checked_limits(rtol, atol, maxiter)
            self._history, self._warn = check_flag("history", history), check_flag("warn", warn)
            self._stream, self._progress, self._x0 = stream, check_flag("progress", progress), x0
            self._is_for_spsolve = _for_spsolve
            handle = stream_handle(stream)
            hermitian = None if hermitian is None else check_flag("hermitian", hermitian)
            given = as_given_operator(A, "A")
            self._has_cupys_data, self._shape = is_cupys(given), shape_of_x(given)
            vectors, solves = expected_vectors(_expecting, x0, self._shape)
            known_null = None if nullspace is None else self._nullspace_of(nullspace, rows_of(given))
            named = checked_method(method)
            has_diagonal = not isinstance(given, Operator) or given._diagonal is not None
            preconditioner = checked_preconditioner(M, automatic=named is None and has_diagonal)

            operators = [given, *(() if preconditioner is None else preconditioner._operators())]
            if isinstance(device, str) and device == "auto":
                device = where_the_data_is(operators, vectors, expects_b=bool(_expecting))
                if device == "auto" and _once and cpu_answers_sooner(given, mode, unroll, solves):
                    device = "cpu"
            if not isinstance(given, Operator):
                get_ready_if_cache_is_empty()
            target = choose_target(device, mode, unroll, any(map(is_opaque, operators)), self._history)
            refuse_during_capture(target.gpu, handle, next(iter(_expecting), None), "solve()" if _once else "Solver()")

        self._calls, self._vectors, self._changes = CallLock("Solver"), self._new_vectors(), self._new_changes()
        self._gpu, self._embedder = target.gpu, cast(Embedder | None, None)
        with relaying_interrupts(), ExitStack() as undo:
            with clock.running():
                queue = undo.enter_context(closing(target.new_queue()))
                queue.follow([], handle)
                dtype = given.dtype if _batch_dtype is None else working_dtype(given.dtype, _batch_dtype)
                operator = self._changes.first(
                    given, queue, hermitian, dtype, borrow=_once, checks_values=_batch_dtype is None
                )
                preconditioner = preconditioner and preconditioner._placed_beside(operator)
            chain = FallbackChain(operator, known_null, named, preconditioner, target, clock)
            is_automatic = named is None and isinstance(M, str) and M == "auto"
            self._ladder = self._new_ladder(chain, escalates=is_automatic and operator.has_entries)
            if _batch_dtype is None:
                undo.callback(chain.close)
                chain.compiled(0, chain.precision(vectors, like=_expecting[0] if _expecting else None))
            if not _once:
                queue.wait()
            undo.pop_all()

    def __new__(cls, A: Any = None, *others: Any, **options: Any) -> Self:
        is_distributed = cls is Solver and hasattr(A, "_solver_class")
        return object.__new__(A._solver_class() if is_distributed else cls)

    update_wrapper(__new__, __init__, assigned=())  # or help() would show the class with the former's signature

    def _nullspace_of(self, given: object, rows: int) -> Nullspace:
        return Nullspace(given, rows)

    @property
    def _chain(self) -> FallbackChain:
        """The one that ran last."""
        return self._ladder.running

    def solve(
        self,
        b: Any,
        x0: Any = None,
        *,
        trans: str = "N",
        rtol: float | None = None,
        atol: float | None = None,
        maxiter: int | None = None,
        out: Any = None,
        warn: bool | None = None,
        stream: Any = None,
    ) -> Result:
        """Solves `A x = b`. A keyword left as None keeps the value that the solver was given.

        With `out`, which may be `x0`, the solution is written there. `trans="T"` solves with the transpose of `A`, and
        "H" with its conjugate transpose. Both share the set-up. A `b` of shape `(n, k)` gives a `BatchResult`.
        """
        limits = checked_limits(rtol, atol, maxiter)
        start: Start[Result] = self._starter(b)(b, x0, limits, trans, out=out, warn=warn, stream=stream)
        return self._calls.run(start, self._abort)

    def submit(
        self,
        b: Any,
        x0: Any = None,
        *,
        trans: str = "N",
        rtol: float | None = None,
        atol: float | None = None,
        maxiter: int | None = None,
        out: Any = None,
        warn: bool | None = None,
        stream: Any = None,
    ) -> Handle[Result]:
        """As `solve`, without waiting. Leave `b` and `x0` unchanged until the handle is done."""
        limits = checked_limits(rtol, atol, maxiter)
        return self._calls.submit(
            self._starter(b)(b, x0, limits, trans, out=out, warn=warn, stream=stream), self._abort
        )

    def solve_many(
        self,
        B: Any,
        *,
        values: Any = None,
        x0: Any = None,
        trans: str = "N",
        rtol: float | None = None,
        atol: float | None = None,
        maxiter: int | None = None,
        warn: bool | None = None,
        stream: Any = None,
    ) -> BatchResult:
        """Solves for each `B[k]`, with the matrix's values taken from `values[k]` if those are given."""
        limits = checked_limits(rtol, atol, maxiter)
        start = self._start_batch(B, x0, limits, trans, values=values, warn=warn, stream=stream)
        return self._calls.run(start, self._abort)

    def as_linear_operator(self) -> Any:
        """`A⁻¹` as SciPy's `LinearOperator`, or as CuPy's if `A` is CuPy's. A solve that fails there always warns."""
        A, dtype = self._calls.call(lambda: (self._chain.A, self._chain.precision([], like=None).working))
        return inverse_operator(self, A.shape, dtype, self._has_cupys_data)

    def record(self, b: Any, *, out: Any, x0: Any = None, values: Any = None, stream: Any = None) -> Recording:
        """Adds a solve to the capture that is under way on the stream, which by default is the current one.

        Each replay reads and writes these device arrays. With `values`, it first refreshes the matrix and the
        preconditioner. The value returned has `result()`, for the latest replay.
        """
        if (gpu := self._gpu) is None:
            raise ValueError('record() needs a solver on a GPU, and this one is on the CPU: make it with device="cuda"')
        stream = self._or_own(stream)
        handle = stream_to_record_on(gpu, stream_handle(stream), out)
        given = device_operands(out, b, x0, values)

        def add() -> Recording:
            with beside_a_capture(gpu):
                end_due_leases()
                recording = Recording(self._embedding.solve_for(Operands(*given), None), given, stream, handle)
                self._embedding.leases.append(recording._lease)
            note_write(out)
            return recording

        with relaying_interrupts():
            return self._calls.call(add)

    def update(self, A: Any = None, *, values: Any = None, args: Any = None, M: str = "refresh") -> None:
        """Changes the matrix or the operator. If the change is refused, the solver stays as it was.

        Args:
            A: Any matrix of the same shape, or another operator.
            values: New values, in the order of the `data` of the matrix that the solver was made with.
            args: New `args` for an Operator.
            M: "refresh" recomputes the preconditioner, but keeps multigrid's transfer operators. "rebuild" starts
                afresh, and "keep" leaves it alone.
        """
        check_name("M", M, ("refresh", "keep", "rebuild"))
        if sum(given is not None for given in (A, values, args)) > 1:
            raise ValueError("update takes one of A, values and args at a time")
        self._refuse_during_capture("update()", None, values)

        def change() -> None:
            if self._embedder is not None:
                self._embedder.prepare_update(is_replaced=A is not None or values is not None)
            chain, changes = self._chain, self._changes
            new, queue = chain.A, chain.A.queue
            try:
                with chain.clock.running(), chain.A.together():
                    view = None if values is None else changes.checked_values(chain.A, values)
                    queue.follow([] if view is None else [view], stream_handle(self._stream))
                    if view is not None:
                        new = changes.with_values(chain.A, view)
                    elif args is not None:
                        new = changes.with_args(chain.A, args)
                    elif A is not None:
                        new = changes.with_operator(chain.A, as_given_operator(A, "A"))
                self._ladder.replace_operator(new, M)
                if self._embedder is not None:
                    self._embedder.note_update()
            finally:
                queue.wait()

        with relaying_interrupts():
            self._calls.call(change, changes=True)

    def profile(self, b: Any, x0: Any = None, *, maxiter: int | None = None) -> Profile:
        """Solves, and returns each stage's time, count and share."""
        stopwatch, limits = Stopwatch(), checked_limits(None, None, maxiter)
        self._calls.run(self._start(b, x0, limits, warn=False, stopwatch=stopwatch), self._abort)
        return stopwatch.profile()

    def explain(self) -> str:
        """The stages, the bytes that each moves, the memory held and the generated source."""
        return self._calls.call(lambda: self._chain.latest.explain())

    def close(self) -> None:
        """Cancels a solve that is under way, and frees the solver's memory now rather than when it is dropped."""
        self._calls.close(self._release)

    def _release(self) -> None:
        if "_ladder" in vars(self):
            self._ladder.close()
            end_due_leases()
            if self._embedder is None or not self._embedder.solves:  # otherwise the last of them frees the matrix
                self._chain.A.queue.close()
            del self._ladder, self._x0, self._vectors, self._changes, self._embedder

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Solver cannot be pickled or copied, because it holds compiled code and memory at fixed addresses: "
            "pass the matrix and the options, and make another"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _or_own(self, stream: Any) -> Any:
        return self._stream if stream is None else stream

    def _guess(self, x0: Any, system: Trans) -> Any:
        """The solver's own is for `A`, and not for its transpose."""
        return self._x0 if x0 is None and not system.is_transposed else x0

    def _request(self, views: Views, limits: dict[str, Any], stream: Any, batch: bool = False) -> Request:
        b, x0, x, precision = views
        handle = stream_handle(self._or_own(stream))
        if self._embedder is not None:
            self._embedder.catch_up([b], handle)
        limits = default_limits(precision, self._chain.A.rows) | self._limits | limits
        return Request(b, x0, x, precision, limits, self._history and not batch, handle)

    def _refuse_during_capture(self, what: str, stream: Any, array: Any) -> None:
        """Before the call takes its turn: the clean-up after a failure there would end the capture."""
        refuse_during_capture(self._gpu, stream_handle(self._or_own(stream)), array, what)

    def _starter(self, b: Any) -> Callable[..., Start[Any]]:
        return partial(self._start_batch, in_columns=True) if has_columns(b, self._shape) else self._start

    def _start(
        self,
        b: Any,
        x0: Any,
        limits: dict[str, Any],
        trans: str = "N",
        *,
        out: Any = None,
        warn: Any = None,
        stream: Any = None,
        **hooks: Any,
    ) -> Start[Result]:
        warn, system = self._warn if warn is None else check_flag("warn", warn), Trans.checked(trans)
        self._refuse_during_capture("solve()", stream, b)

        def start(cancellation: Cancellation) -> Callable[[], Result]:
            started = time.perf_counter()
            request = self._request(self._vectors.checked(self._chain, b, self._guess(x0, system), out), limits, stream)
            chain = self._chain  # only now: values from a graph may have brought another
            request = system.restated(replace(request, **hooks) if hooks else request, chain.A)
            earlier_set_up = chain.clock.total
            note_write(out)
            finish = self._ladder.start(request, cancellation)

            def complete() -> Result:
                course = with_progress_bar(finish, lambda: self._chain.latest) if self._progress else finish()
                system.finish(request, chain.A)
                timings = chain.clock.take()
                timings["solve"] = time.perf_counter() - started - (sum(timings.values()) - earlier_set_up)
                x = as_given(request.x, b) if out is None else out
                engine = self._chain.latest.engine
                result = result_of(course.outcomes, x, engine.device, engine.mode, timings)
                if self._is_for_spsolve:
                    first_residual = course.outcomes[0].first_residual
                    warn_for_spsolve([result.status], result.residual, first_residual, request.precision.returned)
                elif warn:
                    warn_if_needed(result, course, chain, request.precision, system.context)
                return result

            return complete

        return start

    def _start_batch(
        self,
        B: Any,
        x0: Any,
        limits: dict[str, Any],
        trans: str,
        *,
        warn: Any,
        stream: Any,
        values: Any = None,
        out: Any = None,
        in_columns: bool = False,
    ) -> Start[BatchResult]:
        warn, system = self._warn if warn is None else check_flag("warn", warn), Trans.checked(trans)
        self._refuse_during_capture("solve()" if in_columns else "solve_many()", stream, B)

        def start(cancellation: Cancellation) -> Callable[[], BatchResult]:
            chain, guess = self._chain, self._guess(x0, system)
            views = columns_as_rows(chain, B, guess, out) if in_columns else checked_rows(chain, B, x0)
            request = self._request(views, limits, stream, batch=True)
            checked = None if values is None else self._changes.checked_values(chain.A, values, request.b.shape[0])
            note_write(out)
            # Here, because a submitted batch goes on in a thread that has other current streams.
            chain.A.queue.follow([v for v in (*views[:3], checked) if v is not None], request.stream)

            def answer() -> Any:
                return as_given(transposed(request.x) if in_columns else request.x, B) if out is None else out

            solve = partial(solve_batch, trans=system, answer=answer, warns=warn, is_for_spsolve=self._is_for_spsolve)
            return partial(solve, self._ladder, self._changes, request, checked, cancellation)

        return start

    def _solve_watched(self, b: Any, x0: Any, watch: Callable[[Progress], None]) -> Result:
        """Returns to the host after each iteration but the last."""
        return self._calls.run(self._start(b, x0, {}, watch=watch), self._abort)

    @property
    def _embedding(self) -> Embedder:
        """Use it in a call that has its turn."""
        if self._embedder is None:
            guess = None if self._x0 is None else checked_vector(self._x0, "x0", self._chain.A.shape)
            self._embedder = Embedder(self._ladder, self._changes, self._limits, guess, self._warn)
        return self._embedder

    def _stay_on_this_rung(self) -> None:
        self._ladder.escalates = False

    def _abort(self) -> None:
        self._ladder.abort()
