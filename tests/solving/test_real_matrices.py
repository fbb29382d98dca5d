"""Matrices from applications, with b = A @ ones."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

import itersolve
from tests.judge import attempt, exact_residual, norm, random_vector, solved


@pytest.fixture
def system(data):
    def load(name):
        A = itersolve.read_matrix(data(f"matrices/{name}.mtx.gz"))
        return A, A @ np.ones(A.shape[0])

    return load


@pytest.mark.parametrize("name", ["1138_bus", "bcsstk15", "bcsstk16", "bcsstk18", "gr_30_30", "nos7"])
def test_cg_needs_about_as_many_iterations_as_scipy(where, system, name):
    A, b = system(name)
    steps = []
    scipy.sparse.linalg.cg(A, b, rtol=1e-8, M=sp.diags_array(1 / A.diagonal()), callback=steps.append)
    result = solved(A, b, method="cg", M="jacobi", device=where)
    # SciPy stops on nos7 five times short of the tolerance.
    assert result.iterations == pytest.approx(len(steps), rel=0.25 if name == "nos7" else 0.10)


def test_the_residual_is_exact_where_double_precision_is_mostly_noise(where, system):
    A, b = system("nos7")
    result = itersolve.solve(A, b, method="cg", M="jacobi", device=where)
    assert result.residual == pytest.approx(exact_residual(A, b, result.x), rel=1e-12)
    assert result.residual <= 1e-8 * norm(b)


@pytest.mark.parametrize("name", ["sherman5", "orsirr_1", "add20", "memplus", "jpwh_991"])
def test_bicgstab(where, system, name):
    solved(*system(name), method="bicgstab", M="jacobi", device=where)


@pytest.mark.parametrize("method", ["gmres", "bicgstab", "cg"])
def test_west0479_fails_honestly(where, system, method):
    assert not attempt(*system("west0479"), method=method, device=where).converged


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "count"), [("matrices", 21), ("hard", 8)])
def test_every_matrix_is_solved_with_no_options(where, data, folder, count):
    paths = sorted(data(folder).glob("*.mtx.gz"))
    assert len(paths) == count
    for A in map(itersolve.read_matrix, paths):
        for x in np.ones(A.shape[0]), random_vector(A.shape[0]):
            solved(A, A @ x, device=where)


def test_cg_warns_on_ex15_and_the_default_gets_it_right(where, data):
    A = itersolve.read_matrix(data("hard/ex15.mtx.gz"))
    x = random_vector(A.shape[0])
    with pytest.warns(itersolve.AccuracyWarning):
        assert itersolve.solve(A, A @ x, method="cg", M="jacobi", device=where).error_estimate > 0.1
    assert norm(solved(A, A @ x, device=where).x - x) < 1e-3 * norm(x)


@pytest.mark.parametrize("name", ["sherman5", "jpwh_991", "add32"])
def test_gmres_needs_about_as_many_iterations_as_scipy(where, system, name):
    A, b = system(name)
    steps, scaled = [], A @ sp.diags_array(1 / A.diagonal())  # SciPy's own preconditioning is on the left
    scipy.sparse.linalg.gmres(scaled, b, rtol=1e-8, restart=30, callback=steps.append, callback_type="pr_norm")
    assert solved(A, b, method="gmres", M="jacobi", device=where).iterations == pytest.approx(len(steps), rel=0.03)
