"""Matrices of graphs that are not meshes."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from itersolve.gallery.assembly import canonical, graph_laplacian
from itersolve.gallery.checks import checked_dtype, checked_side, seeded_generator

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_EDGES_PER_VERTEX = 5
_SKEW = 2.5  # a uniform number to this power is mostly near zero, so the first ranks become hubs


def network(m: int, *, seed: int = 0, dtype: DTypeLike = np.float64) -> "csr_array":
    """The Laplacian of a random graph of m² vertices and 5 m² edges, plus 0.01 I. Symmetric positive definite.

    The degrees follow a power law, so a few rows are very long, and the numbering has no locality.
    """
    m, dtype = checked_side(m, 2, 2 * _EDGES_PER_VERTEX + 1), checked_dtype(dtype)
    vertices, edges, generator = m * m, _EDGES_PER_VERTEX * m * m, seeded_generator(seed)
    vertex_of_rank = generator.permutation(vertices)
    ranks = (vertices * generator.random((2, edges)) ** _SKEW).astype(np.intp)
    starts, ends = vertex_of_rank[ranks]
    return canonical(graph_laplacian(vertices, starts, ends, np.ones(edges), shift=0.01), dtype)
