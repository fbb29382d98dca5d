"""Multicolour sweeps: rows of one colour share no entry, so they are all updated at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.primitives import Value, named
from itersolve.compiler.sweep import Sweep
from itersolve.operators.linear_operator import LinearOperator, in_precision
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.sparse.storage import stored_matrix
from itersolve.support.checks import check_real

MOST_COLOURS = 512  # each is a kernel


def colours_of(matrix: Any) -> NDArray[np.intc]:
    """Greedy, in the order of the rows: a 5-point or 7-point grid gets red and black."""
    from pyamg.graph import vertex_coloring
    from scipy.sparse import csr_array

    if matrix.shape[0] == 0:
        return np.zeros(0, np.intc)
    pattern = csr_array(matrix != 0, dtype=np.float32)
    pattern = csr_array(pattern + pattern.T)
    pattern.indices, pattern.indptr = pattern.indices.astype(np.intc), pattern.indptr.astype(np.intc)
    return np.asarray(vertex_coloring(pattern, "MIS"))


@dataclass(frozen=True)
class ForwardSweep(Preconditioner):
    """`omega (D + omega L)⁻¹`, with the rows in order of colour."""

    omega: float = 1.0

    def __post_init__(self) -> None:
        check_real("omega", self.omega, above=0, below=2)

    def _set_up(self, A: LinearOperator, dtype: np.dtype[Any]) -> SetUpPreconditioner:
        from scipy import sparse

        A.check_has_entries("a Gauss-Seidel sweep", "use Jacobi")
        weights = self.omega * A.inverse_diagonal(dtype, needed_by="a Gauss-Seidel sweep")
        colours = colours_of(A.sparse)
        if (count := int(colours.max(initial=-1)) + 1) > MOST_COLOURS:
            raise ValueError(
                f"a Gauss-Seidel sweep updates rows that share no entry together, and A needs {count:,} such groups; "
                f"the limit is {MOST_COLOURS}. For a matrix this dense, use Jacobi"
            )
        scaled = sparse.csr_array(sparse.diags_array(weights) @ A.sparse)

        def sweep(colour: int, own_weights: NDArray[Any], coupled: NDArray[np.bool_]) -> Sweep:
            rows = np.flatnonzero(colours == colour)
            part = scaled[rows]
            part.data[~coupled[part.indices]] = 0
            part.eliminate_zeros()
            return Sweep(
                rows.astype(np.uint32), in_precision(own_weights[rows], dtype), stored_matrix(part, "A", dtype)
            )

        forward = [sweep(colour, weights, colours < colour) for colour in range(count)]
        kept = np.broadcast_to(2.0 - self.omega, A.rows)
        backward = [sweep(colour, kept, colours > colour) for colour in self._backward_colours(count)]

        def apply(r: Value) -> Value:
            z = None
            for update in forward:
                z = named("swept", update(r, z))
            for update in backward:
                z = named("swept", update(z, z))
            return r if z is None else z

        return SetUpPreconditioner(apply, f"{count} colours")

    def _backward_colours(self, count: int) -> range:
        return range(0)


@dataclass(frozen=True)
class SSOR(ForwardSweep):
    """A forward and a backward multicolour sweep. With `omega=1`, symmetric Gauss-Seidel."""

    def _backward_colours(self, count: int) -> range:
        return range(count - 1 - (self.omega == 1), -1, -1)  # at omega=1 the last colour would not change
