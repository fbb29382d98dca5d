"""LSMR, of Fong and Saunders: MINRES on the normal equations, without forming them."""

from dataclasses import dataclass

from itersolve.compiler.primitives import Value, dot, maximum, minimum, norm, sqrt, squared_norm, where, zeros_like
from itersolve.methods.lsqr import LSQR, LeastSquaresState


@dataclass(frozen=True)
class LSMR(LSQR):
    """Minimises the gradient over the Krylov space, so both that and the residual fall at every step.

    As MINRES is to CG, its iterate is a running mean of LSQR's: `sbar²` of its own last one and `cbar²` of LSQR's new
    one. `lead` is how far LSQR's is ahead of that last one. In this form no vector waits for `alpha`, so a step needs
    no third pass.
    """

    def start(self, s: LeastSquaresState) -> None:
        super().start(s)
        s.lead, s.sbar, s.lead_squared, s.gradient_norm = zeros_like(s.p), 0.0, 0.0, norm(s.p)
        s.second_rho, s.highest, s.lowest = 1.0, 0.0, float("inf")

    def step(self, s: LeastSquaresState) -> tuple[Value, Value]:
        kept, is_first = s.sbar * s.sbar, s.trace == 0
        s.highest, s.lowest = (
            maximum(s.highest, s.second_rho),
            where(is_first, s.lowest, minimum(s.lowest, s.second_rho)),
        )
        residual, gradient = super().step(s)
        s.lead = kept * s.lead + s.phi * s.direction
        s.lead_squared = kept * kept * s.lead_squared + s.phi * s.phi  # ‖Ā lead‖²
        # LSQR's gradients are orthogonal. With a preconditioner that holds only as it weighs them, but it serves.
        old, new = s.sbar * s.sbar * s.gradient_norm, s.cbar * s.cbar * gradient
        s.gradient_norm = sqrt(old * old + new * new)
        return sqrt(residual * residual + s.sbar**4 * s.lead_squared), s.gradient_norm

    def finish(self, s: LeastSquaresState) -> None:
        s.x = s.x - (s.sbar * s.sbar) * s.lead

    def norm_of_matrix(self, s: LeastSquaresState, steps: Value) -> Value:
        """Of `A` alone."""
        return sqrt(s.trace if s.damp is None else maximum(s.trace - steps * s.damp * s.damp, 0.0))

    def condition(self, s: LeastSquaresState) -> Value:
        return maximum(s.highest, s.pivot) / minimum(s.lowest, s.pivot)

    def norm_of_answer(self, s: LeastSquaresState, guess: Value) -> Value:
        ahead, back = guess + s.x, s.sbar * s.sbar
        squared = squared_norm(ahead) - 2 * back * dot(ahead, s.lead).real + back * back * squared_norm(s.lead)
        return sqrt(maximum(squared, 0.0))
