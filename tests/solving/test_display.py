"""Plots, repr and the tables that notebooks show."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

import itersolve
from itersolve.loops.outcome import Outcome
from itersolve.support.profiles import Profile, StageTime

A, b = itersolve.gallery.poisson2d(8), np.ones(64)
MARKUP = '<b>"x" & y'


def solved(A=A, b=b, **options):
    return itersolve.solve(A, b, method="cg", device="cpu", history=True, warn=False, **options)


def compared(**options):
    return itersolve.compare(A, b, method="cg", device="cpu", history=True, repeats=1, **options)


def shown(report):
    """The pieces of text in its HTML, which must be well formed."""
    return [text for text in ElementTree.fromstring(f"<div>{report._repr_html_()}</div>").itertext() if text.strip()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.fixture
def pyplot():
    yield (pyplot := pytest.importorskip("matplotlib.pyplot"))
    pyplot.close("all")


def test_a_plot_goes_from_the_first_residual_to_the_tolerance(pyplot):
    result = solved(rtol=1e-6)
    curve, end, tolerance = result.plot().lines
    np.testing.assert_allclose(curve.get_ydata(), [8, *result.history])
    assert end.get_xydata().tolist() == [[result.iterations, result.residual]]
    assert tolerance.get_ydata()[0] == pytest.approx(8e-6)


def test_results_share_axes_and_a_failure_is_named(pyplot):
    ax = solved().plot()
    assert solved(maxiter=2).plot(ax) is ax
    assert legend(ax) == ["cg", "cg: MAX_ITERATIONS", "true residual of x", "tolerance"]


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning", "ignore:.* deprecated(,| -) use")
@pytest.mark.parametrize(
    "make",
    [
        lambda: solved(maxiter=0),
        lambda: solved(b=0 * b),
        lambda: solved(rtol=0, maxiter=3),
        lambda: replace(solved(), history=np.array([1, 0, 1e190, 1e308, np.inf, np.nan]), residual=np.nan),
        lambda: replace(solved(), history=np.geomspace(8, 1e-7, 200_000)),
    ],
    ids=["no iterations", "b is zero", "no tolerance", "not finite", "long"],
)
def test_awkward_histories_are_drawn_quietly(pyplot, make):
    ax = make().plot()
    ax.figure.canvas.draw()
    assert 0 < ax.get_ylim()[0] < ax.get_ylim()[1] < np.inf


def test_a_plot_needs_a_history():
    with pytest.raises(ValueError, match="history=True"):
        replace(solved(), history=None).plot()


def test_a_comparison_marks_the_modes_that_disagree(pyplot):
    comparison = replace(compared(), _disagreeing=("persistent",))
    assert [label.get_text() for label in comparison.plot().get_yticklabels()] == ["plain", "persistent (disagrees)"]
    assert shown(comparison)[-1] == repr(comparison).splitlines()[-1] == "THE MODES DISAGREE: persistent against plain."


def test_one_row_has_no_verdict_and_no_speed_up_on_its_bar(pyplot):
    comparison = compared(modes=["plain"])
    assert len(str(comparison).splitlines()) == 3
    assert [text.get_text()[-3:] for text in comparison.plot().texts] == [" ms"]


def test_results_and_outcomes_take_one_line():
    result = replace(solved(maxiter=1), residual=0.25)
    assert repr(result) == "<Result: MAX_ITERATIONS after 1 iteration, residual 2.50e-01; cg on cpu, persistent mode>"
    outcome = Outcome(iterations=2000, stopped=True, launches=1, mode="tail")
    assert repr(outcome) == "<Outcome: stopped by a kernel after 2,000 iterations; tail mode, 1 launch>"


def test_a_batch_shows_its_failures_first():
    B = np.zeros((25, 64))
    B[20] = 1
    batch = itersolve.solve_many(A, B, method="cg", device="cpu", history=True, maxiter=2, warn=False)
    assert repr(batch).startswith("<BatchResult: 25 systems, 24 CONVERGED, 1 MAX_ITERATIONS; at most 2 iterations")
    assert shown(batch)[5:7] == ["20", "MAX_ITERATIONS"]
    assert shown(batch)[-1] == "and 15 more"
    assert repr(itersolve.solve_many(A, B[:0], method="cg", device="cpu", history=True)) == "<BatchResult: 0 systems>"


@pytest.mark.parametrize(
    "make",
    [
        lambda: replace(solved(), method=MARKUP),
        lambda: replace(compared(), _title=MARKUP),
        lambda: Profile((StageTime(MARKUP, 0, 0.0, 0.0),)),
        lambda: replace(itersolve.capabilities(), cache_folder=MARKUP),
    ],
    ids=["result", "comparison", "profile", "capabilities"],
)
def test_names_stay_text(make):
    report = make()
    assert MARKUP in shown(report)
    assert MARKUP in repr(report) == str(report)
