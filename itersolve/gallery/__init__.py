"""Generated test problems. Grid points are numbered in C order, and the boundary values are zero.

Sparse matrices are canonical CSR arrays, with 32-bit indices wherever those suffice.
"""

# The modules import SciPy inside their functions, so that `import itersolve` does not wait for it.
from itersolve.gallery.dense import diagonally_dominant
from itersolve.gallery.diffusion import anisotropic2d, heat3d, reservoir3d
from itersolve.gallery.elasticity import elasticity3d, elasticity3d_modes, elasticity3d_nodes
from itersolve.gallery.graphs import network
from itersolve.gallery.stencils import convection2d, convection_diffusion, poisson2d, poisson3d
from itersolve.gallery.triangles import triangles2d

__all__ = [
    "anisotropic2d",
    "convection2d",
    "convection_diffusion",
    "diagonally_dominant",
    "elasticity3d",
    "elasticity3d_modes",
    "elasticity3d_nodes",
    "heat3d",
    "network",
    "poisson2d",
    "poisson3d",
    "reservoir3d",
    "triangles2d",
]
