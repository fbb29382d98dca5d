"""A user's method, written with the public primitives."""

import numpy as np
import pytest
import scipy.sparse.linalg

import itersolve
from itersolve import Status, gallery, methods
from itersolve.methods import Method, dot, norm, zeros_like
from solvers import cgs
from tests.judge import attempt, line, random_vector, solved


@pytest.mark.slow
def test_cgs_takes_scipys_steps_in_four_fused_stages_and_every_mode_agrees(where):
    A, b = gallery.convection_diffusion(12), random_vector(144)
    expected, _ = scipy.sparse.linalg.cgs(A, b, rtol=0, maxiter=6)
    with itersolve.Solver(A, method=cgs.CGS(), warn=False, device=where) as solver:
        np.testing.assert_allclose(solver.solve(b, maxiter=6).x, expected, rtol=1e-7)
        assert "an iteration: 4 stages" in solver.explain()
    assert solved(A * (1 + 1j), b, method=cgs.CGS(), M="ssor", device=where).method == "cgs"
    assert itersolve.compare(A, b, method=cgs.CGS(), repeats=1, device=where).agree


def test_the_program_runs(capsys):
    cgs.main()
    assert "CONVERGED" in capsys.readouterr().out


class Descent(Method):
    """Steepest descent, with a hook in each part."""

    def __init__(self, in_step=lambda s, size: None, in_start=lambda s: None, estimate=norm):
        self.in_step, self.in_start, self.estimate = in_step, in_start, estimate

    def start(self, s):
        s.steps = 0
        self.in_start(s)

    def step(self, s):
        q = s.A @ s.r
        size = dot(s.r, s.r) / dot(s.r, q)
        s.x, s.r, s.steps = s.x + size * s.r, s.r - size * q, s.steps + 1
        self.in_step(s, size)
        return self.estimate(s.r)


@pytest.mark.parametrize(
    ("method", "error", "words"),
    [
        (Descent(lambda s, size: 1 if size > 0 else 0), TypeError, r"where\(condition, a, b\).*s\.require"),
        (Descent(lambda s, size: max(size, 1.0)), TypeError, r"where\(condition"),
        (Descent(lambda s, size: float(size)), TypeError, r"where\(condition"),
        (Descent(lambda s, size: np.linalg.norm(s.r)), TypeError, "NumPy cannot compute on a traced value"),
        (Descent(lambda s, size: np.sqrt(size)), TypeError, "NumPy cannot compute on a traced value"),
        (Descent(lambda s, size: s.A.T @ s.r.copy()), TypeError, "not by its transpose"),
        (Descent(lambda s, size: s.r @ s.r), TypeError, r"use dot\(a, b\)"),
        (Descent(lambda s, size: s.unset), AttributeError, r"s\.unset is read before it is set"),
        (Descent(lambda s, size: setattr(s, "steps", s.r)), TypeError, r"s\.steps holds a scalar"),
        (Descent(lambda s, size: setattr(s, "A", size)), AttributeError, r"s\.A belongs to the solver"),
        (Descent(lambda s, size: s.require(s.r > 0, Status.BREAKDOWN)), TypeError, "one true or false value"),
        (Descent(lambda s, size: s.require(size, Status.BREAKDOWN)), TypeError, "condition"),
        (Descent(lambda s, size: s.require(size > 0, Status.CONVERGED)), ValueError, "not Status.CONVERGED"),
        (Descent(lambda s, size: methods.where(size, 1, 0)), TypeError, "must be a condition"),
        (Descent(lambda s, size: s.A @ size), ValueError, "A multiplies a vector of length 9, not a scalar"),
        (Descent(estimate=lambda r: None), TypeError, "must return its estimate"),
        (Descent(estimate=lambda r: r), TypeError, "must return its estimate"),
    ],
)
def test_mistakes_are_explained(method, error, words):
    with pytest.raises(error, match=words):
        itersolve.Solver(line(9), method=method, device="cpu")


def test_a_failed_requirement_undoes_its_step(where):
    A, b = line(9, 4.0), random_vector(9)
    stopped = attempt(A, b, method=Descent(lambda s, _: s.require(s.steps < 3, Status.INDEFINITE)), device=where)
    assert (stopped.status, stopped.iterations) == (Status.INDEFINITE, 2)
    np.testing.assert_allclose(stopped.x, attempt(A, b, method=Descent(), maxiter=2, device=where).x, rtol=1e-14)
    never = attempt(A, b, method=Descent(in_start=lambda s: s.require(norm(s.r) > 2, Status.BREAKDOWN)), device=where)
    assert (never.status, never.iterations) == (Status.BREAKDOWN, 0)


def test_a_method_that_lies_about_its_residual_is_not_believed(where):
    result = attempt(line(200), np.ones(200), method=Descent(estimate=lambda r: 0.0), device=where)
    assert result.status is Status.STAGNATED


def test_masks_can_be_given_and_carried(where):
    class OddThenEven(Method):
        def start(self, s):
            s.turn = (zeros_like(s.r) == 0) & (np.arange(9) % 2 == 1) & np.array(True)

        def step(self, s):
            change = methods.where(s.turn, s.r / 4, 0.0)
            s.x, s.r, s.turn = s.x + change, s.r - s.A @ change, ~s.turn
            return norm(s.r)

    x = attempt(line(9, 4.0), np.ones(9), method=OddThenEven(), maxiter=2, device=where).x
    np.testing.assert_allclose(x, [5 / 16, 1 / 4, *[3 / 8, 1 / 4] * 3, 5 / 16])


def test_the_solver_keeps_only_the_names_in_the_manual_and_those_with_an_underscore():
    names = set()
    attempt(line(9), np.ones(9), method=Descent(in_start=lambda s: names.update(dir(s))), device="cpu", maxiter=1)
    assert {name for name in names if not name.startswith("_")} == {"A", "M", "eps", "require", "end_cycle"}
