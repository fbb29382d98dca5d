"""Factors on the solver's device, as a preconditioner: two substitutions between three selections."""

from dataclasses import dataclass, replace

import numpy as np

from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Space, Untraced
from itersolve.compiler.matrix import Matrix, RowWriter
from itersolve.compiler.primitives import Value
from itersolve.compiler.substitution import Substitution
from itersolve.gpu.memory import Array, on_host
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.lu.factors import Factors, FullTriangle, Triangle
from itersolve.preconditioners.lu.levels import by_level
from itersolve.preconditioners.lu.transposing import adjoint_full_triangle, adjoint_selection, adjoint_triangle
from itersolve.preconditioners.preconditioner import SetUpPreconditioner
from itersolve.sparse.formats.csr import CsrMatrix
from itersolve.sparse.formats.selection import Selection
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.support.dtypes import HostArray


@dataclass(eq=False)
class AppliedFactors(SetUpPreconditioner):
    into_lower: Selection
    lower: Substitution
    into_upper: Selection
    upper: Substitution
    into_result: Selection
    recipe: Untraced[object]
    description: Untraced[str] = ""

    def __matmul__(self, vector: Value) -> Value:
        halfway = self.lower(self.into_lower @ vector)
        result = self.into_result @ self.upper(self.into_upper @ halfway)
        return result.astype(np.result_type(vector.dtype, np.complex64) if result.dtype.kind == "c" else vector.dtype)

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        """The adjoints of the five steps, last first."""
        queue = adjoints.queue
        return AppliedFactors(
            adjoint_selection(queue, self.into_result, "into_lower", backward_rows=True, backward_columns=False),
            Substitution(_adjoint(queue, self.upper.couplings, "L")),
            adjoint_selection(queue, self.into_upper, "into_upper", backward_rows=True, backward_columns=True),
            Substitution(_adjoint(queue, self.lower.couplings, "U")),
            adjoint_selection(queue, self.into_lower, "into_result", backward_rows=False, backward_columns=True),
            None,
            self.description,
        )

    @property
    def is_costly(self) -> bool:
        return True


@dataclass(eq=False)
class FullTriangleMatrix(Matrix):
    """Strictly lower triangular, with each row straight after the one before."""

    values: Array

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    @property
    def row_lengths(self) -> tuple[float, int]:
        return self.rows.size / 2, self.rows.size

    def write_row(self, row: RowWriter) -> None:
        values, start = row.array("values", self.values), row.local("start", "int64(i) * (int64(i) - 1) // 2")
        row.add_entries("0", "i", f"{values}[{start} + {{k}}]", "{k}")

    def multiply(self, vector: HostArray) -> HostArray:
        square = np.zeros(self.shape, self.dtype)
        square[np.tri(self.rows.size, k=-1, dtype=bool)] = on_host(self.values)
        return square @ vector


def applied(factors: Factors, A: LinearOperator) -> AppliedFactors:
    queue, inner = A.queue, Space(factors.into_upper.factors.size)
    if queue.gpu is not None:
        factors = by_level(factors)
    return AppliedFactors(
        Selection.of(queue, *factors.into_lower, "into_lower", inner, A.space),
        Substitution(_stored(queue, factors.lower, "L", inner)),
        Selection.of(queue, *factors.into_upper, "into_upper", inner, inner),
        Substitution(_stored(queue, factors.upper, "U", inner)),
        Selection.of(queue, *factors.into_result, "into_result", A.space, inner),
        factors.recipe,
        f"{factors.kind}, {factors.entries:,} entries",
    )


def _adjoint(queue: Queue, triangle: Matrix, name: str) -> Matrix:
    if isinstance(triangle, FullTriangleMatrix):
        return replace(triangle, name=name, values=adjoint_full_triangle(queue, triangle.values, triangle.rows.size))
    assert isinstance(triangle, CsrMatrix)
    return CsrMatrix.of(adjoint_triangle(triangle.source), name, triangle.rows, triangle.rows)


def _stored(queue: Queue, triangle: Triangle | FullTriangle, name: str, space: Space) -> Matrix:
    def taken(array: HostArray) -> Array:
        return queue.take(array, array.dtype, borrow=True)

    if isinstance(triangle, FullTriangle):
        return FullTriangleMatrix(name, space, space, triangle.values.dtype, taken(triangle.values))
    longest = int(np.diff(triangle.starts).max(initial=0))
    pattern = Pattern.made(queue, (space.size, space.size), taken(triangle.starts), taken(triangle.columns), longest)
    return CsrMatrix.of(SparseMatrix(pattern, taken(triangle.values)), name, space, space)
