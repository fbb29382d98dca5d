"""Chooses a matrix's format. Only the choice between a table and full diagonals looks at the values."""

from itersolve.compiler.bindings import Space
from itersolve.sparse.formats.csr import CsrMatrix
from itersolve.sparse.formats.dense import DenseMatrix
from itersolve.sparse.formats.diagonals import DiagonalMatrix
from itersolve.sparse.formats.long_rows import SplitMatrix
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.sparse.matrix import SparseMatrix
from itersolve.support.dtypes import DType, in_precision_of

FORMATS: tuple[type[StoredMatrix], ...] = (DenseMatrix, DiagonalMatrix, SplitMatrix, CsrMatrix)


def stored_matrix(matrix: SparseMatrix, name: str, dtype: DType, rows: Space, columns: Space) -> StoredMatrix:
    """In the precision of the solve, and the first format that suits it."""
    matrix = matrix.astype(in_precision_of(matrix.dtype, dtype))
    return next(format for format in FORMATS if format.suits(matrix)).of(matrix, name, rows, columns)
