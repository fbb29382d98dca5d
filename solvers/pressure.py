"""The pressure solve of an incompressible flow in a closed 3-D box, on a staggered grid of cubic cells.

Walls all round fix the pressure only up to a constant. `nullspace="constant"` solves that singular system as it is,
with no cell pinned.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

import itersolve

Grid = NDArray[np.float64]


def neumann_laplacian(cells: tuple[int, ...], spacing: float) -> sp.csr_array:
    """−Δ, with no flux through the walls, for cells numbered in C order."""
    laplacian = sp.csr_array((1, 1))
    for count in cells:
        difference = (sp.eye_array(count - 1, count, k=1) - sp.eye_array(count - 1, count)) / spacing
        laplacian = sp.kronsum(difference.T @ difference, laplacian, format="csr")
    return laplacian


def divergence(velocity: Sequence[Grid], spacing: float) -> Grid:
    return np.sum([np.diff(component, axis=axis) for axis, component in enumerate(velocity)], axis=0) / spacing


def project(velocity: Sequence[Grid], spacing: float, device: str = "auto") -> tuple[list[Grid], Grid, int]:
    """Returns the divergence-free `velocity − ∇p`, the pressure `p` with zero mean, and the iterations.

    `velocity[axis]` lies on the faces across that axis, so along it there is one more entry than cells. The flow
    through the walls is kept, and must add up to zero.
    """
    source = -divergence(velocity, spacing)
    A = neumann_laplacian(source.shape, spacing)
    # In a time loop, keep an itersolve.Solver instead: setting multigrid up costs as much as a solve or two.
    result = itersolve.solve(
        A, source.ravel(), method="cg", M="amg", nullspace="constant", rtol=1e-10, device=device, warn=False
    )
    if not result.converged:
        raise RuntimeError(f"the pressure solve ended with {result.status.name}")
    # Measured against the velocity, as the source is all rounding error if the flow is divergence-free already.
    if result.inconsistency > 1e-10 * max(np.linalg.norm(component) for component in velocity) / spacing:
        raise ValueError("the flow through the walls does not add up to zero, so no pressure removes the divergence")

    pressure = result.x.reshape(source.shape)
    projected = []
    for axis, component in enumerate(velocity):
        first, last = pressure.take([0], axis), pressure.take([-1], axis)  # repeated, for no gradient at the walls
        projected.append(component - np.diff(pressure, axis=axis, prepend=first, append=last) / spacing)
    return projected, pressure, result.iterations


def main() -> None:
    n = 40
    spacing = 1 / n
    velocity = [np.zeros((n + 1, n, n)), np.zeros((n, n + 1, n)), np.zeros((n, n, n + 1))]
    middle = slice(3 * n // 8, 5 * n // 8)
    velocity[2][middle, middle, middle] = 1.0  # a puff of rising fluid
    projected, _, iterations = project(velocity, spacing)
    before, after = (np.abs(divergence(field, spacing)).max() for field in (velocity, projected))
    print(f"{n}³ cells, {iterations} CG iterations; the largest divergence fell from {before:.1e} to {after:.1e}")


if __name__ == "__main__":
    main()
