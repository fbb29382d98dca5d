"""Restarted GMRES, preconditioned on the right, and its flexible form."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, ClassVar

import numpy as np

from itersolve.compiler.bindings import Component
from itersolve.compiler.primitives import Value, norm
from itersolve.compiler.workspace import Basis, Coefficients, Routine, Workspace
from itersolve.methods.method import Method, MethodState
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Projection
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import INT, DType, widest

LONGEST_RESTART = 4096


@dataclass(eq=False)
class _Krylov(Component):
    """The basis of the Krylov space, and the least-squares problem on it."""

    V: Basis
    Z: Basis | None  # `M v` for each of V, if those are kept
    passes: tuple[Coefficients, Coefficients]  # of Gram-Schmidt
    y: Coefficients  # of the solution
    add_column: Routine
    back_substitute: Routine


@dataclass(frozen=True)
class GMRES(Method):
    """For any nonsingular matrix. It holds `restart` vectors, and orthogonalises by classical Gram-Schmidt twice."""

    restart: int = 30

    _minimises_residual = True
    _is_flexible: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_integer("restart", self.restart, 1, LONGEST_RESTART)

    def _period(self, rows: int) -> int:
        return max(1, min(self.restart, rows))

    def _constants(
        self, A: LinearOperator, M: SetUpPreconditioner, projection: Projection | None, dtype: DType
    ) -> dict[str, object]:
        size = self._period(A.rows)
        V = Basis("V", dtype, size, A.space)
        Z = Basis("Z", dtype, size, A.space) if self._is_flexible and not M.is_identity else None
        first, second, y = Coefficients("h", V), Coefficients("h_again", V), Coefficients("y", Z or V)
        sizes = {"triangle": size * (size + 1) // 2, "cosines": size, "sines": size, "rotated": size + 1}
        triangle, cosines, sines, rotated = (Workspace(name, widest(dtype), n) for name, n in sizes.items())
        extend = Routine(add_column, (triangle, cosines, sines, rotated, first, second))
        solve = Routine(back_substitute, (y, triangle, rotated), returns=INT)
        return {"krylov": _Krylov(V, Z, (first, second), y, extend, solve), "size": np.array(size)}

    def start(self, s: MethodState) -> None:
        s.w, s.w_norm, s.count = s.r, norm(s.r), 0

    def step(self, s: MethodState) -> Value:
        krylov = s._component(_Krylov)
        v = krylov.V.keep(s.count, s.w / s.w_norm)
        z = s.M @ v
        w = s.A @ (z if krylov.Z is None else krylov.Z.keep(s.count, z.astype(krylov.Z.dtype)))
        for h in krylov.passes:
            w = w - h.combination(h.set_to_dots(w, s.count + 1))
        s.w, s.w_norm = w, norm(w)
        estimate = krylov.add_column(s.count, s.w_norm, s.eps)
        s.count = s.count + 1
        s.end_cycle((s.count >= s.size) | (estimate < 0))
        return abs(estimate)

    def finish(self, s: MethodState) -> None:
        krylov = s._component(_Krylov)
        combined = krylov.y.combination(krylov.back_substitute(s.count))
        s.x = s.M @ combined if krylov.Z is None else combined


@dataclass(frozen=True)
class FGMRES(GMRES):
    """Flexible GMRES, for a preconditioner that varies. It keeps each `M v` too, so it holds twice the vectors."""

    _is_flexible = True
    _bears_rounding = True


def add_column(
    triangle: Any, cosines: Any, sines: Any, rotated: Any, h: Any, h_again: Any, j: int, below: float, eps: float
) -> float:
    """Rotates column j of the Hessenberg matrix into the triangle, and returns the least residual so far.

    It is negated if the Krylov space is exhausted: the next vector would be rounding noise.
    """
    if j == 0:
        rotated[0] = 1
    start, pivot = j * (j + 1) // 2, h[0] + h_again[0]
    squares = below * below + pivot.real * pivot.real + pivot.imag * pivot.imag
    for k in range(j):
        entry = h[k + 1] + h_again[k + 1]
        squares += entry.real * entry.real + entry.imag * entry.imag
        triangle[start + k] = cosines[k].conjugate() * pivot + sines[k] * entry
        pivot = cosines[k] * entry - sines[k] * pivot
    length, noise = sqrt(pivot.real * pivot.real + pivot.imag * pivot.imag + below * below), eps * sqrt(squares)
    left = rotated[j]
    if length <= 4 * noise:  # A is singular on this space, so the column is left out
        triangle[start + j] = 0
    else:
        triangle[start + j], cosines[j], sines[j] = length, pivot * (1 / length), below / length
        rotated[j], left = cosines[j].conjugate() * left, -sines[j] * left
        rotated[j + 1] = left
    residual = sqrt(left.real * left.real + left.imag * left.imag)
    return -residual if below <= 4 * noise else residual


def back_substitute(y: Any, triangle: Any, rotated: Any, count: int) -> int:
    for j in range(count - 1, -1, -1):
        start = j * (j + 1) // 2
        pivot = triangle[start + j].real
        y[j] = value = rotated[j] * (1 / pivot if pivot != 0 else 0.0)
        for k in range(j):
            rotated[k] -= triangle[start + k] * value
    return count
