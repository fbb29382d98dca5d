"""Runs SciPy's installed tests against itersolve.scipy. In that run, this module is the pytest plugin."""

import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import scipy
from scipy.sparse import linalg
from scipy.sparse.linalg import _isolve

import itersolve.scipy
from itersolve.solving import target
from tests.conftest import uncompiled_stages

OURS = {name: getattr(itersolve.scipy, name) for name in ("bicgstab", "cg", "gmres", "lsmr", "lsqr", "minres")}
SQUARE, LEAST_SQUARES = ("test_iterative.py", "test_minres.py"), ("test_lsqr.py", "test_lsmr.py")

# A pattern for the names of the tests that must fail, and why. docs/scipy.md lists the same differences.
DIFFERENCES = {
    r"test_precond_inverse\[poisson[12]d-(cg|bicgstab)\b.*": "recomputing the true residual takes a fourth product",
    "test_callback": "GMRES preconditions on the right, so the callback's norm is not scaled by M",
    "test_defective_precond_breakdown": "preconditioned on the right, an entry is 2e-33 where SciPy's is exactly 0",
    "test_lsmr_maxiter_zero_with_show": "istop is 7, since SciPy's 0 would say that the guess is a solution",
}


def pytest_addoption(parser):
    parser.addoption("--where", default="anywhere")


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    with uncompiled_stages() if session.config.getoption("where") == "uncompiled" else nullcontext():
        return (yield)


def pytest_configure(config):
    from scipy._lib import _array_api

    np.random.seed(0)  # the least-squares matrix is not seeded, and SciPy itself fails on about 1 in 100
    if config.getoption("where") == "cuda":
        target.ONE_OFF_CPU_WORK = -1

    # SciPy's tests look each solver up in this table, to learn which array libraries it takes.
    capabilities = getattr(_array_api, "xp_capabilities_table", {})
    for name, ours in OURS.items():
        if (theirs := getattr(_isolve, name)) in capabilities:
            capabilities[ours] = capabilities[theirs]
        setattr(_isolve, name, ours)
        setattr(linalg, name, ours)


def solver_of(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    if item.path.name != "test_iterative.py":
        return getattr(item.module, item.path.stem.removeprefix("test_"))
    if item.cls is not None and item.cls.__name__ == "TestGMRES":
        return item.module.gmres
    # This leaves out SciPy 1.17's test_precond_inverse, which loops over all of its solvers.
    return getattr(parameters.get("case"), "solver", parameters.get("solver"))


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if solver_of(item) in OURS.values()]
    assert {solver_of(item).__name__ for item in items} in ({"bicgstab", "cg", "gmres", "minres"}, {"lsmr", "lsqr"})
    for item in items:
        for pattern, reason in DIFFERENCES.items():
            if re.fullmatch(pattern, item.name):
                item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.mark.slow
def test_scipys_own_tests_pass_apart_from_the_listed_differences(tmp_path):
    assert count_passed(SQUARE, "anywhere", tmp_path) > 200


@pytest.mark.parametrize("where", ["uncompiled", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_scipys_own_tests_of_least_squares_pass(tmp_path, where):
    assert count_passed(LEAST_SQUARES, where, tmp_path) >= 20


def count_passed(names, where, tmp_path):
    pytest.importorskip("hypothesis")
    files = [Path(_isolve.__file__).parent / "tests" / name for name in names]
    if not all(file.exists() for file in files):
        pytest.skip("this SciPy was installed without its tests")
    (tmp_path / "pytest.ini").write_text("[pytest]\nfilterwarnings = error::itersolve.ConvergenceWarning\n")
    options = ["-c", "pytest.ini", "--confcutdir", Path(scipy.__file__).parent, "-p", __name__, f"--where={where}"]
    path = str(Path(__file__).parents[1])
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=line", "--disable-warnings", *options, *files],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path, "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    return int(re.search(r"(\d+) passed", run.stdout)[1])
