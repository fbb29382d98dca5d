"""What peers.py measures, and who takes part in each case."""

from collections.abc import Callable
from dataclasses import dataclass

import problems
from itersolve.gallery import poisson2d

RTOL = 1e-8


@dataclass(frozen=True)
class Case:
    group: str
    label: str
    generator: Callable
    argument: int | str
    entrants: tuple[str, ...]
    method: str = "cg"
    M: str | None = None
    maxiter: int = 5000
    capped: bool = False
    """Whether it is meant to stop at `maxiter`, long before it converges."""
    agreement: float = 0.02
    """How closely the solvers' residuals must then agree."""

    @property
    def name(self):
        return f"{self.group}:{self.label}"

    @property
    def problem(self):
        """The same for all cases that share a matrix."""
        return f"{self.generator.__name__}-{self.argument}"

    def generate(self):
        A = self.generator(self.argument)
        return A, A.sum(axis=1) if self.group == "real" else problems.random_vector(A.shape[0])


def dominant_pattern(name):
    return problems.made_dominant(problems.real_matrix(name))


def cap(iterations, applies=True):
    return {"maxiter": iterations, "capped": True} if applies else {}


ON_GPU = ("itersolve", "warp", "jax", "cupy")
ON_CPU = ("itersolve-cpu", "itersolve-cpu-1", "scipy", "scipy-1")
VARIANTS = ("itersolve-pipelined", "itersolve-auto")


def real(label, method, generator=problems.real_matrix):
    variants = VARIANTS if method == "cg" else ("itersolve-auto",)
    entrants = (*ON_GPU, *variants, "itersolve-cpu", "scipy-1")
    return Case("real", label, generator, label.removesuffix("-dominant"), entrants, method, "jacobi")


_ALL = [
    *(
        Case("poisson", str(side), poisson2d, side, ON_GPU + VARIANTS, **cap(300, side > 1024))
        for side in (32, 64, 128, 256, 512, 1024, 2048, 4096)
    ),
    Case("large", "variable", problems.variable_coefficients, 4096, ON_GPU, **cap(300)),
    # Here CG loses orthogonality early: rounding alone moves one solver's residual by up to 12%.
    Case("large", "fem", problems.finite_elements, 2048, ON_GPU, **cap(300), agreement=0.15),
    *(real(name, "cg") for name in ("1138_bus", "bcsstk16", "bcsstk18")),
    *(real(name, "bicgstab") for name in ("sherman5", "orsirr_1", "memplus")),
    real("rajat01-dominant", "bicgstab", dominant_pattern),
    Case("multigrid", "1024", poisson2d, 1024, ("itersolve", "itersolve-cpu", "pyamg"), M="amg"),
    *(Case("cpu", str(side), poisson2d, side, ON_CPU, **cap(100, side > 128)) for side in (32, 128, 512, 1024)),
]
CASES = {case.name: case for case in _ALL}
