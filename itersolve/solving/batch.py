"""solve_many: one block per system where that wins, and otherwise each system's own way up the ladder."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.batch import MOST_ROWS, batch_kernel, run_batch
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.compiler.plan import PHASE_WORD
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.memory import DeviceMemory
from itersolve.gpu.transfer import as_host, compact_view, copy_in, from_host, read_into
from itersolve.methods.restart_loop import Accuracy, Answer
from itersolve.operators.adjoint import adjoint_operator
from itersolve.result import BatchResult, Status
from itersolve.solving import batch_prices
from itersolve.solving.accuracy import aim_for, carried_over, needs_more_work
from itersolve.solving.advice import Tried, what_was_tried
from itersolve.solving.candidates import Candidate
from itersolve.solving.changes import Changes
from itersolve.solving.compiled_solve import bound_plan
from itersolve.solving.escalation import first_rungs_patience
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.grouping import Grouping
from itersolve.solving.ladder import Course, Ladder
from itersolve.solving.request import NEVER, Request
from itersolve.solving.runs import Runs
from itersolve.support.dtypes import REAL, DType
from itersolve.support.handles import Cancellation

_BY_CODE = np.array([None, *sorted(Status, key=lambda status: status.value)])
_OUTCOME = ("status", "iterations", "residual", "first_norm", *Accuracy._fields)
Systems = NDArray[np.intp]


class Batch:
    """The request's vectors, and the values, have a first axis for the systems. No system affects another's result."""

    def __init__(
        self,
        ladder: Ladder,
        changes: Changes,
        request: Request,
        values: Vector | None,
        cancellation: Cancellation,
    ) -> None:
        self._ladder, self._changes, self._request, self._values = ladder, changes, request, values
        self._chain = ladder.chain if values is None else ladder.first  # other matrices may be easier than its own
        self._cancellation, self._count = cancellation, request.b.shape[0]
        self._codes, self._iterations = np.zeros((2, self._count), np.int64)
        self._residual, self._is_left = np.zeros(self._count), np.ones(self._count, bool)
        self.first_residuals = np.zeros(self._count)
        self.accuracy = np.zeros((len(Accuracy._fields), self._count))
        self._in_blocks: list[tuple[Candidate, Systems]] = []
        self._numbers = np.zeros(self._count, np.int64)  # of the candidate that each goes on with
        self._failures: dict[int, Course] = {}  # of those that went on one by one
        self._refusals: dict[int, ValueError] = {}
        self._own_ladder: Ladder | None = None

    def solve(self) -> BatchResult:
        """The queue must follow the vectors and the values."""
        request, queue = self._request, self._chain.A.queue
        may_fit = 0 < self._chain.A.rows <= MOST_ROWS and not self._chain.A.space.is_distributed
        if isinstance(queue, GpuQueue) and self._count > 1 and may_fit:
            for chain, systems in self._alike():
                self._solve_in_blocks(chain, systems, queue)
        share_a_matrix = self._values is None
        at_once = batch_prices.WIDEST_GROUP if share_a_matrix else 1
        with Grouping(self._request, self._cancellation, share_a_matrix) as grouping:
            for _, left in groupby(np.flatnonzero(self._is_left).tolist(), lambda k: k // at_once):
                grouping.complete({k: self._runs_of(k) for k in left})
        if len(self._refusals) == self._count > 0:  # then the fault is more likely in the options than in each matrix
            raise self._refusals[0]
        converged, status = self._codes == Status.CONVERGED.value, _BY_CODE[self._codes]
        return BatchResult(
            x=request.x, converged=converged, status=status, iterations=self._iterations, residual=self._residual
        )

    def tried_on(self, k: int) -> Tried | ValueError:
        """Or why its matrix was refused."""
        if k in self._refusals:
            return self._refusals[k]
        chain = self._chain
        if self._values is not None:
            chain = chain.for_operator(self._changes.with_values(chain.A, self._values[k]))
        candidates = [candidate for candidate, systems in self._in_blocks if k in systems]
        course = self._failures.get(k, Course([], {}))
        return what_was_tried(chain, candidates + course.candidates, self._request.precision, course.left_out)

    def close(self) -> None:
        if self._own_ladder is not None:
            self._own_ladder.abort()
            self._own_ladder.close()

    def _alike(self) -> Iterator[tuple[FallbackChain, Systems]]:
        """Systems for which the automatic choice is the same, with a chain whose matrices are those of all."""
        chain, every = self._chain, np.arange(self._count)
        if self._values is None:
            yield chain, every
        elif chain.candidates_take_any_values:
            A = self._changes.with_values(chain.A, self._values, self._count)
            if chain.method is not None and chain.nullspace is None:
                yield chain.for_operator(A), every
                return
            hermitian, positive = A.classified(tests_symmetry=A.told_hermitian is None)
            kinds = 2 * (hermitian & (A.told_hermitian is not False)) + positive
            # Without symmetry, a null space may be that of one system's adjoint and not of another's.
            for kind in np.unique(kinds if chain.nullspace is None else kinds[kinds >= 2]).tolist():
                A.hermitian, A.has_positive_diagonal = kind >= 2, kind % 2 == 1
                yield chain.for_operator(A), np.flatnonzero(kinds == kind)

    def _solve_in_blocks(self, chain: FallbackChain, systems: Systems, queue: GpuQueue) -> None:
        """If they fit, and that wins. The other systems get their starting guess as `x`."""
        request, candidate, stream, dtype = (
            self._request,
            chain.candidates[0],
            queue.stream,
            self._request.precision.working,
        )
        if chain is self._chain:
            engine = (chain.compiled_for_adjoint if request.is_adjoint else chain.compiled)(0, request.precision).engine
            plan, bindings = engine.plan, engine.bindings
        else:
            A = adjoint_operator(chain.A) if request.is_adjoint else chain.A
            M = candidate.set_up(A, dtype)
            _, _, plan, bindings, _ = bound_plan(candidate, A, M, chain.nullspace, request.precision, False)
        if not batch_prices.blocks_win(plan, bindings, queue.gpu, len(systems), self._values is None):
            return
        answer = f"integers[{plan.scalars['answer'].word}]"
        settle = (
            f"if {answer} != {Answer.LATEST.value}:",
            f"    solution[i] = best[i] if {answer} == {Answer.BEST.value} else 0",
        )
        if (kernel := batch_kernel(plan, bindings, queue.gpu, settle, _OUTCOME)) is None:
            return
        words = np.zeros(plan.words, np.int64)
        maxiter = request.limits["maxiter"]
        allowed = min(maxiter, first_rungs_patience(maxiter)) if self._ladder.escalates else maxiter
        for name, value in (request.limits | {"maxiter": allowed, "pause_at": NEVER}).items():
            words.view(plan.scalars[name].dtype)[plan.scalars[name].word] = value
        words[PHASE_WORD] = plan.phase("check")
        with queue.gpu.context, ExitStack() as held:
            nbytes = self._count * chain.A.rows * dtype.itemsize
            in_place = request.x if isinstance(request.x, DeviceArray) and _is_compact(request.x, dtype) else None
            x = held.enter_context(DeviceMemory(stream, nbytes)).address if in_place is None else in_place.view.address
            if request.x0 is None:
                stream.zero(x, nbytes)
            elif request.x0 is not in_place:
                copy_in(stream, x, dtype, request.x0)
            b = compact_view(stream, request.b, held, dtype).address
            outcomes = run_batch(kernel, bindings, queue, systems, words, (b, x), self._cancellation)
            if in_place is None:
                read_into(stream, x, dtype, request.x)
        (codes, iterations), (residual, first_residuals), accuracy = (
            outcomes[:2],
            *np.split(outcomes[2:].view(REAL), [2]),
        )
        self._codes[systems], self._iterations[systems], self._residual[systems] = codes, iterations, residual
        self.first_residuals[systems], self.accuracy[:, systems] = first_residuals, accuracy
        self._in_blocks.append((candidate, systems))
        self._numbers[systems] = goes_on = np.isin(codes, [status.value for status in candidate.gives_way_after])
        if chain.method is None:  # the ladder takes each up again where it is
            with np.errstate(all="ignore"):
                is_unfinished = needs_more_work(Accuracy(*accuracy), self._ladder.escalates)
            goes_on |= np.where(codes == Status.CONVERGED.value, is_unfinished, self._ladder.escalates)
        self._is_left[systems] = goes_on & (iterations < maxiter) & np.isfinite(residual)
        self._request = replace(request, x0=request.x)

    def _runs_of(self, k: int) -> Runs[None]:
        request, earlier = self._request, Accuracy(*self.accuracy[:, k].tolist())
        limits = request.limits | {"maxiter": request.limits["maxiter"] - int(self._iterations[k])}
        x0 = None if request.x0 is None else request.x0[k]
        aim = aim_for(earlier, self._ladder.escalates) if self._codes[k] == Status.CONVERGED.value else None
        one = replace(request, b=request.b[k], x0=x0, x=request.x[k], limits=limits, aim=aim)
        try:
            ladder = self._ladder_for(k)
        except ValueError as refusal:
            ladder, self._refusals[k] = None, refusal
        if ladder is None:
            self._codes[k], self._residual[k] = Status.NON_FINITE.value, _give_up(one)
            return
        course = yield from ladder.runs(one, is_in_batch=True, number=int(self._numbers[k]))
        last = course.outcomes[-1]
        if self._codes[k] == 0:
            self.first_residuals[k] = course.outcomes[0].first_residual
        self._codes[k], self._residual[k] = last.status.value, last.residual
        self.accuracy[:, k] = last.accuracy if aim is None else carried_over(earlier, last.accuracy)
        self._iterations[k] += sum(outcome.iterations for outcome in course.outcomes)
        if last.status is not Status.CONVERGED:
            self._failures[k] = course

    def _ladder_for(self, k: int) -> Ladder | None:
        """None if its values are not finite. The solver's own matrix stays as it is."""
        if self._values is None:
            return self._ladder
        A = self._changes.with_values((self._own_ladder or self._ladder).first.A, self._values[k])
        if not self._chain.can_set_up(A):
            return None
        if self._own_ladder is None:
            (ladder := self._ladder.for_operator(A)).first.compiled(0, self._request.precision)
            self._own_ladder = ladder
        else:
            self._own_ladder.replace_operator(A, "rebuild")
        return self._own_ladder


def _is_compact(array: DeviceArray, dtype: DType) -> bool:
    return array.dtype == dtype and array.view.layout == "C"


def _give_up(request: Request) -> float:
    """Sets x to zero, and returns the residual of that."""
    if isinstance(request.x, DeviceArray):
        from_host(request.x, np.zeros(request.x.shape))
    else:
        request.x[...] = 0
    return float(np.linalg.norm(as_host(request.b).astype(complex)))
