"""Steps that the unstructured problems share."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def graph_laplacian(
    vertices: int,
    starts: NDArray[np.integer],
    ends: NDArray[np.integer],
    weights: NDArray[np.float64],
    shift: float = 0,
) -> "csr_array":
    """The Laplacian of undirected edges, plus `shift` on the diagonal. An edge that is listed twice counts twice."""
    from scipy.sparse import csr_array, diags_array

    one_way = csr_array((weights, (starts, ends)), shape=(vertices, vertices))
    adjacency = one_way + one_way.T
    return csr_array(diags_array(adjacency.sum(axis=1) + shift) - adjacency)


def canonical(A: "csr_array", dtype: DTypeLike) -> "csr_array":
    """The matrix in the form that the gallery promises. It may reuse the arrays of `A`."""
    from scipy.sparse import csr_array

    A.sum_duplicates()
    index_type = np.int32 if A.nnz <= np.iinfo(np.int32).max else np.int64
    indices, indptr = (array.astype(index_type, copy=False) for array in (A.indices, A.indptr))
    return csr_array((A.data.astype(dtype, copy=False), indices, indptr), shape=A.shape)
