"""`itersolve solve --mpi`, under mpiexec."""

import json
import sys

import numpy as np
import pytest
import scipy.io

from itersolve.cli import main
from itersolve.support import ranks
from tests.distributed.launching import launch
from tests.judge import line, random_vector


def solve_on_two_ranks(*arguments):
    return launch(2, "-m", "itersolve", "solve", *arguments, "--mpi", "--device", "cpu")


@pytest.mark.slow
def test_one_rank_reads_writes_and_prints(tmp_path):
    A, x = line(30, 3.0), random_vector(30)
    scipy.io.mmwrite(matrix := tmp_path / "A.mtx", A)
    np.save(rhs := tmp_path / "b.npy", A @ x)
    process = solve_on_two_ranks(matrix, "--rhs", rhs, "--out", out := tmp_path / "x.npy", "--json")
    assert (process.returncode, json.loads(process.stdout)["converged"]) == (0, True)
    np.testing.assert_allclose(np.load(out), x, atol=1e-6)
    assert json.loads(solve_on_two_ranks(matrix, "--rhs", rhs, "--x0", out, "--json").stdout)["iterations"] == 0
    process = solve_on_two_ranks(matrix, "--maxiter", 2)
    assert (process.returncode, process.stderr.count("warning:"), process.stdout.count("MAX_ITERATIONS")) == (1, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("missing.mtx", "missing.mtx"), ("{}/tall.npy", "least squares cannot"), ("poisson2d:4 --typo", "typo")],
)
def test_bad_input_is_reported_once(tmp_path, arguments, cause):
    np.save(tmp_path / "tall.npy", np.eye(3, 2))
    process = solve_on_two_ranks(*(argument.format(tmp_path) for argument in arguments.split()))
    errors = [text for text in process.stderr.splitlines() if text.startswith("error:")]
    assert (process.returncode, len(errors)) == (2, 1)
    assert cause in errors[0]


def test_without_mpi4py_it_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr(ranks, "mpi", ranks.mpi.__wrapped__)
    assert main(["solve", "poisson2d:4", "--mpi"]) == 2
    assert 'pip install "itersolve[mpi]"' in capsys.readouterr().err
