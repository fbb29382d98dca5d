"""benchmarks/peers.py on the CPU: it runs, its matrices are what they claim to be, and its checks can fail."""

import json
import math
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from itersolve import gallery

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "benchmarks"))

import problems
import processes
import report
from cases import CASES
from entrants import Prepared
from verdicts import verdict
from worker import measure

SMALL = CASES["cpu:32"]


def run_peers(*arguments):
    command = [sys.executable, ROOT / "benchmarks" / "peers.py", *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_command_measures_and_redraws_and_fails_on_a_miss(tmp_path):
    pytest.importorskip("matplotlib")
    process = run_peers("--out", tmp_path, "--cases", "cpu:32", "--peers", "itersolve-cpu", "scipy-1")
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "peers.md").read_text("utf-8").count("| ok |") == 2
    assert (tmp_path / "peers.png").stat().st_size
    figures = json.loads((tmp_path / "peers.json").read_text("utf-8"))
    ours = figures["runs"]["cpu:32"]["itersolve-cpu"]
    assert all(ours[name] for name in ("mode", "storage", "iteration_bytes", "vector_bytes"))

    figures["runs"]["cpu:32"] = {"itersolve-cpu": ours | {"residual": 2e-8}}
    (tmp_path / "later.json").write_text(json.dumps(figures))
    process = run_peers("--out", tmp_path / "again", "--redraw", tmp_path / "peers.json", tmp_path / "later.json")
    assert process.returncode == 1, process.stderr
    assert "**miss**" in process.stdout
    assert "SciPy, one thread" in process.stdout


def test_a_wrong_answer_is_a_miss():
    @contextmanager
    def prepare(case, A, b):
        x = np.linalg.solve(A.toarray(), b) * (1 + 1e-7)
        yield Prepared(lambda: (x, 100), lambda: None)

    run = measure(SimpleNamespace(load=lambda: prepare, options={}), SMALL, *SMALL.generate())
    assert verdict(run, {"wrong": run}) == "miss: above the tolerance"


@pytest.mark.parametrize("fault", [{"residual": 0.5}, {"residual": math.nan}, {"iterations": 7}])
def test_at_a_cap_only_the_odd_one_out_misses(fault):
    good = {"cap": 300, "agreement": 0.02, "iterations": 300, "residual": 0.02}
    runs = {"first": dict(good), "second": dict(good), "odd": good | fault}
    assert [verdict(run, runs).partition(":")[0] for run in runs.values()] == ["ok", "ok", "miss"]


def test_a_failure_is_reported_and_the_next_case_still_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), *sys.path]))
    assert processes.get_ready(tmp_path, {"scipy-1": [SMALL]}, patience=60, precompile=False) == {}
    failed, measured = processes.measure_all(tmp_path, "scipy-1", [CASES["cpu:128"], SMALL], patience=60)
    assert "FileNotFoundError" in failed["error"]
    assert verdict(measured, {}) == "ok"
    machine = {"gpu": None, "cores": 1, "bandwidth": None, "versions": {}, "absent": []}
    runs = {"cpu:128": {"scipy-1": failed}, "cpu:32": {"scipy-1": measured}}
    assert "failed: FileNotFoundError" in report.markdown({"machine": machine, "runs": runs, "startup": {}})


def test_a_silent_process_is_given_up(tmp_path):
    assert processes.measure_all(tmp_path, "scipy", [SMALL] * 3, patience=0) == [{"error": "no answer in 0 s"}] * 3


def test_the_stiffness_matrix_is_scikit_fems():
    skfem = pytest.importorskip("skfem")
    from skfem.models.poisson import laplace

    points, triangles = problems.irregular_mesh(12)
    basis = skfem.Basis(skfem.MeshTri(np.array([points.real, points.imag]), triangles), skfem.ElementTriP1())
    np.testing.assert_allclose(
        problems.stiffness(points, triangles).toarray(), laplace.assemble(basis).toarray(), atol=1e-12
    )


def test_the_finite_element_matrix_is_banded_but_has_many_diagonals():
    A = problems.finite_elements(32)
    offsets = np.unique(np.subtract(*A.nonzero()))
    assert np.linalg.eigvalsh(A.toarray())[0] > 0
    assert len(offsets) > 64
    assert offsets.max() < 4 * 32


def test_variable_coefficients_keep_the_poisson_pattern():
    A = problems.variable_coefficients(9).toarray()
    np.testing.assert_array_equal(A != 0, gallery.poisson2d(9).toarray() != 0)
    np.testing.assert_array_equal(A, A.T)
    assert np.linalg.eigvalsh(A)[0] > 0
