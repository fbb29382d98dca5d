"""Random material coefficients."""

import numpy as np
from numpy.typing import NDArray

from itersolve.gallery.checks import seeded_generator

_CORRELATION_CELLS = 1.5


def random_material(shape: tuple[int, ...], contrast: float, seed: int) -> NDArray[np.float64]:
    """A coefficient for each cell, from 1 to `contrast`. Its logarithm is smoothed white noise."""
    from scipy.ndimage import gaussian_filter

    noise = gaussian_filter(seeded_generator(seed).standard_normal(shape), _CORRELATION_CELLS)
    noise -= noise.min()
    if noise.size > 1:  # one cell has no range to stretch
        noise /= noise.max()
    return np.asarray(contrast**noise, np.float64)
