"""The least-squares loop with the stopping rules of SciPy's `lsqr` and `lsmr`, confirmed by the recomputed norms."""

from dataclasses import dataclass, replace

from itersolve.compiler.nodes import Kind
from itersolve.compiler.primitives import Value, maximum, minimum, where, widen, zeros_like
from itersolve.compiler.state import Program, State, Variables
from itersolve.methods.least_squares_loop import LeastSquaresLoop
from itersolve.methods.lsqr import LeastSquaresState
from itersolve.result import Status


@dataclass(eq=False)
class ScipyRulesLoop(LeastSquaresLoop):
    """With `r̄` for the residual of the damped system, and the method's estimate of `‖A‖`, it ends when

        ‖r̄‖ ≤ rtol ‖b‖ + atol ‖A‖ ‖x‖,  or  ‖g‖ ≤ atol ‖A‖ ‖r̄‖,

    or as `STAGNATED` once the estimated condition reaches `most_condition`. What is damped is `x − x0`. The gap is
    a ratio, so `tolerance` must start as 1.
    """

    sums_variances: bool

    _OWN_REALS = "A_norm condition most_condition residual_test unit b_norm"

    def program(self) -> Program:
        program = super().program()
        if not self.sums_variances:
            return program
        inputs = {**program.inputs, "variances": Kind(self.dtype, self.A.columns)}
        return replace(program, inputs=inputs, outputs=(*program.outputs, "variances"))

    def prepare(self, state: State) -> None:
        c = Variables(state)
        c.guess = c.solution
        if self.sums_variances:
            c.variances = zeros_like(c.solution)
        super().prepare(state)

    def _damped(self, c: Variables) -> Value:
        return widen(c.solution) - widen(c.guess)

    def _size_of_b(self, c: Variables) -> Value:
        """With damping, the guess is part of the right-hand side."""
        return (1.0 if self.is_damped else c.b_norm) + 0.0 * c.normal_b

    def _gap(self, c: Variables, r_norm: Value, g_norm: Value, objective: Value, x_norm: Value) -> Value:
        c.A_norm = where((c.A_norm == 0) & (g_norm > 0), g_norm / c.length, c.A_norm)
        return self._nearer_ratio(c, g_norm, objective, x_norm)

    def _estimated_gap(self, c: Variables, s: LeastSquaresState, g_norm: Value, objective: Value) -> Value:
        is_first_cycle, size = c.steps == c.iterations, c.length / c.unit
        A_norm = self.method.norm_of_matrix(s, c.steps + 1)
        c.A_norm = where(is_first_cycle, A_norm, maximum(c.A_norm, A_norm))
        c.condition = where(is_first_cycle, self.method.condition(s), c.condition)
        if self.sums_variances:  # a later cycle would count the same directions again
            c.variances = c.variances + where(is_first_cycle, abs(s.direction) ** 2, 0.0)
        c.ending = False  # the tolerances are no smaller than rounding, so these rules end a cycle by themselves
        s.end_cycle(c.condition >= c.most_condition, Status.STAGNATED)
        return self._nearer_ratio(c, g_norm, objective, size * self.method.norm_of_answer(s, c.solution * (1 / size)))

    def _nearer_ratio(self, c: Variables, g_norm: Value, objective: Value, x_norm: Value) -> Value:
        """Of each test's left side to its right."""
        c.residual_test = where(objective == 0, 0.0, objective / (c.rtol * c.b_norm + c.atol * c.A_norm * x_norm))
        gradient_test = where(g_norm == 0, 0.0, g_norm / (objective * c.unit) / (c.atol * c.A_norm))
        return minimum(gradient_test, c.residual_test)
