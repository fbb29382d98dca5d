"""The inverses of small blocks along the diagonal."""

from dataclasses import dataclass, replace

from itersolve.compiler.bindings import Size
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.preconditioner import Preconditioner, Product, SetUpPreconditioner
from itersolve.sparse.adjoint import adjoint_blocks
from itersolve.sparse.blocks import inverted_blocks
from itersolve.sparse.formats.block_diagonal import BlockDiagonalMatrix
from itersolve.sparse.matrix import converted, first_non_finite
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import DType, in_precision_of

LARGEST_BLOCK = 1024


@dataclass(eq=False)
class _InverseBlocks(Product):
    matrix: BlockDiagonalMatrix

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        size = int(self.matrix.size)
        values = adjoint_blocks(adjoints.queue, self.matrix.values, size, size)
        return replace(self, matrix=replace(self.matrix, values=values))


@dataclass(frozen=True)
class BlockJacobi(Preconditioner):
    """Solves with each block of `blocksize` consecutive rows. The last block may be smaller."""

    blocksize: int = 4

    _name = "block_jacobi"

    def __post_init__(self) -> None:
        check_integer("blocksize", self.blocksize, 1, LARGEST_BLOCK)

    def _set_up(self, A: LinearOperator, dtype: DType) -> Product:
        rows = A.space.size  # on this rank, whose first row begins a block
        matrix, size = A.entries("block Jacobi", 'use M="jacobi"'), min(self.blocksize, max(rows, 1))
        values = converted(A.queue, inverted_blocks(matrix, size), in_precision_of(A.dtype, dtype))
        if A.queue.can_wait and (position := first_non_finite(A.queue, values)) is not None:
            first = A.space.first + position // size**2 * size
            raise ValueError(
                f"block Jacobi inverts the blocks on the diagonal of A, and that of rows {first} to "
                f"{min(first + size, A.space.first + rows) - 1} is singular. Try another blocksize, or M=None"
            )
        inverse = BlockDiagonalMatrix("M", A.space, A.space, values.dtype, values, Size(size), Size(rows))
        return _InverseBlocks(inverse, f"blocks of {size}")

    def _why_not_refreshed_in_a_graph(self, old: SetUpPreconditioner, A: LinearOperator) -> str | None:
        return None
