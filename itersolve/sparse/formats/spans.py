"""Rows that are each any range of some entries: the parts that a matrix with long rows is split into."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.expressions import literal
from itersolve.compiler.matrix import Matrix, Part, Rows, RowWriter


class Entries(NamedTuple):
    values: NDArray[Any]
    columns: NDArray[np.uint32]


class Spans(Matrix):
    """Row `i` is the entries from `starts[i]` up to `ends[i]`. With none given, entry `k` is a one in column `k`."""

    def __init__(
        self,
        name: str,
        width: int,
        dtype: np.dtype[Any],
        starts: NDArray[Any],
        ends: NDArray[Any],
        entries: Entries | None,
    ) -> None:
        """Neither the starts nor the ends may decrease."""
        self.name, self.shape, self.dtype, self.entries = name, (len(starts), width), dtype, entries
        self.starts, self.ends = starts.astype(np.uint32), ends.astype(np.uint32)

    @cached_property
    def _count(self) -> int:
        return int((self.ends - self.starts).sum())

    @property
    def nbytes(self) -> int:
        return 2 * self.starts.nbytes + self._count * sum(array.itemsize for array in self.entries or ())

    @cached_property
    def row_lengths(self) -> tuple[float, int]:
        return self._count / self.shape[0], int((self.ends - self.starts).max())

    def write_row(self, row: RowWriter) -> None:
        first, end = f"{row.array('starts', self.starts)}[i]", f"{row.array('ends', self.ends)}[i]"
        if self.entries is None:
            row.add_entries(first, end, literal(1, self.dtype), "{k}")
        else:
            values, columns = row.array("values", self.entries.values), row.array("columns", self.entries.columns)
            row.add_entries(first, end, f"{values}[{{k}}]", f"{columns}[{{k}}]")

    def parts(self, first: Rows, last: Rows) -> Iterator[Part]:
        for array in (self.starts, self.ends):
            yield Part.of(array, first, last, first < last)
        lo, hi = self.starts.take(first, mode="clip"), self.ends.take(last - 1, mode="clip")
        for array in self.entries or ():
            yield Part.of(array, lo, hi, first < last)

    def multiply(self, vector: NDArray[Any]) -> NDArray[Any]:
        """In plain Python, so only for tests: the whole matrix has a quicker way."""
        terms = vector if self.entries is None else self.entries.values * vector[self.entries.columns]
        return np.array([terms[first:end].sum() for first, end in zip(self.starts, self.ends, strict=True)])
