"""A least-squares solve that stops, and reports, as SciPy's `lsqr` and `lsmr` do."""

import math
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from itersolve.methods.lsqr import LSQR
from itersolve.methods.scipy_rules_loop import ScipyRulesLoop
from itersolve.operators.function import Operator
from itersolve.preconditioners.preconditioner import IDENTITY
from itersolve.result import Status
from itersolve.solving.least_squares.problem import Arguments, set_up
from itersolve.solving.least_squares.run import CompiledLeastSquares, Outcome, most_mismatch
from itersolve.solving.request import NEVER
from itersolve.solving.set_up_clock import SetUpClock
from itersolve.solving.vectors import as_given
from itersolve.support.dtypes import REAL

REASONS = (  # by SciPy's `istop`
    "the starting guess is exact",
    "the residual meets atol and btol",
    "the normal equations meet atol",
    "the condition estimate has reached conlim",
    "the residual is as small as rounding allows",
    "the normal equations hold as well as rounding allows",
    "the condition estimate is too large for this precision",
    "the iterations ran out, or could not go on",
)
_EXACT, _RESIDUAL, _NORMAL_EQUATIONS, _CONDITION, _OUT_OF_ITERATIONS = 0, 1, 2, 3, 7
_BY_ROUNDING = 3  # is added to a reason if rounding, and not the caller, set its limit


class Rules(NamedTuple):
    damp: float
    atol: float
    btol: float
    conlim: float  # 0 for none
    maxiter: int


class Report(NamedTuple):
    x: Any
    istop: int
    iterations: int
    residual: float
    objective: float
    gradient: float
    A_norm: float
    condition: float
    x_norm: float
    variances: Any  # like x, if they were asked for
    device: str

    def __str__(self) -> str:
        return (
            f"istop {self.istop} after {self.iterations} iterations on {self.device}: {REASONS[self.istop]}\n"
            f"norms: r {self.residual:.3e}, normal residual {self.gradient:.3e}, x {self.x_norm:.3e}, "
            f"A {self.A_norm:.3e}; condition {self.condition:.3e}"
        )


def checked_arguments(A: Any, b: Any, x0: Any) -> Arguments:
    """SciPy takes a scalar or a row for a vector, and works in double precision. An Operator keeps its own."""
    b, x0 = (None if vector is None else _as_vector(vector, isinstance(A, Operator)) for vector in (b, x0))
    return Arguments(A, b, x0, least_dtype=None if isinstance(A, Operator) else REAL)


def _as_vector(vector: Any, keeps_shape: bool) -> Any:
    vector = vector if hasattr(vector, "shape") else np.asarray(vector)
    size = math.prod(vector.shape)
    if keeps_shape or len(vector.shape) == 1 or size != max(vector.shape, default=1):
        return vector
    return (np.asarray(vector) if isinstance(vector, np.matrix) else vector).reshape(size)


def solve_by_rules(given: Arguments, method: LSQR, rules: Rules, wants_variances: bool | None) -> Report:
    """With False for `wants_variances` they are zeros, and with None there are none."""
    rounding = float(np.finfo(given.precision.working).eps) / 2
    settings = {
        "atol": max(rules.atol, rounding),
        "rtol": max(rules.btol, rounding),
        "most_condition": min(rules.conlim or math.inf, 1 / rounding),
        "most_mismatch": most_mismatch(rules.atol, given.A.dtype),
        "tolerance": 1.0,
        "maxiter": min(rules.maxiter, NEVER),
    }
    x, variances = given.new_x(), None if wants_variances is None else given.new_x()
    with set_up(given, given.target("auto", "auto", "auto", False), None, SetUpClock()) as problem:
        compiled = CompiledLeastSquares(
            problem, method, IDENTITY, rules.damp, ScipyRulesLoop, sums_variances=bool(wants_variances)
        )
        with closing(compiled), (engine := compiled.engine).active():
            outcome = compiled.solve(settings, x)
            if variances is not None:
                engine.follow([variances], None)
                if not wants_variances:
                    engine.write("solution", None)
                engine.read("variances" if wants_variances else "solution", variances)
    found = outcome.scalars
    return Report(
        x=as_given(x, given.like),
        istop=_reason(outcome, rules, settings),
        gradient=found["normal_residual"] / found["unit"],
        variances=None if variances is None else as_given(variances, given.like),
        device=engine.device,
        **{name: found[name] for name in ("iterations", "residual", "objective", "A_norm", "condition", "x_norm")},
    )


def _reason(outcome: Outcome, rules: Rules, used: dict[str, float]) -> int:
    found, is_met = outcome.scalars, outcome.status is Status.CONVERGED
    if is_met and found["iterations"] == 0 and found["normal_residual"] == 0:
        return _EXACT
    if not is_met and found["condition"] >= used["most_condition"]:
        return _CONDITION + _BY_ROUNDING * (used["most_condition"] != rules.conlim)
    if not (is_met or outcome.status is Status.STAGNATED):
        return _OUT_OF_ITERATIONS
    if found["residual_test"] <= max(found["scale"], 1):
        bound = rules.btol * found["b_norm"] + rules.atol * found["A_norm"] * found["x_norm"]
        return _RESIDUAL + _BY_ROUNDING * bool(found["objective"] > bound)
    return _NORMAL_EQUATIONS + _BY_ROUNDING * (not is_met or used["atol"] != rules.atol)
