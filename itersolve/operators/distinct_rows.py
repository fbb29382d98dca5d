"""Finds the few rows that a matrix with constant coefficients repeats."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_DISTINCT = 256  # a code is a byte
_NEW_AT_A_TIME = 1024  # rows that are sorted together: enough to show that there are too many


def distinct_rows(
    chunks: Iterable[tuple[slice, NDArray[Any]]], n: int, most: int
) -> tuple[NDArray[Any], NDArray[np.uint8]] | None:
    """A table of at most so many rows, and codes such that `table[codes]` has the bits of the chunks. Or None."""
    codes, table = np.empty(n, np.uint8), None
    for rows, chunk in chunks:
        bits = chunk.view(np.uint32 if chunk.itemsize == 4 else np.uint64)
        heads = _heads_of_runs(bits)
        table = table or _Table(bits, min(most, MOST_DISTINCT))
        if (found := table.codes_of(bits if heads is None else bits.take(heads, axis=0))) is None:
            return None
        codes[rows] = found if heads is None else np.repeat(found, np.diff(heads, append=len(bits)))
    return None if table is None else (table.rows.view(chunk.dtype), codes)


def _heads_of_runs(bits: NDArray[Any]) -> NDArray[np.intp] | None:
    """The rows that differ from the one before. None where they are too many to be worth finding."""
    differs = bits[1:] != bits[:-1]
    if 4 * np.count_nonzero(differs) > differs.size:
        return None
    is_head = np.zeros(len(bits), bool)
    is_head[0] = is_head[1 + np.flatnonzero(differs) // bits.shape[1]] = True
    return np.flatnonzero(is_head)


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
