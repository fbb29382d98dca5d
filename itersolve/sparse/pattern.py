"""Where a caller's values go in the stored matrix, whose pattern only ever grows."""

from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.sparse.inputs import HostMatrix

_PADDING = np.iinfo(np.int64).max  # the key of a value that belongs to no entry


class ValueMap(NamedTuple):
    """Stored entry `k` is the sum of `values[order[first[k]:first[k + 1]]]`. With no order, it is `values[k]`."""

    first: NDArray[np.uint32] | None
    order: NDArray[np.uint32] | None
    starts: NDArray[np.int64]  # of each row
    diagonal_at: NDArray[np.int64]  # -1 where the row has none


class Pattern:
    def __init__(self, given: Any, stored: HostMatrix) -> None:
        """Notes the order of the values of `given`, of which `stored` is the checked copy."""
        self._stored, self._entries = stored, None
        self.values_shape: tuple[int, ...] | None = stored.shape if isinstance(stored, np.ndarray) else None
        if (counts := getattr(given, "stored_values", None)) is not None:
            self.values_shape, self._entries = counts.shape, np.full(len(counts), _PADDING)
            self._entries[counts] = _keys(given)
        elif (kind := getattr(given, "format", None)) in ("csr", "csc", "coo", "bsr"):
            self.values_shape = given.data.shape
            if kind != "csr" or not np.array_equal(given.indices, stored.indices):
                self._entries = _keys(given)

    def holding(self, matrix: HostMatrix) -> tuple["Pattern", HostMatrix]:
        """The matrix on the union of its own pattern and this one, and the pattern of that."""
        from scipy.sparse import csr_array

        old = self._stored
        if isinstance(old, np.ndarray):
            return self, matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        matrix = csr_array(matrix)
        if np.array_equal(matrix.indptr, old.indptr) and np.array_equal(matrix.indices, old.indices):
            return self, matrix
        old_keys, new_keys, n = _keys(old), _keys(matrix), old.shape[0]
        keys = np.union1d(old_keys, new_keys)
        data = np.zeros(len(keys), matrix.dtype)
        data[np.searchsorted(keys, new_keys)] = matrix.data
        if len(keys) == len(old_keys):
            return self, self.with_values(data)
        grown = Pattern(None, csr_array((data, keys % n, np.searchsorted(keys, n * np.arange(n + 1))), old.shape))
        grown.values_shape, grown._entries = self.values_shape, old_keys if self._entries is None else self._entries
        return grown, grown._stored

    def with_values(self, stored_values: NDArray[Any]) -> HostMatrix:
        old = self._stored
        if isinstance(old, np.ndarray):
            return stored_values.reshape(old.shape)
        return type(old)((stored_values, old.indices, old.indptr), old.shape)

    def gather(self, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
        """The stored values for a caller's."""
        if self._entries is None:
            return values.astype(dtype).reshape(-1)
        stored = np.zeros(self._stored.nnz + 1, dtype)  # the last takes the padding
        np.add.at(stored, self._positions, values.reshape(-1))
        return stored[:-1]

    @cached_property
    def _positions(self) -> NDArray[np.intp]:
        assert self._entries is not None
        return np.searchsorted(_keys(self._stored), self._entries)

    @cached_property
    def value_map(self) -> ValueMap:
        n = self._stored.shape[0]
        if isinstance(self._stored, np.ndarray):
            return ValueMap(None, None, n * np.arange(n + 1), (n + 1) * np.arange(n))
        keys, diagonal_at = _keys(self._stored), np.full(n, -1)
        on_diagonal = np.flatnonzero(keys % (n + 1) == 0)
        diagonal_at[keys[on_diagonal] // (n + 1)] = on_diagonal
        starts = self._stored.indptr.astype(np.int64)
        if self._entries is None:
            return ValueMap(None, None, starts, diagonal_at)
        order = np.argsort(self._positions, kind="stable")
        first = np.searchsorted(self._positions[order], np.arange(len(keys) + 1))
        return ValueMap(first.astype(np.uint32), order.astype(np.uint32), starts, diagonal_at)


def _keys(matrix: Any) -> NDArray[np.int64]:
    """Row times width plus column, in the order of `data`."""
    entries = copy(matrix).tocoo(copy=False)  # SciPy leaves cached flags on the object that it converts
    return np.asarray(entries.row.astype(np.int64) * matrix.shape[1] + entries.col)
