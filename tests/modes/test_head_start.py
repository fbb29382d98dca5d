"""A heavy solve is launched by hand until it is long or comes again, which changes only the count of launches."""

import pytest

import itersolve
from itersolve.backends.cuda import choice, staged
from itersolve.gpu import driver
from itersolve.modes import choice as modes
from itersolve.modes import head_start
from tests.judge import line, random_vector

A, B = line(14, 3.0), random_vector(14)


@pytest.fixture(autouse=True)
def heavy(monkeypatch):
    """A trip of this small system then has a few iterations."""
    monkeypatch.setattr(choice, "MOST_LOADS", -1)
    monkeypatch.setattr(staged, "_BYTES_PER_SECOND", 4e6)


def fingerprint(result):
    return result.status, result.iterations, result.x.tobytes(), result.history.tobytes()


@pytest.mark.parametrize("graph_mode", ["conditional", "captured"])
@pytest.mark.parametrize("maxiter", [0, 1, 100])
def test_it_gives_the_same_bits(card, monkeypatch, graph_mode, maxiter):
    monkeypatch.setattr(modes, "_FASTEST_FIRST", (graph_mode,))
    options = {"device": "cuda", "history": True, "maxiter": maxiter, "warn": False}
    named = itersolve.solve(A, B, mode=graph_mode, **options)
    with itersolve.Solver(A, **options) as solver:
        first, second, third = (solver.solve(B) for _ in range(3))
    assert fingerprint(first) == fingerprint(second) == fingerprint(third) == fingerprint(named)
    assert first.mode == graph_mode
    assert second.launches > third.launches == named.launches


def test_a_short_first_solve_builds_no_graph_and_a_long_one_does(card, monkeypatch):
    by_hand = itersolve.solve(A, B, device="cuda")
    monkeypatch.setattr(head_start, "PATIENCE", 1)
    assert 1 < (mixed := itersolve.solve(A, B, device="cuda")).launches < by_hand.launches
    assert mixed.x.tobytes() == by_hand.x.tobytes()


def test_a_graph_that_cannot_be_built_leaves_the_solver_usable(card, monkeypatch):
    def refuse(*arguments):
        raise MemoryError("no room for a graph")

    monkeypatch.setattr(head_start, "PATIENCE", 1)
    with itersolve.Solver(A, device="cuda") as solver:
        with monkeypatch.context() as patch, pytest.raises(MemoryError, match="no room for a graph"):
            patch.setattr(driver.api(), "cuGraphInstantiate", refuse)
            solver.solve(B)
        assert solver.solve(B).converged
