"""LSQR, of Paige and Saunders: conjugate gradients on the normal equations, without forming them."""

from dataclasses import dataclass

from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value, dot, maximum, norm, sqrt, squared_norm, where, zeros_like
from itersolve.methods.method import MethodState
from itersolve.result import Status


class LeastSquaresState(MethodState):
    """The matrix is `Ā = [A; damp I]`, and `M` approximates the inverse of `Āᴴ Ā`.

    A cycle starts with the two parts `r` and `lower` of a right-hand side of unit norm, and `gradient`, which is `Āᴴ`
    times that. Without damping there is no `lower`.
    """

    adjoint: Matrix
    damp: Value | None


@dataclass(frozen=True)
class LSQR:
    """Minimises the residual over the Krylov space."""

    @property
    def _name(self) -> str:
        return type(self).__name__.lower()

    def start(self, s: LeastSquaresState) -> None:
        s.u, s.beta, s.p = s.r, 1.0, s.gradient
        squared = self._precondition(s)
        s.require(~(squared < 0), Status.INDEFINITE)
        s.require(squared > 0, Status.BREAKDOWN)
        s.rhobar, s.phibar, s.theta, s.direction = s.alpha, 1.0, 0.0, zeros_like(s.p)
        s.largest, s.gained, s.trace, s.inverse_trace = 0.0, 0.0, 0.0, 0.0
        s.smoothed, s.cbar = s.alpha, 1.0

    def step(self, s: LeastSquaresState) -> tuple[Value, Value]:
        """Returns estimates of the norms of the residual and of `Āᴴ` times it."""
        # Golub-Kahan bidiagonalisation. The vectors u, p and v = M p are kept unscaled, with the sizes beta and alpha.
        alpha, v = s.alpha, s.v * (1 / s.alpha)
        s.u = (s.A @ s.v) * (1 / alpha) - (alpha / s.beta) * s.u
        s.beta = norm(s.u) if s.damp is None else sqrt(squared_norm(s.u) + s.next_lower_squared)
        inverse = where(s.beta > 0, 1 / s.beta, 0.0)
        s.p = (s.adjoint @ s.u) * inverse - (s.beta / alpha) * s.p
        if s.damp is not None:
            s.lower = (s.damp * v - alpha * s.lower) * inverse
            s.p = s.p + s.damp * s.lower
        s.end_cycle(self._precondition(s) < 0, Status.INDEFINITE)

        # One rotation makes the bidiagonal matrix upper triangular. Ā takes the directions to orthonormal vectors.
        s.rho = sqrt(s.rhobar * s.rhobar + s.beta * s.beta)
        cosine, sine = s.rhobar / s.rho, s.beta / s.rho
        s.direction = (v - s.theta * s.direction) * (1 / s.rho)
        s.phi, s.phibar = cosine * s.phibar, sine * s.phibar
        s.x = s.x + s.phi * s.direction
        s.theta, s.rhobar = sine * s.alpha, -cosine * s.alpha

        # A second rotation gives the smallest gradient that the space allows, as M weighs it.
        s.pivot = s.cbar * s.rho
        s.second_rho = sqrt(s.pivot * s.pivot + s.theta * s.theta)
        s.cbar, s.sbar = s.pivot / s.second_rho, s.theta / s.second_rho
        s.smoothed = s.sbar * s.smoothed
        # Once that is only rounding, further steps would fill the null space of a rank-deficient A.
        s.largest, s.gained = maximum(s.largest, alpha + s.beta), s.gained + s.phi * s.phi
        s.end_cycle(s.smoothed <= s.eps * s.largest * sqrt(s.gained))

        s.trace = s.trace + alpha * alpha + s.beta * s.beta
        s.inverse_trace = s.inverse_trace + squared_norm(s.direction)
        return s.phibar, s.phibar * abs(cosine) * norm(s.p)

    def finish(self, s: LeastSquaresState) -> None:
        """Leaves the cycle's answer in `s.x`."""

    def _precondition(self, s: LeastSquaresState) -> Value:
        """Makes `v` and its size, and returns the square of that."""
        s.v = s.M @ s.p
        squared = dot(s.p, s.v).real
        s.alpha = sqrt(maximum(squared, 0.0))
        if s.damp is not None:
            # ‖damp v/alpha − alpha lower‖², expanded so that it takes no pass of its own. Where the terms cancel, the
            # error is like a rounding of damp.
            own, other = s.damp * norm(s.v) / s.alpha, s.alpha * norm(s.lower)
            s.next_lower_squared = maximum(own * own + other * other - 2 * s.damp * dot(s.v, s.lower).real, 0.0)
        return squared

    # What SciPy's stopping rules go by. They have no preconditioner.

    def norm_of_matrix(self, s: LeastSquaresState, steps: Value) -> Value:
        """An estimate of the Frobenius norm."""
        return sqrt(s.trace)

    def condition(self, s: LeastSquaresState) -> Value:
        return sqrt(s.trace * s.inverse_trace)

    def norm_of_answer(self, s: LeastSquaresState, guess: Value) -> Value:
        """If the cycle ended now, and its answer were added to the guess."""
        return norm(guess + s.x)
