"""The benchmarks on the CPU: they run, their matrices are what they claim to be, and their checks can fail."""

import json
import math
import operator
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse.linalg

from itersolve import gallery

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "benchmarks"))

import gpu_tools
import plot_whole_solve
import problem_files
import problems
import processes
import report
import whole_solve
from cases import CASES
from entrants import Prepared
from isolation import Worker
from sections import SECTIONS, bench, long_rows, memory, real, startup
from verdicts import verdict
from worker import measure

SMALL = CASES["cpu:32"]
PATIENCE = 600  # only for a hang: beside other tests, a row that compiles takes many times as long as alone


def run_script(name, *arguments):
    command = [sys.executable, ROOT / "benchmarks" / name, *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_command_measures_and_redraws_and_fails_on_a_miss(tmp_path):
    pytest.importorskip("matplotlib")
    lineup = ["--cases", "cpu:32", "--peers", "itersolve-cpu", "scipy-1"]
    process = run_script("peers.py", "--out", tmp_path, f"--patience={PATIENCE}", *lineup)
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "peers.md").read_text("utf-8").count("| ok |") == 2
    assert (tmp_path / "peers.png").stat().st_size
    figures = json.loads((tmp_path / "peers.json").read_text("utf-8"))
    ours = figures["runs"]["cpu:32"]["itersolve-cpu"]
    assert all(ours[name] for name in ("mode", "storage", "iteration_bytes", "vector_bytes"))

    figures["runs"]["cpu:32"] = {"itersolve-cpu": ours | {"residual": 2e-8}}
    (tmp_path / "later.json").write_text(json.dumps(figures))
    process = run_script(
        "peers.py", "--out", tmp_path / "again", "--redraw", tmp_path / "peers.json", tmp_path / "later.json"
    )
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
    assert processes.get_ready(tmp_path, {"scipy-1": [SMALL]}, PATIENCE, precompile=False) == {}
    failed, measured = processes.measure_all(tmp_path, "scipy-1", [CASES["cpu:128"], SMALL], PATIENCE)
    assert "FileNotFoundError" in failed["error"]
    assert verdict(measured, {}) == "ok"
    machine = {"gpu": None, "cores": 1, "bandwidth": None, "versions": {}, "absent": []}
    runs = {"cpu:128": {"scipy-1": failed}, "cpu:32": {"scipy-1": measured}}
    assert "failed: FileNotFoundError" in report.markdown({"machine": machine, "runs": runs})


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


@pytest.mark.slow
def test_the_whole_solve_runs_at_a_tiny_size():
    process = run_script("whole_solve.py", "--tiny", "--no-precompile", f"--patience={PATIENCE}")
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("\n## ") == len(SECTIONS) + 1  # "devices" has two tables


def test_a_first_solve_is_given_up_within_the_rows_patience(tmp_path):
    impatient = bench.Bench(tmp_path, None, patience=0.1)
    (table,) = startup.first_solves(impatient)
    (row,) = filter(impatient.can_run, table.rows)
    with pytest.raises(subprocess.TimeoutExpired) as caught:
        row.run(impatient)
    assert caught.value.timeout < impatient.patience


@pytest.fixture
def cpu_for_a_gpu(tmp_path, monkeypatch):
    """A bench whose CuPy is NumPy and SciPy, so that the GPU's sections run their own code."""
    idle = SimpleNamespace(synchronize=lambda: None)
    cupy = SimpleNamespace(asarray=np.array, cuda=SimpleNamespace(Device=lambda: idle))
    cupy.ndarray = type("ndarray", (), {})  # SciPy asks whether a matrix is one
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupyx.scipy.sparse", scipy.sparse)
    monkeypatch.setattr(long_rows, "MODES", ("auto", "persistent"))
    for name in ("pool_bytes", "pool_peak_bytes", "reset_pool_peak"):
        monkeypatch.setattr(gpu_tools, name, lambda: 0)
    return bench.Bench(tmp_path, "cpu", tiny=True, brief=True)


@pytest.mark.slow
@pytest.mark.parametrize("section", [name for name in SECTIONS if name != "startup"])
def test_each_section_fills_its_columns(cpu_for_a_gpu, section):
    for table in SECTIONS[section](cpu_for_a_gpu):
        for row in table.rows:
            if row.family:
                problem_files.save(cpu_for_a_gpu.folder, row.family)
            row = pickle.loads(pickle.dumps(row))
            assert len([row.label, *row.run(cpu_for_a_gpu)]) == len(table.columns)


def test_a_failing_row_does_not_stop_the_next(tmp_path, capsys):
    rows = [
        bench.Row("bad", lambda _: 1 / 0, needs_gpu=False),
        bench.Row("absent", None),
        bench.Row("good", lambda _: [7], needs_gpu=False),
    ]
    table = bench.Table("title", ["case", "ms"], rows)
    assert whole_solve.print_table(bench.Bench(tmp_path, None), table, operator.call) == 1
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "| bad | **failed**: ZeroDivisionError: division by zero |",
        "| absent | needs a GPU and CuPy |",
        "| good | 7 |",
    ]


@pytest.mark.slow
def test_a_worker_that_hangs_is_replaced():
    with Worker(patience=0.2) as worker:
        with pytest.raises(BrokenProcessPool):
            worker.call(time.sleep, 60)
        assert worker.call(abs, -1) == 1


def test_timed_calls_alternate_and_a_stale_answer_is_caught(tmp_path):
    A, b, seen = np.eye(3), np.ones(3), []

    def solve(A, b):
        seen.append(A[0, 0])
        return b / A[0, 0]

    timing = bench.Bench(tmp_path, None).time(solve, bench.host_copies(A, b))
    assert np.diff(seen).all()
    bench.check_solution(A, b, timing.result, timing.scale)
    with pytest.raises(AssertionError, match="the true residual"):
        bench.check_solution(A, b, b / seen[-2], timing.scale)
    with pytest.raises(AssertionError, match="the true residual"):
        bench.check_result(A, b, SimpleNamespace(x=b / 2, residual=0.1, converged=False))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="this platform has nothing wider than float64")
def test_rounding_does_not_decide_the_check_of_a_real_matrix():
    A, x = scipy.sparse.csr_array([[2.0**55, 1, -(2.0**55)], [0, 1, 0], [0, 0, 1]]), np.ones(3)
    bench.check_solution(real.widened(A), np.ones(3), x)
    with pytest.raises(AssertionError, match="the true residual"):
        bench.check_solution(real.widened(A), A @ x, x)  # float64 loses the first row's 1


@pytest.mark.parametrize("convert", [memory.unsorted_csr, memory.unsorted_coo])
def test_unsorted_forms_are_the_same_matrix(convert):
    A = gallery.network(4)
    assert not convert(A).has_canonical_format
    np.testing.assert_array_equal(convert(A).toarray(), A.toarray())


@pytest.mark.parametrize("scattered", [False, True])
def test_a_few_long_rows_hold_most_entries(scattered):
    lengths = np.diff(problems.with_long_rows(10_000, 0.04, scattered).indptr)
    assert np.sort(lengths)[-400:].sum() > 0.7 * lengths.sum()
    assert (lengths[400:].max() > 3) == scattered


def test_the_picture_takes_the_faster_call_of_each_row():
    rows = ["| grid | 1M | 11.5 | 16 | | Not in 2,000 | 50.0 |", "| heat | 2M | 29.0 | 11 | 5.5 | 24 | 8.0 |"]
    page = "\n".join(["# Figures", plot_whole_solve.HEADING, "|---|", *rows, "", "| another | table |"])
    assert list(plot_whole_solve.whole_solves(page)) == [("grid, 1M", 11.5, True, 50.0), ("heat, 2M", 5.5, False, 8.0)]


def test_the_picture_is_drawn_from_the_manual(tmp_path):
    plot_whole_solve.main(["--out", str(tmp_path / "picture.png")])
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")
