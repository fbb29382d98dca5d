"""Ends a cycle of a method for Hermitian matrices once it is plainly running on another kind."""

from itersolve.compiler.primitives import Value, where
from itersolve.methods.method import MethodState

# Rounding leaves neighbouring Krylov vectors orthogonal to many digits, even on ill-conditioned matrices.
ORTHOGONALITY_TOLERANCE = 0.01
_MOST_FUTILE_STEPS = 50


def watch_symmetry(s: MethodState, cosine: Value, gains_nothing: Value) -> None:
    """`cosine` is that of two vectors which a Hermitian `A` and `M` keep orthogonal. `start` sets `s.futile_steps = 0`.

    Neither sign is enough alone: a slightly nonsymmetric system can still converge, and on a beam a healthy residual
    rises for hundreds of steps. Restarts that gain nothing then end the solve.
    """
    is_futile = (abs(cosine) > ORTHOGONALITY_TOLERANCE) & gains_nothing
    s.futile_steps = where(is_futile, s.futile_steps + 1, 0)
    s.end_cycle(s.futile_steps >= _MOST_FUTILE_STEPS)
