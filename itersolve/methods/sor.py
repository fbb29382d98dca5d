"""Multicolour Gauss-Seidel and successive over-relaxation."""

from dataclasses import dataclass, field

from itersolve.compiler.primitives import Value, norm
from itersolve.methods.method import Method, MethodState
from itersolve.preconditioners.preconditioner import Preconditioner
from itersolve.preconditioners.sweeps import ForwardSweep
from itersolve.support.checks import check_real


@dataclass(frozen=True)
class SOR(Method):
    """Sweeps the rows in order of colour, with one kernel per colour. `omega` lies between 0 and 2."""

    omega: float = 1.5

    def __post_init__(self) -> None:
        check_real("omega", self.omega, above=0, below=2)

    def _own_preconditioner(self, given: Preconditioner | None) -> Preconditioner:
        if given is not None:
            raise ValueError(
                f"{self._name} cannot use the preconditioner {given._name}, because its sweep already is one. "
                'Pass M=None, or use a Krylov method with M="ssor"'
            )
        return ForwardSweep(self.omega)

    def start(self, s: MethodState) -> None:
        """The residual is all its state."""

    def step(self, s: MethodState) -> Value:
        change = s.M @ s.r
        s.x, s.r = s.x + change, s.r - s.A @ change
        return norm(s.r)


@dataclass(frozen=True)
class GaussSeidel(SOR):
    """SOR with `omega=1`."""

    omega: float = field(default=1.0, init=False, repr=False)

    _name = "gauss_seidel"
