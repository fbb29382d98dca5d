"""Takes in a matrix that need not be square."""

from itersolve.backends.queue import Queue
from itersolve.sparse.importing import check_finite, import_matrix
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.raw import raw_matrix


def import_any_shape(given: object, name: str, queue: Queue) -> SparseMatrix:
    """A checked copy."""
    raw = raw_matrix(given, name, any_shape=True)
    if raw.shape.count(0) == 1:
        raise ValueError(f"{name} must have rows and columns, but has shape {raw.shape}")
    matrix, _ = import_matrix(raw, queue, raw.dtype)
    check_finite(matrix, name)
    return matrix
