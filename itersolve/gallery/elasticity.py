"""Linear elasticity in a cube of trilinear bricks."""

import itertools
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike, NDArray

from itersolve.gallery.assembly import canonical
from itersolve.gallery.checks import checked_dtype, checked_side
from itersolve.gallery.materials import random_material

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Lamé's constants, for a Young's modulus of 1 and a Poisson's ratio of 0.3.
_LAMBDA, _MU = 0.577, 0.385
_CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
_NEIGHBOURS = 27  # of a node, with itself
_ENTRIES_PER_NODE = 9 * _NEIGHBOURS


def elasticity3d(m: int, *, seed: int = 0, dtype: DTypeLike = np.float64) -> "csr_array":
    """The stiffness of m × m × m bricks, held at x = 0: 3 m (m + 1)² rows. Symmetric positive definite.

    Young's modulus spans a factor of 10. Rows 3i to 3i + 2 are the displacement of node i of `elasticity3d_nodes`,
    and the matrix consists of full 3 × 3 blocks.
    """
    from scipy.sparse import bsr_array

    m, dtype = checked_side(m, 3, _ENTRIES_PER_NODE), checked_dtype(dtype)
    modulus, brick = random_material((m, m, m), 10, seed), _brick_stiffness()

    # For each of the 27 directions, the block that couples each node to its neighbour there.
    blocks = np.zeros((3, 3, 3, m + 1, m + 1, m + 1, 3, 3))
    for (a, corner), (b, other) in itertools.product(enumerate(_CORNERS), repeat=2):
        nodes = (slice(start, start + m) for start in corner)
        blocks[*(other - corner + 1), *nodes] += modulus[..., None, None] * brick[a, b]
    free_blocks = blocks[:, :, :, 1:].reshape(_NEIGHBOURS, -1, 3, 3).swapaxes(0, 1)

    neighbours = _neighbour_numbers((m, m + 1, m + 1))
    exists = neighbours >= 0
    indptr = np.append(0, np.cumsum(exists.sum(axis=1)))
    rows = 3 * len(neighbours)
    return canonical(bsr_array((free_blocks[exists], neighbours[exists], indptr), shape=(rows, rows)).tocsr(), dtype)


def elasticity3d_nodes(m: int) -> NDArray[np.float64]:
    """The coordinates of the free nodes of `elasticity3d(m)` in the unit cube, with a row for each node."""
    m = checked_side(m, 3, _ENTRIES_PER_NODE)
    line = np.arange(m + 1, dtype=np.float64) / m
    return np.stack(np.meshgrid(line[1:], line, line, indexing="ij"), axis=-1).reshape(-1, 3)


def elasticity3d_modes(m: int, *, dtype: DTypeLike = np.float64) -> NDArray[np.inexact]:
    """The rigid-body modes of `elasticity3d(m)`, as six columns: shifts along x, y and z, then rotations about them.

    They are the `near_nullspace` for `AMG`, with `blocksize=3`.
    """
    dtype, nodes = checked_dtype(dtype), elasticity3d_nodes(m)
    modes = np.empty((len(nodes), 3, 6), dtype)
    for axis, direction in enumerate(np.eye(3)):
        modes[:, :, axis] = direction
        modes[:, :, 3 + axis] = np.cross(direction, nodes)
    return modes.reshape(-1, 6)


def _brick_stiffness() -> NDArray[np.float64]:
    """The 3 × 3 block for each pair of corners of a unit brick."""
    # Integrals over [0, 1] of products of the two hat functions, by whether the first and the second is differentiated.
    slopes = np.array([-1.0, 1.0])
    integrals = {
        (False, False): np.array([[2, 1], [1, 2]]) / 6,
        (True, False): np.outer(slopes, [0.5, 0.5]),
        (False, True): np.outer([0.5, 0.5], slopes),
        (True, True): np.outer(slopes, slopes),
    }
    # A shape function is a product of hats, so the integral of ∂ᵢφ ∂ⱼψ is a product over the axes.
    gradients = np.empty((8, 8, 3, 3))
    for i, j in itertools.product(range(3), repeat=2):
        gradients[:, :, i, j] = reduce(np.kron, [integrals[axis == i, axis == j] for axis in range(3)])
    laplacian = np.trace(gradients, axis1=2, axis2=3)[..., None, None] * np.eye(3)
    return np.asarray(_LAMBDA * gradients + _MU * (gradients.swapaxes(2, 3) + laplacian))


def _neighbour_numbers(shape: tuple[int, int, int]) -> NDArray[np.intp]:
    """For each node of a grid, the numbers of the 27 nodes around it in rising order, with -1 for those outside."""
    numbers = np.pad(np.arange(np.prod(shape)).reshape(shape), 1, constant_values=-1)
    return np.lib.stride_tricks.sliding_window_view(numbers, (3, 3, 3)).reshape(-1, _NEIGHBOURS)
