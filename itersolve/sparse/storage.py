"""Chooses a matrix's format. Only the choice between a table and full diagonals looks at the values."""

from typing import Any

import numpy as np

from itersolve.compiler.nodes import real_part
from itersolve.sparse.bands import find_bands
from itersolve.sparse.formats.csr import CsrMatrix
from itersolve.sparse.formats.dense import DenseMatrix
from itersolve.sparse.formats.diagonals import DiagonalMatrix, Layout
from itersolve.sparse.formats.long_rows import SplitMatrix, has_long_rows
from itersolve.sparse.inputs import HostMatrix

FEWEST_BANDED_ROWS = 64  # smaller matrices gain nothing, and share the kernels of CSR

StoredMatrix = CsrMatrix | DenseMatrix | DiagonalMatrix


def stored_matrix(matrix: HostMatrix, name: str, dtype: np.dtype[Any], earlier: Layout | None = None) -> StoredMatrix:
    """The matrix in the precision of the solve. A real one stays real in a complex solve.

    `earlier` is the layout of the matrix that this one replaces.
    """
    matrix = matrix.astype(dtype if matrix.dtype.kind == "c" else real_part(dtype), copy=False)
    if isinstance(matrix, np.ndarray):
        return DenseMatrix(name, matrix)
    plain, (rows, columns) = CsrMatrix(name, matrix), matrix.shape
    if rows == columns >= FEWEST_BANDED_ROWS and matrix.nnz:
        if earlier is not None and earlier.bands.describes(matrix):
            return DiagonalMatrix(name, matrix, earlier)
        if (bands := find_bands(matrix, most=(plain.nbytes - 1) // (rows * matrix.dtype.itemsize))) is not None:
            return DiagonalMatrix(name, matrix, Layout(bands, 0 if earlier is None else earlier.table_rows))
    return SplitMatrix(name, matrix) if has_long_rows(*plain.row_lengths, rows) else plain
