"""The inverses of small blocks along the diagonal."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from itersolve.operators.linear_operator import LinearOperator
from itersolve.preconditioners.preconditioner import Preconditioner, SetUpPreconditioner
from itersolve.sparse.storage import stored_matrix
from itersolve.support.checks import check_integer

LARGEST_BLOCK = 1024


@dataclass(frozen=True)
class BlockJacobi(Preconditioner):
    """Solves with each block of `blocksize` consecutive rows. The last block may be smaller."""

    blocksize: int = 4

    _name = "block_jacobi"

    def __post_init__(self) -> None:
        check_integer("blocksize", self.blocksize, 1, LARGEST_BLOCK)

    def _set_up(self, A: LinearOperator, dtype: np.dtype[Any]) -> SetUpPreconditioner:
        from scipy import sparse

        A.check_has_entries("block Jacobi", 'use M="jacobi"')
        size, n, entries = min(self.blocksize, max(A.rows, 1)), A.rows, A.sparse.tocoo()
        count = -(-n // size)
        blocks = np.zeros((count, size, size), np.result_type(entries.dtype, np.float64))
        inside = entries.row // size == entries.col // size
        row, column = entries.row[inside], entries.col[inside]
        blocks[row // size, row % size, column % size] = entries.data[inside]
        padding = np.arange(n, count * size) % size
        blocks[-1:, padding, padding] = 1

        usable = np.linalg.slogdet(blocks).sign != 0
        with np.errstate(all="ignore"):
            blocks[usable] = np.linalg.inv(blocks[usable])
            usable &= (abs(blocks) <= np.finfo(dtype).max).all(axis=(1, 2))
        if not usable.all():
            first = size * int(np.argmin(usable))
            raise ValueError(
                f"block Jacobi inverts the blocks on the diagonal of A, and that of rows {first} to "
                f"{min(first + size, n) - 1} is singular. Try another blocksize, or M=None"
            )
        layout = (blocks, np.arange(count), np.arange(count + 1))
        inverse = sparse.bsr_array(layout, shape=(count * size,) * 2).tocsr()[:n, :n]
        inverse.eliminate_zeros()
        matrix = stored_matrix(inverse, "M", dtype)
        return SetUpPreconditioner(lambda r: matrix @ r, f"blocks of {size}")
