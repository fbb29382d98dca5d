"""Finite differences on square and cubic grids."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from itersolve.gallery.checks import check_finite, checked_dtype, checked_side

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def poisson2d(m: int, *, dtype: DTypeLike = np.float64) -> "csr_array":
    """The 5-point Laplacian on an m × m grid: m² rows, 4 on the diagonal. Symmetric positive definite."""
    return stencil_matrix(m, [-1, -1, 4, -1, -1], dtype)


def poisson3d(m: int, *, dtype: DTypeLike = np.float64) -> "csr_array":
    """The 7-point Laplacian on an m × m × m grid: m³ rows, 6 on the diagonal. Symmetric positive definite."""
    return stencil_matrix(m, [-1, -1, -1, 6, -1, -1, -1], dtype)


def convection_diffusion(m: int, *, peclet: float = 1.0, dtype: DTypeLike = np.float64) -> "csr_array":
    """Upwind differences for -Δu + v·∇u on an m × m grid, with the flow along the diagonal. Nonsymmetric.

    `peclet` is the cell Péclet number along each axis: velocity times spacing over diffusivity. Zero gives
    `poisson2d`, and a negative number reverses the flow.
    """
    check_finite(peclet, "peclet")
    behind, ahead = -1 - max(peclet, 0), -1 + min(peclet, 0)
    return stencil_matrix(m, [behind, behind, 4 + 2 * abs(peclet), ahead, ahead], dtype)


def convection2d(m: int, *, peclet: float = 1e4, dtype: DTypeLike = np.float64) -> "csr_array":
    """Upwind differences for -Δu + v·∇u on an m × m grid, in a flow that circles the centre. Nonsymmetric.

    On [-1, 1]², v is proportional to (2y(1 - x²), -2x(1 - y²)). `peclet` is the Péclet number of the whole square,
    so that of a cell is up to 2 peclet / m. Zero gives `poisson2d`, and a negative number reverses the flow.
    """
    m, dtype = checked_side(m, 2, 5), checked_dtype(dtype)
    check_finite(peclet, "peclet")
    line = np.linspace(-1, 1, m)
    along_x = 2 * peclet / m * np.outer(1 - line**2, line)
    along_y = -along_x.T
    behind = [-1 - np.maximum(velocity, 0) for velocity in (along_x, along_y)]
    ahead = [-1 + np.minimum(velocity, 0) for velocity in (along_y, along_x)]
    centre = 4 + abs(along_x) + abs(along_y)
    return stencil_matrix(m, np.stack([*behind, centre, *ahead], axis=-1), dtype)


def stencil_matrix(m: int, weights: ArrayLike, dtype: DTypeLike) -> "csr_array":
    """The matrix of a star-shaped stencil, whose weights come in the order of their columns.

    The weights are one list for all points, or an array of the grid's shape with such a list along a last axis.
    Those that reach outside the grid are left out.
    """
    from scipy.sparse import csr_array

    width = np.shape(weights)[-1]
    axes = width // 2
    m, dtype = checked_side(m, axes, width), checked_dtype(dtype)
    rows = m**axes
    entries = width * rows - 2 * axes * m ** (axes - 1)
    index_type = np.int32 if entries <= np.iinfo(np.int32).max else np.int64

    # The largest arrays come first, so that a grid too large for the machine fails before any work.
    data, indices = np.empty(entries, dtype), np.empty(entries, index_type)
    indptr = np.zeros(rows + 1, index_type)
    strides = [m**axis for axis in range(axes)]
    offsets = np.array([*(-stride for stride in reversed(strides)), 0, *strides], index_type)
    values = np.broadcast_to(np.asarray(weights, dtype), (m,) * axes + (width,))

    # One slice of the grid at a time keeps the temporary arrays small.
    slice_rows = rows // m
    for position in range(m):
        first_row = position * slice_rows
        row = np.arange(first_row, first_row + slice_rows, dtype=index_type)
        inside = np.ones((slice_rows, width), bool)
        for distance, stride in enumerate(strides, start=1):
            coordinate = row // stride % m
            inside[:, axes - distance] = coordinate > 0
            inside[:, axes + distance] = coordinate < m - 1
        ends = indptr[first_row] + np.cumsum(inside.sum(axis=1))
        indptr[first_row + 1 : first_row + slice_rows + 1] = ends
        stored = slice(indptr[first_row], ends[-1])
        indices[stored] = (row[:, None] + offsets)[inside]
        data[stored] = values[position].reshape(inside.shape)[inside]
    return csr_array((data, indices, indptr), shape=(rows, rows))
