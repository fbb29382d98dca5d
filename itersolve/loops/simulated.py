"""Runs a user's loop under Numba's simulator, where every array is in host memory."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from itersolve.errors import Error
from itersolve.gpu.arrays import as_simulated
from itersolve.gpu.launch import Dimensions
from itersolve.gpu.values import view_of
from itersolve.loops.body import Body, Bound, Swap
from itersolve.loops.calls import Call
from itersolve.loops.operands import Leaf, Operand, rebuilt
from itersolve.loops.outcome import Outcome, SolveStage
from itersolve.loops.solves import SolveCall, failure_in, solve_calls
from itersolve.solving.embedded.embedder import Embedder
from itersolve.support.handles import Cancellation
from itersolve.support.profiles import Stopwatch


class SimulatedRunner:
    def __init__(self, body: Body, mode: str) -> None:
        if mode not in ("auto", "plain"):
            raise ValueError(
                f"mode {mode!r} cannot run in Numba's simulator, which has no graphs: use 'plain' or 'auto'"
            )
        self._body = body

    def start(
        self, bound: Bound, maxiter: int, stream: int | None, stopwatch: Stopwatch | None, cancellation: Cancellation
    ) -> Callable[[], Outcome]:
        body = self._body
        given: dict[Leaf, Any] = {**bound.values, **{w: np.zeros(1, w.dtype) for w in (body.stop, body.iteration)}}
        body.check({leaf: v if isinstance(v, np.generic) else view_of(v) for leaf, v in given.items()})
        shapes = dict(zip(body.calls, bound.shapes, strict=True))

        def complete() -> Outcome:
            names, stop, done = dict(given), given[body.stop], 0
            solves = dict.fromkeys(solve_calls(body.calls), SolveStage(0, None))

            def run_iteration() -> bool:
                """False if a solve fails."""
                for step in body.steps:
                    started = time.perf_counter()
                    if isinstance(step, Swap):
                        names[step.left], names[step.right] = names[step.right], names[step.left]
                        continue
                    if isinstance(step, SolveCall):
                        solve = partial(
                            Embedder.solve_on_host,
                            given=step.looked_up(names),
                            label=step.label,
                            failed=failure_in(step, done),
                            cancellation=cancellation,
                        )
                        result = step.with_embedder(solve)
                        solves[step] = SolveStage(solves[step].iterations + result.iterations, result.status)
                    else:
                        _run(step, names, shapes[step])
                    if stopwatch is not None:
                        stopwatch.add(step, step.name, time.perf_counter() - started)
                    if isinstance(step, SolveCall) and solves[step]._has_failed:
                        stop[0] = 0
                        return False
                return True

            try:
                while done < maxiter and not stop[0]:
                    cancellation.check()
                    if not run_iteration():
                        break
                    given[body.iteration][0] = done = done + 1
            finally:
                moved = {leaf: array.copy() for leaf, array in names.items() if array is not given[leaf]}
                for leaf, entries in moved.items():
                    given[leaf][...] = entries
            launches, stages = done * len(shapes), tuple(solves.values())
            return Outcome(iterations=done, stopped=bool(stop[0]), launches=launches, mode="plain", solves=stages)

        return complete

    def abort(self) -> None:
        """Nothing is ever in flight."""

    close = abort


def _run(call: Call, names: dict[Leaf, Any], shape: tuple[Dimensions, Dimensions] | None) -> None:
    def value(operand: Operand) -> Any:
        return rebuilt(operand, map(value, operand)) if isinstance(operand, tuple) else names[operand]

    args = value(call.args)
    if shape is None:
        args[0][...] = args[1]
    else:
        try:
            call.kernel[(*shape, 0, call.shared_bytes)](*map(as_simulated, args))
        except Exception as error:
            raise Error(f"{call.label} raised {error!r}") from error
