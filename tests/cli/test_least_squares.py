"""The commands on a rectangular matrix."""

import json

import numpy as np
import scipy.io
import scipy.sparse as sp

from itersolve.cli import main, precompile, samples
from itersolve.compiler import plan_cache
from itersolve.gallery import poisson2d
from tests.judge import random_vector
from tests.least_squares.judge import error, random_matrix, shortest_solution, solved

A, B = random_matrix(9, 4), random_vector(9)


def test_a_rectangular_file_is_solved_by_least_squares(uncompiled, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    scipy.io.mmwrite("a.mtx", sp.coo_array(A))
    np.save("b.npy", B)

    def run(line):
        return main(f"solve {line} --device cpu".split())

    assert run("a.mtx --out x.npy") == 0
    assert "normal residual" in capsys.readouterr().out and error(np.load("x.npy"), np.ones(4)) < 1e-7
    assert run("a.mtx --rhs b.npy --x0 x.npy --damp 2 --method lsqr --out x.npy --json") == 0
    assert json.loads(capsys.readouterr().out)["method"] == "lsqr"
    assert error(np.load("x.npy"), shortest_solution(A, B, 2)) < 1e-7
    assert run("a.mtx --maxiter 1") == 1
    assert run("poisson2d:3 --method lsmr") == 0


def test_compile_reaches_the_plans_of_later_solves(uncompiled, monkeypatch):
    precompile.Case(samples.Pattern("grid", lambda: poisson2d(3)), "lsqr", "auto", "float64", "cpu").run_here()
    monkeypatch.setattr(plan_cache, "make_plan", None)
    for sizes, damp in (1, 0.0), (1, 0.5), ([1, 1, 1, 100], 0.0), ([1, 1, 1, 100], 2.0):
        solved(sp.csr_array(A * sizes), B, method="lsqr", damp=damp, device="cpu")
