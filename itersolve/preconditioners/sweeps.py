"""Multicolour sweeps: rows of one colour share no entry, so they are all updated at once. SciPy sets them up."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.bindings import Space, Untraced
from itersolve.compiler.primitives import Value, named
from itersolve.compiler.sweep import Sweep
from itersolve.gpu.memory import on_host
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.sparse.formats.csr import CsrMatrix
from itersolve.sparse.matrix import SparseMatrix
from itersolve.support.checks import check_real
from itersolve.support.dtypes import DType, HostArray, in_precision, in_precision_of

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


class _Coloured(NamedTuple):
    """All that the sweeps are cut from, on the host."""

    matrix: Any  # SciPy's CSR
    weights: HostArray  # omega over the diagonal
    colours: NDArray[np.intc]
    omega: float
    is_symmetric: bool  # a backward sweep follows the forward one

    @property
    def groups(self) -> int:
        return int(self.colours.max(initial=-1)) + 1


@dataclass(eq=False)
class _Sweeps(SetUpPreconditioner):
    forward: tuple[Sweep, ...]
    backward: tuple[Sweep, ...]
    coloured: Untraced[_Coloured]
    space: Untraced[Space]
    description: Untraced[str] = ""

    @classmethod
    def of(cls, coloured: _Coloured, space: Space, dtype: DType) -> "_Sweeps":
        from scipy import sparse

        (matrix, weights, colours, omega, is_symmetric), count = coloured, coloured.groups
        scaled = sparse.csr_array(sparse.diags_array(weights) @ matrix)

        def sweep(colour: int, own_weights: HostArray, coupled: NDArray[np.bool_]) -> Sweep:
            rows = np.flatnonzero(colours == colour)
            part = scaled[rows]
            part.data[~coupled[part.indices]] = 0
            part.eliminate_zeros()
            couplings = SparseMatrix.from_host(part.sorted_indices(), "a sweep").astype(
                in_precision_of(part.dtype, dtype)
            )
            stored = CsrMatrix.of(couplings, "A", Space(len(rows)), space)
            return Sweep(rows.astype(np.uint32), in_precision(own_weights[rows], dtype), stored)

        forward = tuple(sweep(colour, weights, colours < colour) for colour in range(count))
        kept = np.broadcast_to(2.0 - omega, space.size)
        way_back = range(count - 1 - (omega == 1), -1, -1)  # at omega=1 the last colour would not change
        backward = tuple(sweep(colour, kept, colours > colour) for colour in way_back if is_symmetric)
        return cls(forward, backward, coloured, space, f"{count} colours")

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        """The same sweeps over `Aᴴ`, last first. A symmetric pair is the same either way round."""
        own = self.coloured
        colours = own.colours if own.is_symmetric else own.groups - 1 - own.colours
        turned = own._replace(matrix=own.matrix.conj().T.tocsr(), weights=own.weights.conj(), colours=colours)
        return self.of(turned, self.space, adjoints.dtype)

    def __matmul__(self, vector: Value) -> Value:
        if not self.forward:
            return vector
        z = named("swept", self.forward[0](vector, None))
        for update in self.forward[1:]:
            z = named("swept", update(vector, z))
        for update in self.backward:
            z = named("swept", update(z, z))
        return z


@dataclass(frozen=True)
class ForwardSweep(Preconditioner):
    """`omega (D + omega L)⁻¹`, with the rows in order of colour."""

    omega: float = 1.0

    _is_symmetric = False

    def __post_init__(self) -> None:
        check_real("omega", self.omega, above=0, below=2)

    def _set_up(self, A: LinearOperator, dtype: DType) -> SetUpPreconditioner:
        from scipy import sparse

        matrix = sparse.csr_array(A.entries("a Gauss-Seidel sweep", "use Jacobi").on_host)
        weights = self.omega * on_host(A.inverse_diagonal(dtype, needed_by="a Gauss-Seidel sweep").values)
        coloured = _Coloured(matrix, weights, colours_of(matrix), self.omega, self._is_symmetric)
        if (count := coloured.groups) > MOST_COLOURS:
            raise ValueError(
                f"a Gauss-Seidel sweep updates rows that share no entry together, and A needs {count:,} such groups; "
                f"the limit is {MOST_COLOURS}. For a matrix this dense, use Jacobi"
            )
        return _Sweeps.of(coloured, A.space, dtype)


@dataclass(frozen=True)
class SSOR(ForwardSweep):
    """A forward and a backward multicolour sweep. With `omega=1`, symmetric Gauss-Seidel."""

    _is_symmetric = True
