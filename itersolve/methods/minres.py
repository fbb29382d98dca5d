"""The minimal residual method of Paige and Saunders."""

from dataclasses import dataclass

from itersolve.compiler.primitives import Value, dot, maximum, norm, sqrt, zeros_like
from itersolve.methods.method import Method, MethodState
from itersolve.methods.symmetry import watch_symmetry
from itersolve.result import Status


@dataclass(frozen=True)
class MINRES(Method):
    """For Hermitian matrices, definite or not. A preconditioner must be positive definite."""

    _minimises_residual = True
    _needs_hermitian_matrix = _needs_definite_preconditioner = True

    def start(self, s: MethodState) -> None:
        s.v, s.old_v, s.z = s.r, zeros_like(s.r), s.M @ s.r
        squared = dot(s.v, s.z).real
        s.require(squared > 0, Status.INDEFINITE)
        s.beta = s.old_beta = s.eta = s.first_eta = sqrt(squared)
        s.w, s.old_w = zeros_like(s.r), zeros_like(s.r)
        s.cosine, s.sine, s.delta, s.epsilon, s.largest = -1.0, 0.0, 0.0, 0.0, 0.0
        s.futile_steps = 0

    def step(self, s: MethodState) -> Value:
        # Lanczos. The vectors v and z = M v are kept unscaled, and beta is their size.
        direction = s.z * (1 / s.beta)
        v = (s.A @ s.z) * (1 / s.beta) - (s.beta / s.old_beta) * s.old_v
        alpha = dot(direction, v).real
        v = v - (alpha / s.beta) * s.v
        s.z = s.M @ v
        overlap = dot(s.old_v, s.z).real / s.old_beta
        s.old_v, s.v = s.v, v
        squared = dot(s.v, s.z).real
        s.require(~(squared < 0), Status.INDEFINITE)
        s.old_beta, s.beta = s.beta, sqrt(squared)

        # One more rotation keeps the least-squares problem triangular.
        delta, pivot = s.cosine * s.delta + s.sine * alpha, s.sine * s.delta - s.cosine * alpha
        gamma = sqrt(pivot * pivot + squared)
        s.largest = maximum(s.largest, abs(alpha) + s.beta)
        s.require(~(gamma <= s.eps**0.75 * s.largest), Status.BREAKDOWN)  # A is singular on this space
        # A r = 0 marks a least-squares solution of a singular system. Beyond it x blows up, so the cycle must keep it.
        least_squares = pivot * pivot + s.cosine * s.cosine * squared <= s.eps * s.largest * s.largest
        s.end_cycle((s.beta <= s.eps * s.largest) | (least_squares & (s.eta < 0.99 * s.first_eta)))
        s.old_w, s.w = s.w, (direction - s.epsilon * s.old_w - delta * s.w) * (1 / gamma)
        s.epsilon, s.delta = s.sine * s.beta, -s.cosine * s.beta
        s.cosine, s.sine = pivot / gamma, s.beta / gamma
        watch_symmetry(s, overlap / s.beta, gains_nothing=abs(s.cosine) < 0.03)
        length, s.eta = s.cosine * s.eta, s.sine * s.eta
        s.x = s.x + length * s.w
        if s.M.is_identity:
            return s.eta
        # eta is the residual's size as M weighs it, which can hide some rows. So the residual itself is updated.
        s.r = (s.sine * s.sine) * s.r - (length / gamma) * s.v
        return norm(s.r)
