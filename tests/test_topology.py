"""solvers/topology.py, against beam theory and SciPy's direct solver."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

torch = pytest.importorskip("torch")

from solvers import topology

pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
WIDTH, HEIGHT = 32, 12


def direct_compliance(density):
    """Assembled element by element, on all nodes, which are numbered in another order than the program's."""
    nodes = np.arange((HEIGHT + 1) * (WIDTH + 1)).reshape(HEIGHT + 1, WIDTH + 1)
    corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], axis=-1)
    unknowns = np.stack([2 * corners, 2 * corners + 1], axis=-1).ravel()
    spread = sparse.eye_array(2 * nodes.size, format="csr")[unknowns]
    moduli = sparse.diags_array(1e-4 + (1 - 1e-4) * density.ravel() ** 3)
    K = sparse.csr_array(spread.T @ sparse.kron(moduli, topology.element_stiffness()) @ spread)
    free = np.sort(np.concatenate([2 * nodes[:, 1:], 2 * nodes[:, 1:] + 1], axis=None))
    load = 1.0 * (free == 2 * nodes[HEIGHT // 2, -1] + 1)
    return load @ spsolve(K[free][:, free], load)


def test_a_solid_beam_bends_as_timoshenko_says(device):
    slenderness = 8
    beam = topology.Cantilever(slenderness * HEIGHT, HEIGHT, device)
    found = beam.compliance(torch.ones(HEIGHT, slenderness * HEIGHT, dtype=torch.float64, device=device))
    assert found.item() == pytest.approx(4 * slenderness**3 + 2.6 * 1.2 * slenderness, rel=0.01)


def test_the_gradient_is_that_of_a_direct_solve(device):
    density, change = np.random.default_rng(0).uniform(0.3, 1, (2, HEIGHT, WIDTH))
    given = torch.tensor(density, device=device, requires_grad=True)
    topology.Cantilever(WIDTH, HEIGHT, device).compliance(given).backward()
    expected = (direct_compliance(density + 1e-5 * change) - direct_compliance(density - 1e-5 * change)) / 2e-5
    assert (given.grad.cpu().numpy() * change).sum() == pytest.approx(expected, rel=1e-5)


def test_the_same_material_becomes_much_stiffer(device):
    first, *_, last = topology.optimise(WIDTH, HEIGHT, volume=0.5, radius=1.5, steps=25, device=device)
    assert last.density.mean() == pytest.approx(0.5, rel=1e-4)
    assert last.compliance == pytest.approx(direct_compliance(last.density), rel=1e-6)
    assert last.compliance < 0.3 * first.compliance
    np.testing.assert_allclose(last.density, last.density[::-1], atol=1e-3)  # as the problem is symmetric
