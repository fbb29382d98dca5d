"""A null space of which each rank has its own rows."""

from __future__ import annotations

import numpy as np

from itersolve.distributed.numbering import Partition
from itersolve.distributed.operator import DistributedOperator
from itersolve.operators.linear_operator import LinearOperator
from itersolve.operators.nullspace import Nullspace
from itersolve.sparse.inputs import host_array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.probes import is_negligible, signed_terms
from itersolve.support.dtypes import HostArray


class DistributedNullspace(Nullspace):
    def __init__(self, given: object, partition: Partition) -> None:
        self._partition, self._ranks = partition, partition.ranks
        if not isinstance(given, str):
            given = self._square_part_as_columns(host_array(given, "nullspace", "vectors on the host"))
        super().__init__(given, partition.own, partition.total)

    def _square_part_as_columns(self, vectors: HostArray) -> HostArray:
        """Its shape does not tell which way round it is, but those of the other ranks do."""
        own = self._partition.own
        are_rows = any(self._ranks.gathered(vectors.ndim == 2 and len(vectors) != own))
        return vectors.T if are_rows and vectors.shape == (own, own) else vectors

    def _orthonormalised(self, vectors: HostArray) -> tuple[HostArray, HostArray]:
        """Each rank factors its own rows, and all factor the triangles that this leaves."""
        self._ranks.same_on_all(the_number_of_null_vectors=vectors.shape[1])
        largest = np.max(self._ranks.gathered(abs(vectors).max(axis=0, initial=0)), axis=0)
        own_basis, own_triangle = np.linalg.qr(vectors / np.where(largest > 0, largest, 1))
        triangles = self._ranks.gathered(own_triangle)
        mixing, triangle = np.linalg.qr(np.vstack(triangles))
        first = sum(map(len, triangles[: self._ranks.rank]))
        return own_basis @ mixing[first : first + len(own_triangle)], triangle

    def is_that_of_the_adjoint(self, A: LinearOperator) -> bool:
        assert isinstance(A, DistributedOperator)
        if A.hermitian:
            return True
        whole, columns = A.local.blocks, A.local.columns
        numbers = A.queue.take(columns.to_global(np.arange(columns.size)), np.dtype(np.int64))
        own = signed_terms(SparseMatrix(whole.pattern, whole.values), self._any_vector(A.space.size), numbers)
        total, sizes, terms = map(sum, zip(*self._ranks.gathered(own), strict=True))
        return is_negligible(total, sizes, terms, A.dtype)
