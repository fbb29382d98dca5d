"""Judges a run by its true residual, which NumPy recomputed from the x that came back."""

import math
import statistics

from cases import RTOL

PASSED, UNCHECKED = "ok", "nothing to compare with"
ROUNDING = 1.001  # of the recomputation itself


def meets_tolerance(residual):
    return residual <= ROUNDING * RTOL


def verdict(run, runs_of_case):
    """A case that stops at a cap has no tolerance to meet: there, all must have come equally far."""
    if "error" in run:
        return f"failed: {run['error']}"
    if run["cap"] is None:
        return PASSED if meets_tolerance(run["residual"]) else "miss: above the tolerance"
    if run["iterations"] != run["cap"] or not math.isfinite(run["residual"]):
        return "miss: broke off before the cap"
    others = [other["residual"] for other in runs_of_case.values() if other is not run and _has_residual(other)]
    if not others:
        return UNCHECKED
    # Half of the others suffice, so that one wrong answer does not condemn the rest.
    agreeing = statistics.mean(math.isclose(run["residual"], other, rel_tol=run["agreement"]) for other in others)
    return PASSED if agreeing >= 0.5 else "miss: disagrees with the others"


def is_sound(run, runs_of_case):
    return verdict(run, runs_of_case) in (PASSED, UNCHECKED)


def microseconds_per_iteration(run):
    return 1e6 * run["seconds"] / max(run["iterations"], 1)


def _has_residual(run):
    return math.isfinite(run.get("residual", math.nan))
