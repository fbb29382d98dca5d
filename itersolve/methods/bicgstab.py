"""Stabilised biconjugate gradients."""

from dataclasses import dataclass

from itersolve.compiler.primitives import Value, dot, norm, where, zeros_like
from itersolve.methods.method import Method, MethodState
from itersolve.result import Status


@dataclass(frozen=True)
class BiCGSTAB(Method):
    """For general matrices. It is preconditioned on the right, and takes two products per step."""

    _bears_rounding = True

    def start(self, s: MethodState) -> None:
        s.shadow = s.r
        s.rho, s.beta, s.omega = dot(s.shadow, s.r), 0.0, 0.0
        s.p, s.v = zeros_like(s.r), zeros_like(s.r)

    def step(self, s: MethodState) -> Value:
        s.p = s.r + s.beta * (s.p - s.omega * s.v)
        p_hat = s.M @ s.p
        s.v = s.A @ p_hat
        sigma = dot(s.shadow, s.v)
        s.require(abs(sigma) > 0, Status.BREAKDOWN)
        alpha = s.rho / sigma
        half = s.r - alpha * s.v
        half_hat = s.M @ half
        t = s.A @ half_hat
        t_squared = dot(t, t)
        s.omega = where(t_squared > 0, dot(t, half) / t_squared, 0.0)  # t = 0 if the half step solved it
        s.x, s.r = s.x + alpha * p_hat + s.omega * half_hat, half - s.omega * t
        rho, estimate = dot(s.shadow, s.r), norm(s.r)
        s.end_cycle((abs(rho) <= s.eps * estimate) | (s.omega == 0), Status.BREAKDOWN)
        s.rho, s.beta = rho, (rho / s.rho) * (alpha / s.omega)
        return estimate
