"""The progress bar."""

import os
import re
import sys

import numpy as np
import pytest

import itersolve
from itersolve.cli import main
from itersolve.progress import Standing
from judge import line


@pytest.mark.parametrize(
    ("residual", "tolerance", "fraction"),
    [(1e-2, 1e-8, 0.25), (1e-9, 1e-8, 1), (500, 1e-8, 0), (np.nan, 1e-8, 0), (np.inf, 1e-8, 0), (1e-2, 0, 0.3)],
)
def test_it_counts_digits_or_else_iterations(residual, tolerance, fraction):
    assert Standing(30, 100, 1.0, residual, tolerance).fraction == pytest.approx(fraction)


@pytest.fixture
def terminal(monkeypatch, capsys):
    """Makes what `capsys` catches look like a terminal."""
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if "COLOR" not in k} | {"TERM": "xterm"})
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
            counts |= set(
                re.findall(r"jacobi .*% residual \S+ to 4.5e-299, iteration ([\d,]+)", capsys.readouterr().err)
            )
        assert handle.cancel()
        assert len(counts) >= 3
        watched = solver.solve(b, maxiter=50)
    unwatched = itersolve.solve(A, b, method="jacobi", maxiter=50, warn=False, device=where)
    assert (watched.launches, watched.x.tobytes()) == (unwatched.launches, unwatched.x.tobytes())


def test_it_can_read_a_gpus_scalars(card, terminal, capsys):
    result = itersolve.solve(line(4, 9.0), np.ones(4), method="jacobi", rtol=0.01, device="cuda", progress=True)
    assert f"iteration {result.iterations}" in capsys.readouterr().err


@pytest.mark.parametrize(("flags", "shown"), [([], True), (["--no-progress"], False)])
def test_the_command_shows_it_in_a_terminal(terminal, capsys, flags, shown):
    assert main(["solve", "poisson2d:9", "--device", "cpu", "--json", *flags]) == 0
    out, err = capsys.readouterr()
    assert ("100%" in err, out.count("\n"), out[0]) == (shown, 1, "{")


def test_it_is_silent_in_a_pipe(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert main(["solve", "poisson2d:9", "--device", "cpu"]) == 0
    assert capsys.readouterr().err == ""
