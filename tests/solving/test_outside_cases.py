"""Kinds of fault in iterative solvers, from the outside test data. Each case makes its own assertions."""

import functools
import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
from scipy.sparse.linalg import splu

import itersolve
from tests.devices import wide
from tests.judge import norm, random_vector, solved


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
@pytest.mark.parametrize(
    "name",
    ["disconnected_graph", "penalty_boundary", "negative_definite", "incomplete_lu_on_symmetric", "stretched_neumann"],
)
def test_awkward_systems(cases_in, name):
    cases_in("more_cases")[name](itersolve)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [("spe10", 25), ("road_NY", 25), ("github_social", 60)])
def test_multigrid_on_real_systems(where, data, module_at, name, most):
    A = module_at("hard/spe10.py").spe10() if name == "spe10" else scipy.io.mmread(data(f"hard/{name}.mtx.gz")).tocsr()
    assert solved(A, A @ random_vector(A.shape[0]), M="amg", device=where).iterations <= most


@pytest.mark.slow
@pytest.mark.parametrize("path", ["matrices/sherman5", "matrices/young1c"])
def test_multigrid_on_indefinite_systems(data, path):
    A = scipy.io.mmread(data(f"{path}.mtx.gz")).tocsr()
    assert solved(A, A @ random_vector(A.shape[0]), M="amg", device="cpu").iterations <= 700


@pytest.mark.slow
def test_multigrid_goes_on_until_the_small_rows_of_sherman2_are_solved(data):
    """One iteration meets the tolerance, with x half wrong."""
    A = scipy.io.mmread(data("hard/sherman2.mtx.gz")).tocsr()
    x = random_vector(A.shape[0])
    assert np.linalg.norm(solved(A, A @ x, M="amg", device="cpu").x - x) < 1e-3 * np.linalg.norm(x)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["contrast", "anisotropic"])
def test_multigrid_on_hard_coefficients(where, module_at, name):
    pytest.importorskip("skfem")
    A, b, _ = getattr(module_at("problems/fields.py"), name)()
    assert solved(A, b, M="amg", device=where).iterations <= 35


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["elasticity3d", "contrast", "anisotropic", "stokes", "oseen", "convection", "helmholtz", "gaussian_process"],
)
def test_each_field_gets_a_right_x_with_no_options(where, module_at, name):
    pytest.importorskip("skfem")
    A, b, _ = getattr(module_at("problems/fields.py"), name)(**{"re": 500} if name == "oseen" else {})
    b = b if b.ndim == 1 else b[:, 0]
    exact = np.linalg.solve(A, b) if isinstance(A, np.ndarray) else splu(A.tocsc(), "MMD_ATA").solve(b)
    assert norm(solved(A, b, device=where).x - exact) < 1e-3 * norm(exact)


@pytest.mark.slow
def test_a_power_law_graph_gets_a_right_x_with_no_options(where, module_at):
    """It is singular, so x is right up to a constant. Only a small one can be factored to compare."""
    pytest.importorskip("skfem")
    laplacian = module_at("problems/fields.py").powerlaw_laplacian
    solved(*laplacian()[:2], device=where)
    A, b, _ = laplacian(4000)
    x, grounded = solved(A, b, device=where).x, splu(A[1:, 1:].tocsc(), "MMD_AT_PLUS_A").solve(b[1:])
    assert norm(x[1:] - x[0] - grounded) < 1e-3 * norm(grounded)


@pytest.mark.slow
def test_a_field_split_takes_as_many_iterations_on_any_mesh(where, module_at):
    pytest.importorskip("skfem")
    systems = map(module_at("problems/fields.py").stokes, (32, 128))
    small, large = (solved(A, b, M="fieldsplit", device=where).iterations for A, b, _ in systems)
    assert small <= 170 and large <= min(170, 1.3 * small)
