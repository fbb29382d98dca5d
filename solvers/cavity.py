"""Steady Navier-Stokes flow in the unit square under a moving lid, on a staggered grid.

Each Picard step solves for velocity and pressure together. The pressure's rows have zeros on the diagonal, which is all
that `M="fieldsplit"` needs to tell the two fields apart. It suits Reynolds numbers up to about a hundred.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

import itersolve

Grid = NDArray[np.float64]
Force = Callable[[Grid, Grid], tuple[Grid, Grid]]


class Flow(NamedTuple):
    u: Grid  # on the inner faces across x, of shape (n − 1, n)
    v: Grid  # on those across y, of shape (n, n − 1)
    pressure: Grid  # in the cells, with zero mean
    iterations: list[int]  # of each Picard step


class StaggeredGrid:
    """The unknowns are u, v and the pressure, each in C order with x as its first axis."""

    def __init__(self, n: int) -> None:
        self.n, self.faces, self.centres = n, np.arange(1, n) / n, (np.arange(n) + 0.5) / n
        # From the inner faces to the cells, along one axis. Nothing flows through the walls.
        after, before = sp.eye_array(n, n - 1), sp.eye_array(n, n - 1, k=-1)
        self.difference, self.mean = n * (after - before), (after + before) / 2
        self.on_cells, self.on_faces = sp.eye_array(n), sp.eye_array(n - 1)

    def stokes(self, viscosity: float) -> sp.csr_array:
        D, walls = self.difference, np.zeros(self.n)
        walls[[0, -1]] = 2 * self.n**2  # they are half a cell away
        along, across = D.T @ D, D @ D.T + sp.diags_array(walls)
        friction = viscosity * sp.block_diag([sp.kronsum(across, along), sp.kronsum(along, across)])
        divergence = sp.hstack([sp.kron(D, self.on_cells), sp.kron(self.on_cells, D)])
        return sp.block_array([[friction, -divergence.T], [-divergence, None]], format="csr")

    def convection(self, u: Grid, v: Grid) -> sp.csr_array:
        """The divergence of the momentum that this velocity carries, through the cells' centres and corners."""
        D, mean, cells, faces = self.difference, self.mean, self.on_cells, self.on_faces

        def flux(divergence: sp.sparray, speed: Grid, carried: sp.sparray) -> sp.sparray:
            return divergence @ sp.diags_array(speed.ravel()) @ carried

        of_u = flux(sp.kron(-D.T, cells), mean @ u, sp.kron(mean, cells))
        of_u += flux(sp.kron(faces, D), mean.T @ v, sp.kron(faces, mean.T))
        of_v = flux(sp.kron(cells, -D.T), v @ mean.T, sp.kron(cells, mean))
        of_v += flux(sp.kron(D, faces), u @ mean, sp.kron(mean.T, faces))
        return sp.csr_array(sp.block_diag([of_u, of_v, sp.csr_array((self.n**2,) * 2)]))

    def parts(self, unknowns: Grid) -> tuple[Grid, Grid, Grid]:
        """Views of u, v and the pressure."""
        n = self.n
        u, v, pressure = np.split(unknowns, [n * (n - 1), 2 * n * (n - 1)])
        return u.reshape(n - 1, n), v.reshape(n, n - 1), pressure.reshape(n, n)


def steady_flow(
    n: int,
    viscosity: float,
    lid: Callable[[Grid], Grid] = np.ones_like,
    force: Force | None = None,
    tolerance: float = 1e-8,
    max_steps: int = 50,
    device: str = "auto",
) -> Flow:
    """On n × n cells. `lid(x)` is the speed of the wall at y = 1, and `force(x, y)` is a body force, as a pair."""
    grid = StaggeredGrid(n)
    stokes = grid.stokes(viscosity)
    unknowns, load, constant_pressure = np.zeros((3, stokes.shape[0]))
    grid.parts(constant_pressure)[2][...] = 1
    on_u, on_v, _ = grid.parts(load)
    on_u[:, -1] = 2 * n**2 * viscosity * lid(grid.faces)
    if force is not None:
        on_u += force(*np.meshgrid(grid.faces, grid.centres, indexing="ij"))[0]
        on_v += force(*np.meshgrid(grid.centres, grid.faces, indexing="ij"))[1]

    iterations: list[int] = []
    # Only the first matrix is symmetric, so naming a method spares the compilation of MINRES for one step.
    with itersolve.Solver(
        stokes, method="bicgstab", M="fieldsplit", nullspace=constant_pressure, device=device
    ) as solver:
        while True:
            u, v, pressure = grid.parts(unknowns)
            A = stokes + grid.convection(u, v)
            defect = load - A @ unknowns
            if np.linalg.norm(defect) <= tolerance * np.linalg.norm(load):
                return Flow(u, v, pressure, iterations)
            if len(iterations) == max_steps:
                raise RuntimeError(f"the flow has not settled in {max_steps} Picard steps: is the viscosity too low?")
            solver.update(A)  # the pattern stays, so multigrid keeps its aggregates and only recomputes its values
            result = solver.solve(defect, rtol=1e-2, warn=False)  # Picard's method gains about a digit in each step
            if not result.converged:
                raise RuntimeError(f"Picard step {len(iterations) + 1} ended with {result.status.name}")
            unknowns += result.x
            iterations.append(result.iterations)


def main() -> None:
    n = 64
    flow = steady_flow(n, viscosity=1e-2)
    print(f"{n}² cells at Reynolds number 100; BiCGSTAB iterations in each Picard step: {flow.iterations}")
    print(f"the fastest return flow on the vertical centre line is {-flow.u[n // 2 - 1].min():.4f} of the lid's speed")


if __name__ == "__main__":
    main()
