"""solvers/tomography.py with its matrix and without, against each other and against the exact projections of discs."""

import numpy as np

from solvers import tomography
from tests.devices import never_compiled

SIDE, ANGLES = 24, np.linspace(0, np.pi, 36, endpoint=False)


def test_the_matrix_projects_discs():
    A = tomography.projection_matrix(ANGLES, 96)
    exact = tomography.exact_sinogram(ANGLES, 96).ravel()
    assert np.linalg.norm(A @ tomography.exact_image(96).ravel() - exact) < 0.03 * np.linalg.norm(exact)
    np.testing.assert_allclose(A.sum(axis=0), len(ANGLES))  # each angle sees all of each pixel
    assert A.has_canonical_format and A.indices.dtype == np.int32


@never_compiled
def test_the_reconstruction_solves_the_normal_equations_and_shows_the_discs(where):
    sinogram, damp = tomography.exact_sinogram(ANGLES, SIDE), 2.0
    image, _ = tomography.reconstruct(sinogram, ANGLES, SIDE, damp, device=where)
    A = tomography.projection_matrix(ANGLES, SIDE).toarray()
    expected = np.linalg.solve(A.T @ A + damp**2 * np.eye(SIDE**2), A.T @ sinogram.ravel())
    np.testing.assert_allclose(image, expected.reshape(SIDE, SIDE), atol=1e-3)
    exact = tomography.exact_image(SIDE)
    assert np.linalg.norm(image - exact) < 0.2 * np.linalg.norm(exact)
