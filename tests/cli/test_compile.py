"""`itersolve compile` reaches the kernels that later solves need."""

import os
import subprocess
import sys

import numpy as np
import pytest

import itersolve
from itersolve.cli import main, precompile, samples


def test_each_flag_can_be_repeated(monkeypatch, tmp_path):
    cases = []
    monkeypatch.setenv("ITERSOLVE_CACHE", str(tmp_path))
    monkeypatch.setattr(precompile, "run_cases", lambda listed, on_done: cases.extend(listed))
    line = "compile --method cg --method gmres --M none --M amg --dtype float32 --dtype complex64"
    assert main([*line.split(), "--device", "cpu", "--device", "cuda:1"]) == 0
    assert len({(case.method, case.M, case.dtype, case.device) for case in cases}) == 16
    assert {case.M for case in cases} == {None, "amg"}
    ways = {(case.device, case.unroll == "auto") for case in cases}
    assert ways == {("cpu", True), ("cuda:1", True), ("cuda:1", False)}


@pytest.mark.parametrize("flag", ["--method", "--M", "--dtype", "--device"])
def test_a_wrong_name_is_bad_input(capsys, flag):
    assert main(["compile", flag, "nonsense"]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n"), "nonsense" in err) == ("", 1, True)


def test_a_cache_that_cannot_be_written_is_refused(monkeypatch, tmp_path, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("ITERSOLVE_CACHE", str(tmp_path / "file" / "cache"))
    assert main(["compile"]) == 2
    assert "set ITERSOLVE_CACHE" in capsys.readouterr().err


def test_the_samples_reach_every_candidate_and_fall_back(uncompiled):
    pattern = samples.Pattern("grid", lambda: itersolve.gallery.poisson2d(5))
    listed = [samples.definite_sample(pattern, "float64"), *samples.other_samples(pattern, "float64")]
    b = np.random.default_rng(0).standard_normal(25)
    results = [itersolve.solve(s.A, b, rtol=s.rtol, maxiter=s.maxiter, device="cpu", warn=False) for s in listed]
    assert [result.method for result in results] == ["cg", "minres", "minres", "gmres"]


LATER_SOLVES = """
import numpy as np, scipy.sparse as sparse, itersolve
from itersolve import gallery
scattered = sparse.random_array((500, 500), density=0.02, rng=0) + 9 * sparse.eye_array(500)
matrices = gallery.poisson2d(300), gallery.poisson3d(20), gallery.convection_diffusion(50), scattered
for A in *matrices, -gallery.poisson2d(30), gallery.poisson2d(3), gallery.diagonally_dominant(100):
    assert itersolve.solve(A, np.ones(A.shape[0])).converged
shifted = gallery.poisson2d(40) - sparse.eye_array(1600)
for A, M in (gallery.poisson2d(300), "amg"), (shifted, "lu"):
    assert itersolve.solve(A, np.random.default_rng(0).random(A.shape[0])).preconditioner == M
print(itersolve.support.cache.totals.compilations)
"""


@pytest.mark.slow
def test_default_solves_then_compile_nothing(tmp_path):
    environment = os.environ | {"ITERSOLVE_CACHE": str(tmp_path), "ITERSOLVE_COMPILE_JOBS": "8"}
    out = subprocess.check_output([sys.executable, "-m", "itersolve", "compile"], env=environment, text=True)
    assert out.splitlines()[-1] == f"{len(os.listdir(tmp_path)):,} new kernels in {tmp_path}"
    assert subprocess.check_output([sys.executable, "-c", LATER_SOLVES], env=environment, text=True) == "0\n"
