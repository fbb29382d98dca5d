"""The restart loop for badly scaled rows: it goes on until the small rows are solved as well as the large ones."""

from dataclasses import dataclass

from itersolve.compiler.primitives import Value, maximum, norm, where, widen
from itersolve.compiler.state import Variables
from itersolve.methods.method import MethodState
from itersolve.methods.restart_loop import RestartLoop
from itersolve.preconditioners.preconditioner import SetUpPreconditioner


@dataclass(eq=False)
class WeightedLoop(RestartLoop):
    """With `D` for the inverse sizes of the rows, it also needs `‖D r‖ ≤ aim · rtol · ‖D b‖`.

    Most methods run on `D A`. That is not Hermitian, so those that need it to be run on `A`, and only their residual is
    weighed. They keep that up to date if they have a preconditioner.
    """

    def _gap(self, c: Variables, r_norm: Value, b_norm: Value) -> Value:
        return maximum(r_norm, where(c.scaled_b > 0, c.scaled / c.scaled_b * b_norm / c.aim, 0.0))

    def _scale(self, c: Variables, r_norm: Value) -> Value:
        c.r_norm = r_norm
        return r_norm if self.method._needs_hermitian_matrix else c.scaled

    def _norm_at_start(self, c: Variables) -> Value:
        return c.r_norm

    def _right_hand_side(self, r: Value) -> Value:
        return widen(r) if self.method._needs_hermitian_matrix else self.scaled(r)

    def _estimate(self, c: Variables, s: MethodState, own: Value) -> Value:
        return norm(self.scaled(s.r) * (c.scale / c.scaled)) if self.method._needs_hermitian_matrix else own

    def _operators(self) -> tuple[object, SetUpPreconditioner]:
        if self.method._needs_hermitian_matrix:
            return self.A, self.M
        return _ScaledRows(self), self.M if self.M.is_identity else _OfScaledRows(self)


@dataclass(eq=False)
class _ScaledRows:
    loop: WeightedLoop

    def __matmul__(self, vector: Value) -> Value:
        product = self.loop.A @ vector
        return self.loop.scaled(product).astype(product.dtype)


@dataclass(eq=False)
class _OfScaledRows(SetUpPreconditioner):
    loop: WeightedLoop

    def __matmul__(self, vector: Value) -> Value:
        return self.loop.M @ (self.loop.sizes_beside(vector) * vector).astype(vector.dtype)
