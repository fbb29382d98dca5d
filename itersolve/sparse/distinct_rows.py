"""Finds the few rows that a matrix with constant coefficients repeats."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_DISTINCT = 256  # a code is a byte
_LONGEST_PERIOD = 8  # unknowns at a grid point, for which a row is expected to repeat an earlier one
_NEW_AT_A_TIME = 1024  # rows that are sorted together: enough to show that there are too many


def distinct_rows(
    chunks: Iterable[tuple[slice, NDArray[Any]]], n: int, most: int
) -> tuple[NDArray[Any], NDArray[np.uint8]] | None:
    """A table of at most so many rows, and codes such that `table[codes]` has the bits of the chunks. Or None."""
    codes, table = np.empty(n, np.uint8), None
    for rows, chunk in chunks:
        bits = chunk.view(np.uint32 if chunk.itemsize == 4 else np.uint64)
        table = table or _Table(bits, min(most, MOST_DISTINCT))
        period, is_head = _runs(bits)
        if (found := table.codes_of(bits.compress(is_head, axis=0))) is None:
            return None
        codes[rows][is_head] = found
        for first in range(period):
            own, heads = codes[rows][first::period], np.flatnonzero(is_head[first::period])
            own[:] = np.repeat(own[heads], np.diff(heads, append=len(own)))
    return None if table is None else (table.rows.view(chunk.dtype), codes)


def _runs(bits: NDArray[Any]) -> tuple[int, NDArray[np.bool_]]:
    """A period, and the rows that differ from the one so far before: only those need looking up.

    The period is 0, and every row is marked, if a sample shows none.
    """
    sample = bits[len(bits) // 2 :][:64]
    for period in range(1, _LONGEST_PERIOD + 1):
        if 2 * np.count_nonzero((sample[period:] == sample[:-period]).all(axis=1)) > len(sample):
            is_head = np.zeros(len(bits), bool)
            is_head[:period] = is_head[period + np.flatnonzero(bits[period:] != bits[:-period]) // bits.shape[1]] = True
            return period, is_head
    return 0, np.ones(len(bits), bool)


class _Table:
    def __init__(self, like: NDArray[Any], most: int) -> None:
        self.rows, self._most = like[:1].copy(), most
        self._hashes = _hashes(self.rows)

    def codes_of(self, rows: NDArray[Any]) -> NDArray[np.uint8] | None:
        """Adds those that are new. None if they do not fit, or if two different rows share a hash."""
        hashes = _hashes(rows)
        while True:
            order = np.argsort(self._hashes)
            codes = order.take(np.searchsorted(self._hashes[order], hashes), mode="clip")
            unknown = np.flatnonzero(self._hashes.take(codes) != hashes)[:_NEW_AT_A_TIME]
            if not unknown.size:
                return codes.astype(np.uint8) if np.array_equal(self.rows.take(codes, axis=0), rows) else None
            new = unknown[np.unique(hashes[unknown], return_index=True)[1]]
            if len(self.rows) + len(new) > self._most:
                return None
            self.rows, self._hashes = np.concatenate([self.rows, rows[new]]), np.append(self._hashes, hashes[new])


def _hashes(rows: NDArray[Any]) -> NDArray[np.uint64]:
    weights = np.cumprod(np.full(rows.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    # A round number has only high bits, which a product would mostly shift out.
    folded = rows ^ (rows >> 32) if rows.itemsize == 8 else rows.astype(np.uint64)
    return np.asarray(np.einsum("ij,j", folded, weights))
