"""A heavy solve begins before its graph is built, which changes nothing but the count of launches."""

import pytest

import itersolve
from itersolve.backends.cuda import choice, staged
from itersolve.gpu import driver
from itersolve.modes import choice as modes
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
        first, second = solver.solve(B), solver.solve(B)
    assert fingerprint(first) == fingerprint(second) == fingerprint(named)
    assert first.mode == graph_mode
    assert first.launches > second.launches == named.launches


def test_a_graph_that_cannot_be_built_leaves_the_solver_usable(card, monkeypatch):
    def refuse(*arguments):
        raise MemoryError("no room for a graph")

    with itersolve.Solver(A, device="cuda") as solver:
        with monkeypatch.context() as patch, pytest.raises(MemoryError, match="no room for a graph"):
            patch.setattr(driver.api(), "cuGraphInstantiate", refuse)
            solver.solve(B)
        assert solver.solve(B).converged
