"""One call with several right-hand sides: the batch, on `A` or on its adjoint, and the warnings after it."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from itersolve.gpu.arrays import Vector
from itersolve.result import BatchResult
from itersolve.solving.advice import warn_for_spsolve, warn_of_doubts, warn_of_failures
from itersolve.solving.batch import Batch
from itersolve.solving.changes import Changes
from itersolve.solving.ladder import Ladder
from itersolve.solving.request import Request
from itersolve.solving.transposed import Trans
from itersolve.support.handles import Cancellation
from itersolve.support.interrupts import relaying_interrupts


def solve_batch(
    ladder: Ladder,
    changes: Changes,
    request: Request,
    values: Vector | None,
    cancellation: Cancellation,
    *,
    trans: Trans,
    answer: Callable[[], object],
    warns: bool,
    is_for_spsolve: bool,
) -> BatchResult:
    """`answer` gives `x` as the caller is to have it."""
    chain = ladder.running
    with (
        relaying_interrupts(),
        closing(Batch(ladder, changes, trans.restated(request, chain.A), values, cancellation)) as batch,
    ):
        result = batch.solve()
        trans.finish(request, chain.A)
        result = replace(result, x=answer())
        if is_for_spsolve:
            warn_for_spsolve(result.status, result.residual, batch.first_residuals, request.precision.returned)
        elif warns:
            if not result.converged.all():
                warn_of_failures(result, batch.first_residuals, batch.tried_on, trans.context)
            warn_of_doubts(result, batch.accuracy, chain, trans.context)
    return result
