"""Topology optimisation in PyTorch: the stiffest cantilever that a given amount of material can make.

Each square element has a density between 0 and 1. PyTorch differentiates the compliance in those densities, through the
filter, the assembly and the solve. One `Solver` serves every step, so multigrid is set up once and then refreshed.
"""

import itertools
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.nn.functional import conv2d

import itersolve
from itersolve.preconditioners import AMG

POISSON_RATIO = 0.3
PENALTY = 3  # half the density gives an eighth of the stiffness, so grey does not pay
VOID_STIFFNESS = 1e-4  # keeps the matrix regular
LARGEST_MOVE = 0.2  # of a density in one step
CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])  # of an element, as (x, y)


class Step(NamedTuple):
    density: NDArray[np.float64]
    compliance: float


def element_stiffness() -> NDArray[np.float64]:
    """Of a bilinear unit square in plane stress, by Gauss's rule with four points."""
    nu, signs = POISSON_RATIO, 2 * CORNERS - 1
    elasticity = np.array([[1, nu, 0], [nu, 1, 0], [0, 0, (1 - nu) / 2]]) / (1 - nu**2)
    stiffness = np.zeros((8, 8))
    for point in itertools.product([-(3**-0.5), 3**-0.5], repeat=2):
        by_x, by_y = (signs * (1 + signs * point)[:, ::-1] / 2).T  # the shape functions' slopes
        strain = np.zeros((3, 8))
        strain[0, 0::2], strain[1, 1::2], strain[2, 0::2], strain[2, 1::2] = by_x, by_y, by_y, by_x
        stiffness += strain.T @ elasticity @ strain / 4
    return (stiffness + stiffness.T) / 2


class Cantilever:
    """`height × width` elements, clamped on the left, with a unit load in the middle of the right edge."""

    def __init__(self, width: int, height: int, device: str) -> None:
        # The clamped nodes have no unknowns: they get negative numbers, and their entries are left out.
        y, x = np.indices((height, width)).reshape(2, -1, 1)
        nodes = (x + CORNERS[:, 0] - 1) * (height + 1) + y + CORNERS[:, 1]
        unknowns = (2 * nodes[:, :, None] + np.arange(2)).reshape(-1, 8)
        rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
        is_free = (rows >= 0) & (columns >= 0)
        solid = np.broadcast_to(element_stiffness(), rows.shape)[is_free]
        # Each element's entries stay apart, and the solver adds up those that meet. So assembly is one product.
        self.solid_matrix = sparse.coo_array((solid, (rows[is_free], columns[is_free])))
        self.solid_values = torch.tensor(solid, device=device)
        self.elements = torch.tensor(is_free.nonzero()[0], device=device)
        self.load = torch.zeros(self.solid_matrix.shape[0], dtype=torch.float64, device=device)
        self.load[2 * ((width - 1) * (height + 1) + height // 2) + 1] = 1.0
        multigrid = AMG(coordinates=np.indices((width, height + 1), dtype=float).reshape(2, -1).T)
        self.solver = itersolve.Solver(self.solid_matrix, method="cg", M=multigrid, rtol=1e-7, device=device)

    def compliance(self, density: Tensor) -> Tensor:
        """How far the load moves."""
        stiffness = VOID_STIFFNESS + (1 - VOID_STIFFNESS) * density.flatten() ** PENALTY
        values = stiffness.index_select(0, self.elements) * self.solid_values
        return self.load @ itersolve.torch.solve(self.solver, self.load, values=values)


def smoothed(design: Tensor, radius: float) -> Tensor:
    """A weighted mean over each element's neighbours. Without it, the best design would be a chequerboard."""
    offsets = torch.arange(-int(radius), int(radius) + 1).to(design)
    cone = (radius - torch.hypot(offsets[:, None], offsets)).clamp(min=0)
    sums, weights = conv2d(torch.stack([design, torch.ones_like(design)])[:, None], cone[None, None], padding="same")
    return (sums / weights)[0]


def improved(design: Tensor, benefit: Tensor, cost: Tensor, budget: float) -> Tensor:
    """By optimality criteria: material moves to where it does most for its cost, at a price found by bisection."""
    wanted = design * (benefit.clamp(min=0) / cost).sqrt()
    least, most = (design - LARGEST_MOVE).clamp(min=0), (design + LARGEST_MOVE).clamp(max=1)
    low, high = 1e-9 * wanted.max(), 1e9 * wanted.max()
    for _ in range(24):
        price = (low * high).sqrt()
        is_too_much = (cost * (wanted / price).clamp(least, most)).sum() > budget
        low, high = torch.where(is_too_much, price, low), torch.where(is_too_much, high, price)
    return (wanted / high).clamp(least, most)


def optimise(
    width: int, height: int, volume: float = 0.4, radius: float = 2.0, steps: int = 50, device: str = "cpu"
) -> list[Step]:
    """Returns each step's densities, with their compliance. `volume` is their mean, and `radius` the filter's."""
    beam, history = Cantilever(width, height, device), []
    design = torch.full((height, width), volume, dtype=torch.float64, device=device)
    with beam.solver:
        for _ in range(steps):
            density = smoothed(design.requires_grad_(), radius)
            compliance = beam.compliance(density)
            (slope,) = torch.autograd.grad(compliance, design, retain_graph=True)
            (cost,) = torch.autograd.grad(density.mean(), design)
            history.append(Step(density.numpy(force=True), compliance.item()))
            design = improved(design.detach(), -slope, cost, volume)
    return history


def main() -> None:
    history = optimise(72, 24, device="cuda" if torch.cuda.is_available() else "cpu")
    for row in history[-1].density:
        print("".join(" .+#"[int(3.99 * density)] for density in row))
    print(f"the compliance fell from {history[0].compliance:.1f} to {history[-1].compliance:.1f}")


if __name__ == "__main__":
    main()
