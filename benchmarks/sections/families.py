"""The gallery's nine families, at the sizes that the whole solve is timed at."""

from dataclasses import dataclass

import numpy as np

from itersolve import gallery

SIZES = {
    "poisson2d": 1024,
    "poisson3d": 128,
    "reservoir3d": 128,
    "anisotropic2d": 1024,
    "triangles2d": 1024,
    "elasticity3d": 40,
    "convection2d": 1024,
    "heat3d": 128,
    "network": 1000,
}
TINY_SIZE = 4


def right_hand_side(rows):
    return np.random.default_rng(1).standard_normal(rows)


@dataclass(frozen=True)
class Family:
    """A problem in the form that `problem_files` takes."""

    problem: str
    tiny: bool

    def generate(self):
        A = getattr(gallery, self.problem)(TINY_SIZE if self.tiny else SIZES[self.problem])
        return A, right_hand_side(A.shape[0])
