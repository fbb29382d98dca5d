"""What a storage format is."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from itersolve.compiler.bindings import Space, Untraced
from itersolve.compiler.matrix import Matrix
from itersolve.sparse.matrix import SparseMatrix
from itersolve.support.dtypes import DType, HostArray


@dataclass(eq=False)
class StoredMatrix(Matrix):
    source: Untraced[SparseMatrix]

    @classmethod
    @abstractmethod
    def suits(cls, matrix: SparseMatrix) -> bool:
        """By its pattern and its type."""

    @classmethod
    @abstractmethod
    def of(cls, matrix: SparseMatrix, name: str, rows: Space, columns: Space) -> Self: ...

    def with_values(self, matrix: SparseMatrix) -> Self:
        """For other values, or a batch of them, on the same pattern. This one stays as it is."""
        return self.of(matrix, self.name, self.rows, self.columns)

    def rounded(self, dtype: DType) -> Self:
        """A copy in a narrower type."""
        return self.with_values(self.source.astype(dtype))

    def multiply(self, vector: HostArray) -> HostArray:
        return np.asarray(self.source.on_host @ vector)
