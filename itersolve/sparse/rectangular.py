"""Takes in a matrix that need not be square."""

import sys
from typing import Any

import numpy as np

from itersolve.backends.queue import Queue
from itersolve.gpu.arrays import is_device_array
from itersolve.sparse.importing import check_finite, import_matrix
from itersolve.sparse.inputs import check_dtype, host_array
from itersolve.sparse.limits import check_entries, check_rows
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.raw import RawMatrix, raw_matrix
from itersolve.sparse.structure import check_structure


def import_any_shape(given: Any, name: str, queue: Queue) -> SparseMatrix:
    """A checked copy. A square matrix may be any library's, and another must be SciPy's or NumPy's."""
    shape = tuple(getattr(given, "shape", ()))
    raw = raw_matrix(given, name) if len(shape) == 2 and shape[0] == shape[1] else _from_host(given, name)
    matrix, _ = import_matrix(raw, queue, raw.dtype)
    check_finite(matrix, name)
    return matrix


def _from_host(given: Any, name: str) -> RawMatrix:
    sparse = sys.modules.get("scipy.sparse")  # slow to import, and there already if the matrix is SciPy's
    if not (is_sparse := sparse is not None and sparse.issparse(given)):
        expected = "SciPy's or NumPy's, unless it is square"
        if is_device_array(given):
            raise TypeError(f"{name} must be {expected}")
        given = host_array(given, name, expected)
    if given.ndim != 2 or 0 in given.shape:
        raise ValueError(f"{name} must have rows and columns, but has shape {given.shape}")
    check_rows(max(given.shape), name)
    if not is_sparse:
        return RawMatrix(name, "dense", given.shape, given)
    check_dtype(given.dtype, name)
    check_structure(given, name)
    check_entries(given.nnz, name)
    rows = given.copy().tocsr()  # SciPy leaves cached flags on the object that it converts
    rows.sum_duplicates()
    return RawMatrix(name, "csr", rows.shape, np.asarray(rows.data), (rows.indptr, rows.indices))
