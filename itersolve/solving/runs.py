"""A solve as a generator of the runs that it asks for, so that a batch can do those of several systems together."""

from collections.abc import Callable, Generator
from typing import NamedTuple, TypeVar, cast

from itersolve.solving.compiled_solve import CompiledSolve
from itersolve.solving.request import Request, SolveOutcome
from itersolve.support.handles import Cancellation

T = TypeVar("T")


class Run(NamedTuple):
    """One method, from a guess to its verdict."""

    compiled: CompiledSolve
    request: Request


Runs = Generator[Run, SolveOutcome, T]  # it is sent the outcome of each


def start_runs(runs: Runs[T], cancellation: Cancellation) -> Callable[[], T]:
    """Queues the first, which there must be. The function returned waits for that, and does the others."""
    first = next(runs)
    finish = first.compiled.start(first.request, cancellation)

    def complete() -> T:
        outcome = finish()
        while True:
            try:
                compiled, request = runs.send(outcome)
            except StopIteration as end:
                return cast(T, end.value)
            outcome = compiled.start(request, cancellation)()

    return complete
