"""The progress bar."""

import re
import sys

import numpy as np
import pytest

import itersolve
from itersolve.cli import main
from itersolve.solving import progress
from itersolve.solving.progress import Standing
from tests.judge import line

LONG_SOLVE = ["solve", "poisson2d:80", "--method", "jacobi", "--device", "cpu"]


@pytest.mark.parametrize(
    ("residual", "tolerance", "fraction"),
    [(1e-2, 1e-8, 0.25), (1e-9, 1e-8, 1), (500, 1e-8, 0), (np.nan, 1e-8, 0), (np.inf, 1e-8, 0), (1e-2, 0, 0.3)],
)
def test_it_counts_digits_or_else_iterations(residual, tolerance, fraction):
    assert Standing(30, 100, 1.0, residual, tolerance).fraction == pytest.approx(fraction)


@pytest.fixture
def terminal(monkeypatch, capsys):
    """Makes what `capsys` catches look like a terminal."""
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda self: True)


def test_it_moves_during_a_solve_that_the_host_never_halts(where, terminal, capsys):
    A, b, counts = line(2000), np.ones(2000), set()
    with itersolve.Solver(A, method="jacobi", progress=True, warn=False, device=where) as solver:
        handle = solver.submit(b, maxiter=10**12, rtol=1e-300)
        for _ in range(300):
            if len(counts) >= 3:
                break
            with pytest.raises(TimeoutError):
                handle.result(timeout=0.1)
            counts |= set(re.findall(r"jacobi .*% residual \S+ to 4.5e-299, step ([\d,]+)", capsys.readouterr().err))
        assert handle.cancel()
        assert len(counts) >= 3
        watched = solver.solve(b, maxiter=50)
    unwatched = itersolve.solve(A, b, method="jacobi", maxiter=50, warn=False, device=where)
    assert (watched.launches, watched.x.tobytes()) == (unwatched.launches, unwatched.x.tobytes())


def test_it_can_read_a_gpus_scalars(card):
    with itersolve.Solver(line(4, 9.0), method="jacobi", rtol=0.01, maxiter=9, device="cuda") as solver:
        result, standing = solver.solve(np.ones(4)), Standing.of(solver._chain.latest)
    assert standing == pytest.approx((result.iterations, 9, 2, result.residual, 0.02))


@pytest.mark.parametrize(("flags", "shown"), [([], True), (["--no-progress"], False)])
def test_the_command_shows_it_in_a_terminal_and_wipes_it(terminal, capsys, monkeypatch, flags, shown):
    monkeypatch.setattr(progress, "_SECONDS_PER_LOOK", 0.001)
    assert main([*LONG_SOLVE, "--json", *flags]) == 0
    out, err = capsys.readouterr()
    assert ("% residual" in err, err.endswith(" \r"), out.count("\n"), out[0]) == (shown, shown, 1, "{")


def test_it_is_silent_in_a_pipe(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_PER_LOOK", 0.001)
    assert main(LONG_SOLVE) == 0
    assert capsys.readouterr().err == ""
