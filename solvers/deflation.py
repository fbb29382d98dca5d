"""A preconditioner of your own: a coarse correction for diffusion through well-conducting inclusions.

Each inclusion can take any constant value at almost no cost, which gives the matrix a tiny eigenvalue that Jacobi
scaling does not see. Solving for those constants exactly, before and after the scaling, removes them all.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy import ndimage

import itersolve
from itersolve.preconditioners import Preconditioner, PreconditionerState


class Deflation(Preconditioner):
    """The columns of `vectors` span the slow modes. `inner` is a definite preconditioner for all the others."""

    definite = True  # so CG may use it

    def __init__(self, vectors: sp.sparray, inner: Any = "jacobi") -> None:
        self.vectors, self.inner = vectors, inner

    def setup(self, s: PreconditionerState) -> None:
        Z = self.vectors
        s.spread, s.gather = s.matrix(Z), s.matrix(Z.conj().T)
        s.coarse_inverse = s.matrix(np.linalg.inv((Z.conj().T @ s.entries() @ Z).toarray()))
        s.inner = s.preconditioner(self.inner)

    def apply(self, s: PreconditionerState, r: Any) -> Any:
        def coarse(residual: Any) -> Any:
            return s.spread @ (s.coarse_inverse @ (s.gather @ residual))

        z = coarse(r)
        z = z + s.inner @ (r - s.A @ z)
        return z + coarse(r - s.A @ z)


def diffusion(conductivity: NDArray[np.float64]) -> sp.csr_array:
    """Finite volumes on a square grid of cells, with zero beyond its edge."""
    n = len(conductivity)
    difference, eye = sp.eye_array(n + 1, n) - sp.eye_array(n + 1, n, k=-1), sp.eye_array(n)
    gradient = sp.vstack([sp.kron(difference, eye), sp.kron(eye, difference)])
    resistance = abs(gradient) @ (0.5 / conductivity.ravel())  # of the half cells on either side of each face
    return sp.csr_array(gradient.T @ sp.diags_array(1 / resistance) @ gradient)


def indicators(is_inside: NDArray[np.bool_]) -> sp.csr_array:
    """A column for each connected region, which is 1 in its cells."""
    labels, regions = ndimage.label(is_inside)
    cells = np.flatnonzero(labels)
    return sp.csr_array((np.ones(cells.size), (cells, labels.ravel()[cells] - 1)), (labels.size, regions))


def inclusions(per_side: int) -> NDArray[np.float64]:
    """The conductivity of a square with so many by so many of them, each of 4 × 4 cells and from 10³ to 10⁵."""
    strengths = 10 ** np.random.default_rng(0).uniform(3, 5, (per_side, per_side))
    return 1 + np.kron(strengths, np.pad(np.ones((4, 4)), 2))


def main() -> None:
    conductivity = inclusions(12)
    A = diffusion(conductivity)
    for M in ("jacobi", Deflation(indicators(conductivity > 1))):
        result = itersolve.solve(A, np.ones(A.shape[0]), M=M, rtol=1e-6)
        print(f"{result.method} with {result.preconditioner}: {result.iterations} iterations")


if __name__ == "__main__":
    main()
