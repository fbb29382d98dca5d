"""The Laplacian in linear finite elements, on an unstructured mesh."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike, NDArray

from itersolve.gallery.assembly import canonical, graph_laplacian
from itersolve.gallery.checks import checked_dtype, checked_side, seeded_generator

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_JITTER = 0.4
_STRIP_LINES = 64
# With this jitter, a circle that holds no point is under 2.6 grid steps wide, so no edge spans more than 3 lines.
_OVERLAP_LINES = 3


def triangles2d(m: int, *, seed: int = 0, dtype: DTypeLike = np.float64) -> "csr_array":
    """The Laplacian in linear elements on a Delaunay mesh: m² rows of about 7 entries. Symmetric positive definite.

    The unknowns lie on an m × m grid, each moved at random by up to 0.4 of a step along each axis.
    """
    m, dtype = checked_side(m, 2, 7), checked_dtype(dtype)
    points = np.moveaxis(np.indices((m + 2, m + 2), np.float64), 0, -1)
    points[1:-1, 1:-1] += seeded_generator(seed).uniform(-_JITTER, _JITTER, (m, m, 2))
    whole = stiffness((points[..., 0] + 1j * points[..., 1]).ravel(), _triangulate(points))
    is_inner = np.pad(np.ones((m, m), bool), 1).ravel()
    return canonical(whole[is_inner][:, is_inner], dtype)


def stiffness(points: NDArray[np.complexfloating], triangles: NDArray[np.integer]) -> "csr_array":
    """For points as complex numbers, and a column of three point numbers for each triangle.

    An edge weighs half the sum of the cotangents of the angles that face it.
    """
    starts, ends = np.roll(triangles, 1, axis=0), np.roll(triangles, 2, axis=0)
    weights = np.empty(triangles.shape)
    for corner, apex in enumerate(triangles):
        turn = (points[starts[corner]] - points[apex]).conj() * (points[ends[corner]] - points[apex])
        weights[corner] = turn.real / (2 * abs(turn.imag))
    return graph_laplacian(len(points), starts.ravel(), ends.ravel(), weights.ravel())


def _triangulate(points: NDArray[np.float64]) -> NDArray[np.integer]:
    """The Delaunay triangles of a jittered grid. Qhull uses one core, so each thread takes a strip of the grid."""
    from scipy.spatial import Delaunay

    side = len(points)

    def triangles_from(line: int) -> NDArray[np.integer]:
        first_line = max(line - _OVERLAP_LINES, 0)
        strip = points[first_line : line + _STRIP_LINES + _OVERLAP_LINES]
        triangles: NDArray[np.integer] = Delaunay(strip.reshape(-1, 2)).simplices.T + np.intp(first_line * side)
        # A triangle belongs to the strip of its first point. Those of the overlap may not be the whole mesh's.
        owner = triangles.min(axis=0) // side
        return triangles[:, (line <= owner) & (owner < line + _STRIP_LINES)]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.hstack(list(pool.map(triangles_from, range(0, side, _STRIP_LINES))))
