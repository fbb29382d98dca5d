"""The inverses of small blocks along the diagonal."""

from dataclasses import dataclass

from itersolve.compiler.bindings import Size
from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.preconditioner import Preconditioner, Product
from itersolve.sparse.blocks import inverted_blocks
from itersolve.sparse.formats.block_diagonal import BlockDiagonalMatrix
from itersolve.sparse.matrix import first_non_finite
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import DType, in_precision_of

LARGEST_BLOCK = 1024


@dataclass(frozen=True)
class BlockJacobi(Preconditioner):
    """Solves with each block of `blocksize` consecutive rows. The last block may be smaller."""

    blocksize: int = 4

    _name = "block_jacobi"

    def __post_init__(self) -> None:
        check_integer("blocksize", self.blocksize, 1, LARGEST_BLOCK)

    def _set_up(self, A: LinearOperator, dtype: DType) -> Product:
        matrix, size = A.entries("block Jacobi", 'use M="jacobi"'), min(self.blocksize, max(A.rows, 1))
        values = A.queue.take(inverted_blocks(matrix, size), in_precision_of(A.dtype, dtype), borrow=True)
        if (position := first_non_finite(A.queue, values)) is not None:
            first = position // size**2 * size
            raise ValueError(
                f"block Jacobi inverts the blocks on the diagonal of A, and that of rows {first} to "
                f"{min(first + size, A.rows) - 1} is singular. Try another blocksize, or M=None"
            )
        inverse = BlockDiagonalMatrix("M", A.space, A.space, values.dtype, values, Size(size), Size(A.rows))
        return Product(inverse, f"blocks of {size}")
