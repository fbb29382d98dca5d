"""Diffusion through a random material, in finite volumes. Each matrix is symmetric positive definite."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from itersolve.gallery.checks import checked_dtype, checked_side
from itersolve.gallery.materials import random_material
from itersolve.gallery.stencils import stencil_matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def reservoir3d(m: int, *, seed: int = 0, dtype: DTypeLike = np.float64) -> "csr_array":
    """Pressure in m × m × m cells of rock whose permeability spans a factor of 10⁸. Symmetric positive definite.

    The cells are five times as wide as they are high, so the last axis couples 25 times as strongly.
    """
    return _diffusion_matrix(m, seed, dtype, contrast=1e8, couplings=(1, 1, 25))


def anisotropic2d(m: int, *, seed: int = 0, dtype: DTypeLike = np.float64) -> "csr_array":
    """Diffusion in m × m cells, 1,000 times weaker along the second axis. Symmetric positive definite.

    The conductivity spans a factor of 10.
    """
    return _diffusion_matrix(m, seed, dtype, contrast=10, couplings=(1, 1e-3))


def heat3d(m: int, *, seed: int = 0, dtype: DTypeLike = np.float64) -> "csr_array":
    """A backward Euler step of heat conduction in m × m × m cells. Symmetric positive definite.

    The conductivity spans a factor of 4. The step is short, so CG needs a few dozen iterations at any size.
    """
    return _diffusion_matrix(m, seed, dtype, contrast=4, couplings=(1, 1, 1), shift=4)


def _diffusion_matrix(
    m: int, seed: int, dtype: DTypeLike, *, contrast: float, couplings: Sequence[float], shift: float = 0
) -> "csr_array":
    """shift u - ∇·(k ∇u), where `couplings` multiplies the flux along each axis."""
    axes = len(couplings)
    m, dtype = checked_side(m, axes, 2 * axes + 1), checked_dtype(dtype)
    resistance = 1 / random_material((m,) * axes, contrast, seed)
    weights = np.empty((2 * axes + 1, *resistance.shape))
    weights[axes] = shift
    for axis, coupling in enumerate(couplings):
        # A face is two half cells in series. Beyond the boundary lies a copy of the cell inside it.
        cells = np.take(resistance, np.arange(-1, m + 1), axis, mode="clip").swapaxes(0, axis)
        conductance = 2 * coupling / (cells[:-1] + cells[1:])
        behind, ahead = conductance[:-1].swapaxes(0, axis), conductance[1:].swapaxes(0, axis)
        weights[axis], weights[-1 - axis] = -behind, -ahead
        weights[axes] += behind + ahead
    return stencil_matrix(m, np.moveaxis(weights, 0, -1), dtype)
