"""solve_many: a block for each system where that fits, and otherwise one system after another."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.backends.cuda.batch import fits_in_blocks
from itersolve.backends.cuda.engine import CudaEngine
from itersolve.backends.cuda.values import Destination
from itersolve.compiler.plan import PHASE_WORD
from itersolve.compiler.stage_writer import Copy
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.memory import DeviceMemory
from itersolve.gpu.transfer import as_host, compact_view, copy_in, from_host, read_into
from itersolve.result import BatchResult, Status
from itersolve.solving.advice import Tried
from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.fallback_chain import FallbackChain
from itersolve.solving.request import NEVER, Request
from itersolve.support.handles import Cancellation

_BY_CODE = np.array([None, *sorted(Status, key=lambda status: status.value)])


def solve_batch(
    chain: FallbackChain, request: Request, values: Vector | None, cancellation: Cancellation
) -> tuple[BatchResult, Tried | None]:
    """The request's vectors have a first axis for the systems. It also returns what the first failure tried."""
    count, maxiter = request.b.shape[0], request.limits["maxiter"]
    codes, iterations, residual = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros(count)
    is_left, tried = np.ones(count, bool), dict[int, Tried]()
    for group in _groups_that_choose_alike(chain, values, count):
        with _chain_like(chain, None if values is None else values[int(group[0])], request) as own:
            if own is None or not _suits_blocks(
                own, compiled := own.compiled(0, request.precision), len(group), values
            ):
                continue
            if values is not None and compiled.has_table:
                own.give_up_table(compiled)  # the systems share a kernel, and each has rows of its own
            outcomes = _solve_in_blocks(own, compiled, request, values, group, cancellation)
            codes[group], iterations[group], residual[group] = (column[group] for column in outcomes)
            gives_way = np.isin(codes, [status.value for status in compiled.candidate.gives_way_after])
            is_left[group] = (gives_way & (iterations < maxiter) & np.isfinite(residual))[group]
            request = replace(request, x0=request.x)
            if (failures := group[~is_left[group] & (codes[group] != Status.CONVERGED.value)]).size:
                tried[failures[0]] = own.tried(0, request.precision)
    with closing(_Systems(chain, values, request)) as systems:
        for k in np.flatnonzero(is_left).tolist():
            limits = request.limits | {"maxiter": maxiter - int(iterations[k])}
            x0 = None if request.x0 is None else request.x0[k]
            one = replace(request, b=request.b[k], x0=x0, x=request.x[k], limits=limits)
            if (own := systems.chain_for(k)) is None:
                codes[k], residual[k] = Status.NON_FINITE.value, _give_up(one)
                tried[k] = chain.tried(0, request.precision)
                continue
            number = min(int(codes[k] != 0), len(own.candidates) - 1)
            ends = own.start(one, cancellation, number)()
            codes[k], residual[k] = ends[-1].status.value, ends[-1].residual
            iterations[k] += sum(end.iterations for end in ends)
            if ends[-1].status is not Status.CONVERGED and k < min(tried, default=count):
                tried[k] = own.tried(number + len(ends) - 1, request.precision)
    converged = codes == Status.CONVERGED.value
    result = BatchResult(
        x=request.x, converged=converged, status=_BY_CODE[codes], iterations=iterations, residual=residual
    )
    return result, tried[min(tried)] if tried else None


def _groups_that_choose_alike(chain: FallbackChain, values: Vector | None, count: int) -> list[NDArray[np.intp]]:
    """Each system gets the method that its own matrix calls for, whatever the others are."""
    kinds = np.zeros(count, int)
    if values is not None and chain.is_automatic:
        kinds = np.array([2 * hermitian + positive for hermitian, positive in map(chain.kind_with, as_host(values))])
    return [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]


@contextmanager
def _chain_like(chain: FallbackChain, values: Vector | None, request: Request) -> Iterator[FallbackChain | None]:
    """One that chooses as the matrix with these values would. None if the preconditioner refuses that matrix."""
    with ExitStack() as held:
        own: FallbackChain | None = chain
        try:
            if values is not None and not chain.keeps_candidates(values):
                own = held.enter_context(closing(chain.twin(values, request.precision)))
        except ValueError:
            own = None
        yield own


class _Systems:
    """Gives each system's values to a chain of its own, so that the solver's matrix stays as it is."""

    def __init__(self, shared: FallbackChain, values: Vector | None, request: Request) -> None:
        self._shared, self._values, self._request = shared, values, request
        self._own: FallbackChain | None = None

    def chain_for(self, k: int) -> FallbackChain | None:
        """None if the method or the preconditioner refuses that matrix."""
        if self._values is None:
            return self._shared
        try:
            if self._own is None:
                self._own = self._shared.twin(self._values[k], self._request.precision)
            else:
                self._own.replace_values(self._values[k], "refresh", self._request.stream)
        except ValueError:
            return None
        return self._own

    def close(self) -> None:
        self._shared.latest.abort()
        if self._own is not None:
            self._own.close()


def _give_up(request: Request) -> float:
    """Sets x to zero, and returns the residual of that."""
    if isinstance(request.x, DeviceArray):
        from_host(request.x, np.zeros(request.x.shape))
    else:
        request.x[...] = 0
    return float(np.linalg.norm(as_host(request.b).astype(complex)))


def _suits_blocks(chain: FallbackChain, compiled: CompiledSolve, count: int, values: Vector | None) -> bool:
    if not (isinstance(compiled.engine, CudaEngine) and count > 1 and fits_in_blocks(compiled.engine, chain.rows)):
        return False
    return values is None or (compiled.takes_values and compiled.dtype == chain.dtype)


def _solve_in_blocks(
    chain: FallbackChain,
    compiled: CompiledSolve,
    request: Request,
    values: Vector | None,
    group: NDArray[np.intp],
    cancellation: Cancellation,
) -> tuple[Any, Any, Any]:
    """The other systems get their starting guess as `x`."""
    engine, count, n, dtype = compiled.engine, request.b.shape[0], chain.rows, compiled.dtype
    assert isinstance(engine, CudaEngine)
    plan, stream = engine.plan, engine.stream
    with engine.active(), ExitStack() as held:

        def memory(entries: int, kind: np.dtype[Any]) -> int:
            return held.enter_context(DeviceMemory(stream, count * entries * kind.itemsize)).address

        engine.follow([v for v in (request.b, request.x0, request.x, values) if v is not None], request.stream)
        in_place = request.x if isinstance(request.x, DeviceArray) and request.x.dtype == dtype else None
        solutions = memory(n, dtype) if in_place is None else in_place.view.address
        if request.x0 is None:
            stream.zero(solutions, count * n * dtype.itemsize)
        elif request.x0 is not in_place:
            copy_in(stream, solutions, dtype, request.x0)
        own: dict[Any, tuple[int, int]] = {
            Copy(plan.vectors["b"], 0): (compact_view(stream, request.b, held, dtype).address, n),
            Copy(plan.vectors["solution"], 0): (solutions, n),
        }
        if values is not None:
            assert chain.pattern is not None
            operands = [compiled.matrix.values, *([compiled.M.scaling.factors] if compiled.M.scaling else [])]
            own |= {id(operand): (memory(operand.size, operand.dtype), operand.size) for operand in operands}
            stored, scaling, *_ = (*(Destination(own[id(operand)][0], operand) for operand in operands), None)
            assert stored is not None
            stream.zero(stored.address, count * stored.like.nbytes)  # diagonals have holes
            compiled.value_writer(chain.pattern).write(
                compact_view(stream, values, held), count, stored, scaling, compiled.M.scaling
            )

        engine.reset(request.limits | {"pause_at": NEVER})
        words = np.tile(engine.words, (count, 1))
        words[group, PHASE_WORD] = plan.phase("check")
        batch = compiled.batch({key: size for key, (_, size) in own.items()})
        batch.run(words, {key: address for key, (address, _) in own.items()}, held, cancellation)
        if in_place is None:
            read_into(stream, solutions, dtype, request.x)
    status, iterations, residual = (
        words[:, plan.scalars[name].word].copy() for name in ("status", "iterations", "residual")
    )
    return status, iterations, residual.view(np.float64)
