"""Short runs of benchmarks/endurance.py and tests/sanitize.py."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))

import endurance
import itersolve
from tests import sanitize

ON_GPU = [pytest.param(mode, marks=pytest.mark.gpu) for mode in ("persistent", "conditional")]


@pytest.mark.parametrize("mode", ["cpu", *ON_GPU])
def test_memory_stays_flat(mode):
    assert not endurance.grown(amounts := endurance.growth(mode, 2000 if mode == "cpu" else 1000)), amounts


def test_a_leak_is_noticed(monkeypatch):
    kept, solve = [], itersolve.Solver.solve
    monkeypatch.setattr(itersolve.Solver, "solve", lambda *args: kept.append(object()) or solve(*args))
    assert "Python blocks" in endurance.grown(endurance.growth("cpu", 1000))


@pytest.mark.parametrize(
    ("case", "mode"),
    [
        ("csr", "grid"),
        ("solve_many", "plain"),
        ("set_up", "plain"),
        ("loop", "tail"),
        ("embedded", "tail"),
        ("embedded", "explicit"),
    ],
)
def test_the_sanitizers_script_runs(cooperative, monkeypatch, case, mode):
    monkeypatch.setattr(sanitize, "ROWS", sanitize.ROWS if cooperative else 7)
    for name in ("ONE_BLOCK_WORK", "BUSY_THREADS"):  # so that they are put back
        monkeypatch.setattr(sanitize.grid, name, getattr(sanitize.grid, name))
    sanitize.CASES[case](mode)
