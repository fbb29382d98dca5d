"""When the columns may be scaled.

Scaling leaves the minimum alone. But where many `x` reach it, the iteration finds the one that is shortest in scaled
units, which is another. So it is used only if the answer is unique: because the damping is strong, or because a trial
shows that the columns are independent.
"""

import math
from typing import NamedTuple

import numpy as np

from itersolve.compiler.constant import Constant
from itersolve.preconditioners.column_scaling import ColumnScaling
from itersolve.preconditioners.preconditioner import IDENTITY, SetUpPreconditioner
from itersolve.solving.least_squares.problem import Problem
from itersolve.solving.least_squares.run import CompiledLeastSquares
from itersolve.sparse.column_norms import ColumnNorms
from itersolve.sparse.noise import noise
from itersolve.support.dtypes import real_part

UNEVEN = 10  # the ratio of two columns' norms, below which scaling gains less than a trial costs
# The tolerance can hide a part of x in the null space, of about `rtol (‖A‖ / damp)²`. Strong damping keeps it below:
MOST_HIDDEN = 1e-4

# A trial solves `A x = 0` from a random guess, of which the part in the null space stays: about 1 for each dimension.
# By the bits of the precision: the residual that it aims for, and the most that may then be left of the guess.
_TRIAL_BY_BITS = {64: (1e-10, 1e-5), 32: (1e-5, 1e-3)}
_TRIAL_STEPS_PER_STEP, _TRIAL_EXTRA_STEPS = 4, 100  # beside the solve, whose test is easier


class Choice(NamedTuple):
    M: SetUpPreconditioner
    name: str | None
    needs_trial: bool = False


def automatic_choices(problem: Problem, damp: float, rtol: float) -> list[Choice]:
    """In order. The last needs no trial."""
    if problem.entries_of_adjoint is None:
        return [Choice(IDENTITY, None)]
    norms = ColumnNorms.of(problem.entries_of_adjoint)
    smallest, largest = math.hypot(norms.smallest, damp), math.hypot(norms.largest, damp)
    # A step multiplies by A twice before it divides. One factor for all columns keeps that in range.
    limits = np.finfo(problem.given.precision.working)
    reach = float(limits.max) ** 0.25
    is_moderate = largest == 0 or 1 / reach < largest < reach
    unscaled = Choice(IDENTITY if is_moderate else _scaling(problem, norms, damp, floor=largest), None)
    is_strongly_damped = damp >= math.sqrt(max(rtol, float(limits.eps)) / MOST_HIDDEN) * norms.largest
    if largest <= UNEVEN * smallest or (norms.filled > problem.given.rows and not is_strongly_damped):
        return [unscaled]
    scaled = Choice(_scaling(problem, norms, damp), "jacobi", needs_trial=not is_strongly_damped)
    return [scaled, unscaled] if scaled.needs_trial else [scaled]


def forced_choice(problem: Problem, damp: float) -> Choice:
    if problem.entries_of_adjoint is None:
        raise ValueError('M="jacobi" needs the entries of A, which is an operator: give M as a diagonal matrix')
    return Choice(_scaling(problem, ColumnNorms.of(problem.entries_of_adjoint), damp), "jacobi")


def passes_trial(compiled: CompiledLeastSquares, steps_of_solve: int) -> bool:
    residual, most_left = _TRIAL_BY_BITS[np.finfo(compiled.engine.plan.dtype).bits]
    steps = _TRIAL_STEPS_PER_STEP * steps_of_solve + _TRIAL_EXTRA_STEPS
    outcome = compiled.run({"rtol": 0.0, "atol": residual, "maxiter": steps, "is_trial": True}, None, None, False)
    return bool(outcome.scalars["scaled_x"] <= most_left)


def _scaling(problem: Problem, norms: ColumnNorms, damp: float, floor: float = 0.0) -> ColumnScaling:
    columns, dtype = problem.A.columns, real_part(problem.given.precision.working)
    guess = noise(problem.queue, columns.size, dtype, seed=0)
    return ColumnScaling(Constant(norms.inverses(damp, floor), columns), Constant(guess, columns))
