"""Conjugate gradients with one barrier per iteration."""

from dataclasses import dataclass

from itersolve.compiler.primitives import Value, dot, maximum, norm
from itersolve.methods.method import Method, MethodState
from itersolve.methods.symmetry import watch_symmetry
from itersolve.result import Status


@dataclass(frozen=True)
class PipelinedCG(Method):
    """For the systems that CG takes. It is T. Chen and E. Carson's predict-and-recompute variant.

    `beta` is predicted from the last step's sums, so a step needs nothing that it has not summed already. Each
    prediction is then replaced by the true value, so the errors do not build up.
    """

    _name = "pipelined_cg"

    _needs_hermitian_matrix = _needs_definite_preconditioner = True

    def start(self, s: MethodState) -> None:
        s.z = s.p = s.M @ s.r
        s.q, s.futile_steps = s.A @ s.z, 0
        self._prepare(s)

    def step(self, s: MethodState) -> Value:
        product = s.A @ s.z - s.alpha * (s.A @ s.t)  # of the next z, from vectors that every row has already
        s.x, s.r = s.x + s.alpha * s.p, s.r - s.alpha * s.q
        is_scaling = s.M.is_identity or s.M.diagonal is not None
        s.z = s.M @ s.r if is_scaling else s.z - s.alpha * s.t
        s.p, s.q = s.z + s.beta * s.p, product + s.beta * s.q
        self._prepare(s)
        return norm(s.r)

    def _prepare(self, s: MethodState) -> None:
        s.t = s.M @ s.q
        rho, curvature = dot(s.r, s.z).real, dot(s.p, s.q).real
        s.doubtful = (curvature <= 0) | (rho <= 0)
        s.end_cycle(s.doubtful, Status.BREAKDOWN)
        inverse = 1 / curvature
        s.alpha = rho * inverse
        s.beta = maximum(1 - (2 * dot(s.z, s.q).real - s.alpha * dot(s.q, s.t).real) * inverse, 0.0)
        watch_symmetry(s, 1 - dot(s.z, s.q).real * inverse, gains_nothing=s.beta > 1)

    def finish(self, s: MethodState) -> None:
        # Rounding in the recurrences can fake a negative sum. True products settle it.
        indefinite = (dot(s.p, s.A @ s.p).real <= 0) | (dot(s.r, s.M @ s.r).real <= 0)
        s.end_cycle(s.doubtful & indefinite & (norm(s.r) > 0) & (norm(s.p) > 0), Status.INDEFINITE)
