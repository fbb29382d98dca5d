"""Kinds of fault in iterative solvers, from the outside test data. Each case makes its own assertions."""

import functools
import importlib.util
import sys
from types import SimpleNamespace

import pytest

import itersolve
from tests.devices import wide


@pytest.fixture
def cases_in(data, monkeypatch):
    def load(name):
        spec = importlib.util.spec_from_file_location(name, data(f"cases/{name}.py"))
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, name, module)  # pickle finds a function through its module
        spec.loader.exec_module(module)
        return module.CASES

    return load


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
