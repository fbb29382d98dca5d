"""Jacobi scaling for the normal equations of a least-squares problem."""

from dataclasses import dataclass

from itersolve.compiler.constant import Constant
from itersolve.compiler.primitives import Value, named, where, widen
from itersolve.preconditioners.preconditioner import SetUpPreconditioner


@dataclass(eq=False)
class ColumnScaling(SetUpPreconditioner):
    """It acts as if each column were multiplied by its factor. That of an empty column is zero."""

    factors: Constant
    noise: Constant

    def __matmul__(self, vector: Value) -> Value:
        factors = self.factors.beside(vector)
        return named("scaled", factors * (factors * vector))  # their squares might overflow

    def trial_vector(self, like: Value) -> Value:
        """In scaled units, its entries are random and of about 1."""
        return self.factors.beside(like) * self.noise.beside(like)

    def in_scaled_units(self, x: Value) -> Value:
        factors = self.factors.beside(x)
        return where(factors > 0, widen(x) / factors, 0.0)
