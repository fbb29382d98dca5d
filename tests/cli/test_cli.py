import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io

import itersolve
from itersolve.cli import main
from itersolve.io import read_vector
from itersolve.result import Result
from tests.judge import random_vector
from tests.solving.test_ladder import cyclic

SYMMETRIC = "%%MatrixMarket matrix coordinate real symmetric\n2 2 3\n1 1 4\n2 1 1\n2 2 3\n"
# One method throughout, so that little is compiled.
CG = "--device cpu --method cg"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds a.mtx and b.csv, whose solution is (1, -2)."""
    monkeypatch.chdir(tmp_path)
    Path("a.mtx").write_text(SYMMETRIC)
    Path("b.csv").write_text("load\n2\n-5\n")

    def run_line(line):
        status = main(line.split(" "))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_line


def replace_solve(monkeypatch, replacement):
    monkeypatch.setattr(itersolve, "solve", replacement, raising=False)


def test_solves_a_system_from_files(run):
    outcome = run(f"solve a.mtx --rhs b.csv --out x.txt {CG}")
    assert (outcome.status, outcome.err) == (0, "")
    summary = dict(line.strip().split(maxsplit=1) for line in outcome.out.splitlines())
    assert (summary["status"], summary["method"], summary["iterations"]) == ("CONVERGED", "cg", "2")
    assert read_vector("x.txt") == pytest.approx([1, -2])


def test_json_holds_every_field_but_x_and_the_default_solution_is_ones(run):
    outcome = run(f"solve poisson2d:6 --json --history --out x.npy {CG}")
    report = json.loads(outcome.out)
    assert set(report) == {field.name for field in dataclasses.fields(Result)} - {"x"}
    assert (report["converged"], report["status"], report["device"]) == (True, "CONVERGED", "cpu")
    assert len(report["history"]) == report["iterations"] > 0
    assert np.load("x.npy") == pytest.approx(np.ones(36))


def test_a_failed_solve_exits_with_1_and_can_be_continued(run):
    outcome = run(f"solve a.mtx --rhs b.csv --maxiter 1 --json --out x.mtx {CG}")
    assert (outcome.status, json.loads(outcome.out)["status"]) == (1, "MAX_ITERATIONS")
    assert outcome.err.startswith("warning: ")
    assert outcome.err.count("\n") == 1
    assert run(f"solve a.mtx --rhs b.csv --x0 x.mtx --out x.mtx {CG}").status == 0
    assert read_vector("x.mtx") == pytest.approx([1, -2])


def test_no_warn_is_silent(run):
    outcome = run(f"solve poisson2d:6 --maxiter 1 --no-warn {CG}")
    assert (outcome.status, outcome.err) == (1, "")


def test_json_spells_non_finite_numbers_as_null(run, monkeypatch):
    solve = itersolve.solve
    broken = {"residual": np.nan, "history": np.array([1.0, np.inf])}
    replace_solve(monkeypatch, lambda **keywords: dataclasses.replace(solve(**keywords), **broken))
    report = json.loads(run(f"solve a.mtx --json {CG}").out)
    assert (report["residual"], report["history"]) == (None, [1.0, None])


@pytest.mark.parametrize(
    ("command", "name", "signature"), [("solve", "p.png", b"\x89PNG"), ("compare --repeats 1", "p.pdf", b"%PDF")]
)
def test_plots_are_written(run, command, name, signature):
    pytest.importorskip("matplotlib")
    assert run(f"{command} poisson2d:6 --plot {name} {CG}").status == 0
    assert Path(name).read_bytes().startswith(signature)


def test_compare_reports_each_chosen_mode(run):
    line = f"compare a.mtx --rhs b.csv --mode plain --mode persistent --repeats 1 {CG}"
    outcome = run(f"{line} --json --out x.npy")
    report = json.loads(outcome.out)
    assert (outcome.status, report["agree"]) == (0, True)
    assert [(row["mode"], row["iterations"]) for row in report["rows"]] == [("plain", 2), ("persistent", 2)]
    assert np.load("x.npy") == pytest.approx([1, -2])
    outcome = run(f"{line} --maxiter 1")
    assert outcome.status == 1
    assert "persistent" in outcome.out


def test_compare_exits_with_1_when_the_modes_disagree(run, monkeypatch):
    rows = [SimpleNamespace(result=SimpleNamespace(x=np.ones(2), converged=True))]
    monkeypatch.setattr(itersolve, "compare", lambda **_: SimpleNamespace(agree=False, rows=rows), raising=False)
    assert run("compare a.mtx").status == 1


def test_info_prints_the_capabilities(run):
    capabilities = itersolve.capabilities()
    assert run("info").out.splitlines()[0] == str(capabilities).splitlines()[0]
    assert set(json.loads(run("info --json").out)) == set(dataclasses.asdict(capabilities))


def test_flags_reach_the_library(run, monkeypatch):
    received = {}

    def record(**keywords):
        received.update(keywords)
        raise ValueError("recorded")

    replace_solve(monkeypatch, record)
    run(
        "solve a.mtx --rhs b.csv --x0 b.csv --dtype complex64 --method gmres --M none --rtol 1e-3 --atol 0.5 "
        "--maxiter 0 --no-hermitian --device cuda:1 --mode tail --unroll 8 --history --no-warn"
    )
    A, b, x0 = (received.pop(name) for name in ("A", "b", "x0"))
    assert A.dtype == b.dtype == x0.dtype == np.complex64
    assert (A.toarray().tolist(), b.tolist()) == ([[4, 1], [1, 3]], [2, -5])
    assert received == {
        "nullspace": None,
        "progress": True,
        "method": "gmres",
        "M": None,
        "rtol": 1e-3,
        "atol": 0.5,
        "maxiter": 0,
        "hermitian": False,
        "device": "cuda:1",
        "mode": "tail",
        "unroll": 8,
        "history": True,
        "warn": False,
    }
    for problem, rows in ("poisson3d:3", 27), ("convection_diffusion:3", 9), ("diagonally_dominant:3", 3):
        run(f"solve {problem} --dtype float32")
        assert (received["A"].shape, received["b"].dtype) == ((rows, rows), np.float32)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("solv a.mtx", "No such command"),
        ("solve", "Missing argument"),
        ("solve a.mtx --rtol small", "--rtol"),
        ("solve a.mtx --unroll 0", "--unroll must be auto or"),
        ("solve absent.mtx --unroll 4097", "--unroll must be between 1 and 4,096"),
        ("solve absent.mtx", "absent.mtx: No such file"),
        ("solve [red]\x1b[2J.mtx", r"[red]\x1b[2J.mtx: "),
        ("solve b.csv", "b.csv: no %%MatrixMarket banner"),
        ("compare wide.npy", "compare needs a square system"),
        ("solve wide.npy --nullspace constant", "--nullspace is for a square system"),
        ("solve wide.npy --method cg", "choose from 'auto', 'lsmr', 'lsqr'"),
        ("solve poisson2d:3 --x0 b.csv", "b.csv: it holds 2 values, but the matrix has 9 columns"),
        ("solve a.mtx --damp -1", "damp must be at least 0"),
        ("solve poisson4d:8", "neither a file nor one of the problems"),
        ("solve poisson2d", "as in poisson2d:64"),
        ("solve poisson2d:-1", "whole number above 0"),
        ("solve poisson2d:3 --rhs b.csv", "b.csv: it holds 2 values, but the matrix has 9 rows"),
        ("solve a.mtx --rhs wide.npy --dtype float64", "would drop their imaginary parts"),
        ("solve a.mtx --rhs wide.npy --dtype complex64", "too large for --dtype complex64"),
        ("solve a.mtx --out x.xlsx", "must end in"),
        ("solve a.mtx --out a.mtx", "would overwrite the matrix"),
        ("solve a.mtx --plot absent/p.png", "there is no folder"),
        ("solve a.mtx --plot p.txt", "must end in"),
    ],
)
def test_bad_input_gives_one_line_before_any_solve(run, monkeypatch, line, cause):
    np.save("wide.npy", [[1e300, 1j]])
    replace_solve(monkeypatch, lambda **_: pytest.fail("the solve started"))
    outcome = run(f"{line} --json")
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert cause in outcome.err


def test_a_plot_without_matplotlib_is_refused_before_the_solve(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    replace_solve(monkeypatch, lambda **_: pytest.fail("the solve started"))
    assert "pip install matplotlib" in run("solve a.mtx --plot p.png").err


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (itersolve.Error("no GPU.\nTry the CPU."), 2, "error: no GPU. Try the CPU.\n"),
        (TypeError("bad type"), 2, "error: bad type\n"),
        (MemoryError(), 2, "error: out of memory.\n"),
        (KeyboardInterrupt(), 130, "interrupted\n"),
    ],
)
def test_what_the_library_raises_becomes_one_line(run, monkeypatch, error, status, line):
    def fail(**_):
        raise error

    replace_solve(monkeypatch, fail)
    outcome = run("solve a.mtx")
    assert (outcome.status, outcome.err) == (status, line)


def test_help_lists_the_commands(run):
    outcome = run("--help")
    assert outcome.status == 0
    assert all(command in outcome.out for command in ("solve", "compare", "info"))


def test_the_module_runs_as_a_program(tmp_path):
    command = [sys.executable, "-m", "itersolve", "solve", str(tmp_path / "absent.mtx")]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
    assert "absent.mtx" in process.stderr


@pytest.mark.parametrize("given", ["constant", "null.txt"])
def test_a_singular_system_takes_its_nullspace(run, given):
    Path("a.mtx").write_text("%%MatrixMarket matrix array real general\n2 2\n1\n-1\n-1\n1\n")
    Path("null.txt").write_text("3\n3\n")
    outcome = run(f"solve a.mtx --rhs b.csv --out x.npy --nullspace {given} {CG}")
    assert outcome.status == 0
    assert f"inconsistency   {3 / 2**0.5:.3e}" in outcome.out
    assert "would overwrite the null space" in run("solve a.mtx --nullspace null.txt --out null.txt").err
    np.testing.assert_allclose(np.load("x.npy"), [1.75, -1.75])


def test_the_attempts_are_printed(run):
    scipy.io.mmwrite("cyclic.mtx", cyclic(3000))
    np.save("b.npy", random_vector(3000))
    out = run("solve cyclic.mtx --rhs b.npy --device cpu").out
    assert "attempts" in out and "bicgstab + jacobi (" in out and "fgmres + lu (" in out
    last = json.loads(run("solve cyclic.mtx --rhs b.npy --device cpu --json").out)["attempts"][-1]
    assert last == {"method": "fgmres", "preconditioner": "lu", "iterations": 1, "status": "CONVERGED"}
