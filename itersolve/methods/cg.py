"""Conjugate gradients."""

from dataclasses import dataclass

from itersolve.compiler.primitives import Value, dot, norm, safe_norm, sqrt, where, zeros_like
from itersolve.methods.method import Method, MethodState
from itersolve.methods.symmetry import watch_symmetry
from itersolve.result import Status


@dataclass(frozen=True, kw_only=True)
class CG(Method):
    """For Hermitian positive definite matrices and preconditioners.

    `A p` comes from a recurrence, which saves a stage. `textbook=True` multiplies by `A` instead: three stages, and
    fewer iterations on some very ill-conditioned matrices.
    """

    textbook: bool = False

    _needs_hermitian_matrix = _needs_definite_preconditioner = _bears_rounding = True
    _pending_step = "alpha", "p"

    @property
    def _without_options(self) -> Method | None:
        return super()._without_options and self

    def _preconditions_first(self, s: MethodState) -> bool:
        """That spares one application. At a step's end it fuses with `r`'s update, and a subclass expects it there."""
        return s.M.is_costly and type(self) is CG

    def start(self, s: MethodState) -> None:
        if self._preconditions_first(s):
            s.z, s.rho = zeros_like(s.r), 1.0
        else:
            s.z = s.M @ s.r
            s.rho = dot(s.r, s.z).real
        s.alpha, s.beta = 0.0, 0.0
        s.p, s.q = zeros_like(s.r), zeros_like(s.r)
        s.doubtful, s.futile_steps = False, 0
        s._spread, s._inverse_trace = 0.0, 0.0

    def step(self, s: MethodState) -> Value:
        if self._preconditions_first(s):
            _precondition(s)
        s.x = s.x + s.alpha * s.p  # a step late, so that p is read once
        s.p = s.z + s.beta * s.p
        s.q = s.A @ s.p if self.textbook else s.A @ s.z + s.beta * s.q
        curvature = dot(s.p, s.q).real
        watch_symmetry(s, 1 - dot(s.z, s.q).real / curvature, gains_nothing=s.beta > 1)
        s.doubtful = (curvature <= 0) | (s.rho <= 0)
        s.end_cycle(s.doubtful, Status.BREAKDOWN)
        s.alpha = where(s.doubtful, 0.0, s.rho / curvature)
        if type(self) is CG:  # a subclass may have a start of its own
            s._spread = 1 + s.beta * s._spread
            s._inverse_trace = s._inverse_trace + s.alpha * s._spread
        s.r = _residual(s) - s.alpha * s.q
        if not self._preconditions_first(s):
            _precondition(s)
        return norm(s.r)

    def finish(self, s: MethodState) -> None:
        s.x = s.x + s.alpha * s.p
        # Rounding in the recurrence can fake a negative curvature. A true product settles it.
        curvature = dot(s.p, s.A @ s.p).real
        s.end_cycle(s.doubtful & ((curvature <= 0) | (s.rho <= 0)), Status.INDEFINITE)

    def _error_and_residual(self, s: MethodState, steps: Value) -> tuple[Value, Value] | None:
        """The error is `(M A)⁻¹ z`, and the smallest eigenvalue of `M A` decides how large that can be.

        The trace of the inverse of Lanczos's matrix is close to that eigenvalue's inverse. `_spread` is `‖p‖² / rho` in
        the norm of `M⁻¹`, and tightens the bound as in Gauss-Radau quadrature (G. Meurant and P. Tichý). Dividing by
        the root of the steps takes `z` to be spread over all Ritz vectors, where the bound has it in the worst.
        """
        if type(self) is not CG:
            return None
        error = safe_norm(s.z) * s._inverse_trace / sqrt((1 + s.beta * s._spread) * steps)
        return error, (s.r + s.alpha * s.q if self._preconditions_first(s) else _residual(s))  # the one that z is of


def _residual(s: MethodState) -> Value:
    """With a diagonal preconditioner it need not be stored."""
    return s.r if s.M.diagonal is None else s.z / s.M.diagonal.beside(s.z)


def _precondition(s: MethodState) -> None:
    s.z = s.M @ s.r
    rho = dot(s.r, s.z).real
    s.rho, s.beta = rho, rho / s.rho
