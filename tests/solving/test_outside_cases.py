"""Kinds of fault in iterative solvers, from the outside test data. Each case makes its own assertions."""

import functools
import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import scipy.io

import itersolve
from tests.devices import wide
from tests.judge import random_vector, solved


@pytest.fixture
def module_at(data, monkeypatch):
    def load(path):
        spec = importlib.util.spec_from_file_location(Path(path).stem, data(path))
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)  # pickle finds a function through its module
        spec.loader.exec_module(module)
        return module

    return load


@pytest.fixture
def cases_in(module_at):
    return lambda name: module_at(f"cases/{name}.py").CASES


@wide
@pytest.mark.parametrize("number", range(10))
def test_case(where, cases_in, number):
    case = list(cases_in("solver_cases").values())[number]
    case(SimpleNamespace(solve=functools.partial(itersolve.solve, device=where, warn=False)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["module_attribute", "operator_in_a_function", "operator_pickles", "matvec_that_returns", "values_lose_symmetry"],
)
def test_operators_and_new_values(cases_in, name):
    cases_in("more_cases")[name](itersolve)


@pytest.mark.slow
def test_rounded_on_return(cases_in):
    case, jax = cases_in("more_cases")["rounded_on_return"], pytest.importorskip("jax")
    was_enabled = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", False)  # JAX's default, which another test may have changed
    try:
        case(itersolve)
    finally:
        jax.config.update("jax_enable_x64", was_enabled)


@pytest.mark.slow
def test_out_under_autograd(cases_in):
    case = cases_in("more_cases")["out_under_autograd"]
    pytest.importorskip("torch")
    case(itersolve)


@pytest.mark.slow
def test_multigrid_on_a_disconnected_graph(cases_in):
    cases_in("more_cases")["disconnected_graph"](itersolve)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("spe10", 25), ("road_NY", 25), ("github_social", 60)])
def test_multigrid_on_real_systems(where, data, module_at, name, most):
    A = module_at("hard/spe10.py").spe10() if name == "spe10" else scipy.io.mmread(data(f"hard/{name}.mtx.gz")).tocsr()
    assert solved(A, A @ random_vector(A.shape[0]), M="amg", device=where).iterations <= most


@pytest.mark.slow
@pytest.mark.parametrize("path", ["matrices/sherman5", "matrices/young1c", "hard/sherman2"])
def test_multigrid_on_indefinite_systems(data, path):
    A = scipy.io.mmread(data(f"{path}.mtx.gz")).tocsr()
    assert solved(A, A @ random_vector(A.shape[0]), M="amg", device="cpu").iterations <= 700


@pytest.mark.slow
@pytest.mark.parametrize("name", ["contrast", "anisotropic"])
def test_multigrid_on_hard_coefficients(module_at, name):
    pytest.importorskip("skfem")
    A, b, _ = getattr(module_at("problems/fields.py"), name)()
    assert solved(A, b, M="amg").iterations <= 35
