"""The warning for a least-squares solve that has failed."""

from collections.abc import Iterator

import numpy as np

from itersolve.gpu.libraries import dtype_held
from itersolve.result import Result, Status
from itersolve.solving.advice import ROUNDED_BY_JAX, warn_caller
from itersolve.solving.least_squares.problem import Arguments
from itersolve.support.dtypes import REAL

_CAUSES = {
    Status.MAX_ITERATIONS: "The iterations ran out",
    Status.STAGNATED: (
        "Restarting lowers neither any longer: the tolerance is beyond what {dtype} can reach for this problem, as it "
        "is if b is almost orthogonal to the columns of A"
    ),
    Status.DIVERGED: "They grew without bound",
    Status.BREAKDOWN: "The method would have divided by zero, and restarting did not help",
    Status.INDEFINITE: "M is not positive definite",
    Status.NON_FINITE: "A NaN or an infinity appeared",
}


def warn_of_failure(result: Result, given: Arguments, rtol: float, scaling_was_refused: bool) -> None:
    returned, tolerance = given.precision.returned, vars(result)["_way"][1]
    remedies = "; ".join(_remedies(result, given, scaling_was_refused))
    sentences = [
        f"{result.method} ended with {result.status.name} after {result.iterations:,} iterations: the residual is "
        f"{result.residual:.2e} and its tolerance {tolerance:.2e}, and the normal residual is "
        f"{result._normal_equations}, where rtol is {rtol:.2e}.",
        f"{_CAUSES[result.status].format(dtype=returned)}.",
        f"{remedies[:1].upper()}{remedies[1:]}.",
    ]
    if result.status is Status.STAGNATED and np.finfo(returned).bits == 32:
        is_held = dtype_held(result.x, REAL) == REAL
        sentences.append(
            "Single precision holds about 7 digits: try double."
            if is_held
            else ROUNDED_BY_JAX.format(returned=returned)
        )
    warn_caller(" ".join(sentences))


def _remedies(result: Result, given: Arguments, scaling_was_refused: bool) -> Iterator[str]:
    if result.status is Status.NON_FINITE:
        yield "check b, x0 and an operator's products for them, and scale A if its entries are extreme"
    elif result.status is Status.STAGNATED:
        yield "loosen rtol"
    elif result.status is Status.MAX_ITERATIONS:
        yield "raise maxiter, or go on with x0=result.x"
        yield "a larger damp makes an ill-conditioned problem easier"
        if result.method == "lsqr":
            yield 'method="lsmr" lowers both at every step'
    elif given.M is not None:
        yield "M must be Hermitian positive definite, and close to the inverse of Aᴴ A + damp² I"
    else:
        yield "scale A if its entries are extreme, and see that an operator is linear"
    if scaling_was_refused:
        yield 'the columns differ in size but may be dependent: M="jacobi" scales them, if x need not be the shortest'
