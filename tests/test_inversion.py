"""solvers/inversion.py, against measurements from SciPy's direct solver."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

jax = pytest.importorskip("jax")

from solvers import inversion

SIDE = 20
K, SOURCES = inversion.experiment(SIDE)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    with jax.enable_x64(True), jax.default_device(jax.devices(request.param)[0]):
        yield request.param


def direct_potentials(k):
    """As divergence, conductance and gradient. A face's resistance is half that of each cell beside it."""
    step = sparse.eye_array(SIDE + 1, SIDE) - sparse.eye_array(SIDE + 1, SIDE, k=-1)
    gradient = sparse.vstack([sparse.kron(step, sparse.eye_array(SIDE)), sparse.kron(sparse.eye_array(SIDE), step)])
    A = gradient.T @ sparse.diags_array(1 / (abs(gradient) @ (0.5 / k.ravel()))) @ gradient
    return spsolve(sparse.csc_array(A), SOURCES.reshape(-1, SIDE**2).T / SIDE**2).T.reshape(SOURCES.shape)


def test_the_gradient_is_that_of_a_direct_solve(device):
    measured, (log_k, change) = direct_potentials(K), np.random.default_rng(0).uniform(-1, 1, (2, SIDE, SIDE))

    def misfit(log_k):
        return ((direct_potentials(np.exp(log_k)) - measured) ** 2).sum() / (measured**2).sum()

    gradient = jax.jit(jax.grad(inversion.Plate(SIDE, device).misfit))(log_k, SOURCES, measured, 0.0)
    expected = (misfit(log_k + 1e-5 * change) - misfit(log_k - 1e-5 * change)) / 2e-5
    assert np.vdot(gradient, change) == pytest.approx(expected, rel=1e-6)


def test_the_conductivity_is_found(device):
    found = inversion.invert(SOURCES, direct_potentials(K), steps=40, device=device)
    assert np.linalg.norm(found - K) < 0.03 * np.linalg.norm(K) < 0.15 * np.linalg.norm(1 - K)
