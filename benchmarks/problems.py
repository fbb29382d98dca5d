"""The benchmarks' matrices, beyond those of `itersolve.gallery`. Each is the same on every run."""

import os
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

import itersolve
from itersolve.gallery.assembly import canonical, graph_laplacian
from itersolve.gallery.triangles import stiffness

MATRICES = Path(os.environ.get("ITERSOLVE_DATA", "../shared")) / "matrices"


def random_vector(n):
    return np.random.default_rng(0).standard_normal(n)


def real_matrix(name):
    path = MATRICES / f"{name}.mtx.gz"
    if not path.exists():
        raise FileNotFoundError(f"set ITERSOLVE_DATA to a folder with matrices/{path.name}")
    return sparse.csr_array(itersolve.read_matrix(path), dtype=np.float64)


def made_dominant(pattern):
    """The same pattern with a full diagonal, and random values that leave each row barely dominant."""
    weights = sparse.csr_array(sparse.tril(pattern, -1) + sparse.triu(pattern, 1))
    weights.data = np.random.default_rng(0).uniform(0.5, 1.5, weights.nnz)
    return sparse.csr_array(sparse.diags_array(weights.sum(axis=1) + 0.01) - weights)


def variable_coefficients(side):
    """Diffusion with a random conductivity on each face: the pattern of `poisson2d`, with no two rows alike."""
    generator = np.random.default_rng(0)
    down, across = generator.uniform(1, 2, (side + 1, side)), generator.uniform(1, 2, (side, side + 1))
    centre = (down[:-1] + down[1:] + across[:, :-1] + across[:, 1:]).ravel()
    across[:, -1] = 0  # the end of one line of the grid is no neighbour of the start of the next
    near, far = -across[:, 1:].ravel()[:-1], -down[1:-1].ravel()
    return sparse.diags_array([far, near, centre, near, far], offsets=[-side, -1, 0, 1, side], format="csr")


def irregular_mesh(side):
    """A square of side² jittered points, as complex numbers, and its triangles. Each cell is cut a random way."""
    generator = np.random.default_rng(0)
    y, x = np.indices((side, side)) + generator.uniform(-0.24, 0.24, (2, side, side))  # under ¼ keeps cells convex
    number = np.arange(side**2, dtype=np.int32).reshape(side, side)
    corners = np.reshape([number[:-1, :-1], number[:-1, 1:], number[1:, 1:], number[1:, :-1]], (4, -1))
    a, b, c, d = np.where(generator.random(corners.shape[1]) < 0.5, corners, np.roll(corners, 1, axis=0))
    return (x + 1j * y).ravel(), np.hstack([[a, b, c], [a, c, d]])


def finite_elements(side):
    """The stiffness matrix of the side² inner points of an irregular mesh, in reverse Cuthill–McKee order."""
    whole = stiffness(*irregular_mesh(side + 2))
    is_inner = np.pad(np.ones((side, side), bool), 1).ravel()
    order = reverse_cuthill_mckee(whole, symmetric_mode=True)
    order = order[is_inner[order]]
    A = whole[order][:, order]
    A.sort_indices()
    return A


def with_contacts(A, count, generator):
    """A, with springs between `count` random pairs of its unknowns."""
    starts, ends = generator.integers(A.shape[0], size=(2, count))
    return canonical(A + graph_laplacian(A.shape[0], starts, ends, np.ones(count)), A.dtype)


def with_long_rows(rows, share, scattered):
    """A chain, in which a share of the unknowns are also joined to about 250 of each other. CG needs long for it."""
    generator, count = np.random.default_rng(0), round(share * rows)
    long = generator.choice(rows, count, replace=False) if scattered else np.arange(count)
    chain = [np.arange(rows - 1), np.arange(1, rows)]
    starts, ends = np.hstack([chain, generator.choice(long, (2, 125 * count))])
    return canonical(graph_laplacian(rows, starts, ends, generator.uniform(1, 2, len(starts)), shift=1e-4), np.float64)
