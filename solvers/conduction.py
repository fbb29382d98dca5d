"""Steady heat conduction in a cube, across MPI ranks: `mpiexec -n 4 python solvers/conduction.py [cells a side]`.

Each rank assembles only its own rows, from their global numbers, so no rank holds anything of the whole cube's size.
The cells are finite volumes, and the walls are at temperature zero.
"""

import sys
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from mpi4py import MPI
from numpy.typing import NDArray

import itersolve
from itersolve.mpi import DistributedMatrix

Array = NDArray[np.float64]
Field = Callable[[Array], Array]  # of points, which have the shape (3, count)


def own_cells(n: int, comm: MPI.Intracomm) -> NDArray[np.int64]:
    """Any consecutive shares will do. These are equal, and need not end with a plane."""
    return np.arange(n**3 * comm.rank // comm.size, n**3 * (comm.rank + 1) // comm.size, dtype=np.int64)


def centres(n: int, cells: NDArray[np.int64]) -> Array:
    return (np.array(np.unravel_index(cells, (n, n, n))) + 0.5) / n


def assemble(n: int, cells: NDArray[np.int64], conductivity: Field) -> sp.csr_array:
    """The cells' rows of −∇·(k ∇T), with global columns."""
    position, own = np.array(np.unravel_index(cells, (n, n, n))), np.arange(len(cells))
    rows, columns, values, diagonal = [], [], [], np.zeros(len(cells))
    for axis, stride in enumerate((n * n, n, 1)):
        for step in (-1, 1):
            # Both cells compute their common face alike, whichever ranks have them. That keeps A symmetric.
            face = position + 0.5
            face[axis] += step / 2
            conductance, is_inner = conductivity(face / n) * n**2, (face[axis] > 0) & (face[axis] < n)
            diagonal += np.where(is_inner, conductance, 2 * conductance)  # a wall is half a cell away
            rows.append(own[is_inner])
            columns.append(cells[is_inner] + step * stride)
            values.append(-conductance[is_inner])
    places = np.concatenate([own, *rows]), np.concatenate([cells, *columns])
    return sp.csr_array((np.concatenate([diagonal, *values]), places), shape=(len(cells), n**3))


def solve_conduction(
    n: int, conductivity: Field, source: Field, comm: MPI.Intracomm = MPI.COMM_WORLD, device: str = "auto"
) -> itersolve.Result:
    """The result's `x` is the temperature in `own_cells`. All ranks call it together."""
    cells = own_cells(n, comm)
    A = DistributedMatrix(assemble(n, cells, conductivity), comm)
    return itersolve.solve(A, source(centres(n, cells)), M="amg", device=device)


def main() -> None:
    n, world = int(sys.argv[1]) if len(sys.argv) > 1 else 48, MPI.COMM_WORLD

    def distance(points: Array) -> Array:
        return np.linalg.norm(points - 0.5, axis=0)

    def insulating_shell(points: Array) -> Array:
        return np.where(abs(distance(points) - 0.3) < 0.05, 0.01, 1.0)

    result = solve_conduction(n, insulating_shell, source=lambda points: np.where(distance(points) < 0.2, 100.0, 0.0))
    hottest = world.allreduce(result.x.max(initial=0.0), MPI.MAX)
    if world.rank == 0:
        print(f"{n}³ cells on {world.size} ranks: {result.status.name} after {result.iterations} iterations")
        print(f"the hottest cell is at {hottest:.3f}")


if __name__ == "__main__":
    main()
