"""Finds the diagonals that a sparse matrix's entries lie on.

Diagonals are cyclic: row `i` meets the one at `offset` in column `(i + offset) % n`. So a periodic grid needs few, and
a product needs no test of bounds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from itersolve.compiler.matrix import TILE

MOST_DIAGONALS = 255  # a slot is a byte, and one value marks an offset not yet seen
_ENTRIES_A_CHUNK = 1 << 17  # the passes over a chunk find it in the cache
_SAMPLED_ROWS = 64


@dataclass(frozen=True, eq=False)
class Bands:
    """The diagonals of one CSR pattern."""

    starts: NDArray[Any]
    columns: NDArray[Any]
    offsets: NDArray[np.uint32]  # from left to right, which is the order that CSR sums in
    slots: NDArray[np.uint8]  # for each entry, the number of its diagonal

    def describes(self, matrix: Any) -> bool:
        return np.array_equal(self.starts, matrix.indptr) and np.array_equal(self.columns, matrix.indices)

    def dense_rows(self, entries: NDArray[Any]) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Chunks of rows, with a column for each diagonal and zeros in the holes. Each begins a tile."""
        from scipy.sparse import csr_array

        width = len(self.offsets)
        for rows, span in _chunks(self.starts, width):
            # SciPy scatters far faster than NumPy, but its constructor would copy and check the entries.
            chunk = csr_array((rows.stop - rows.start, width))
            chunk.data, chunk.indices = entries[span], self.slots[span].astype(np.int32)
            chunk.indptr = (self.starts[rows.start : rows.stop + 1] - span.start).astype(np.int32, copy=False)
            yield rows, chunk.toarray()

    def entries_of(self, tiles: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
        """The values in CSR's order, where row `i` is row `places[i]` of the tiles."""
        places = places.astype(np.int64)
        bases = places // TILE * (TILE * len(self.offsets)) + places % TILE
        return np.asarray(tiles[np.repeat(bases, np.diff(self.starts)) + TILE * self.slots.astype(np.int64)])


def find_bands(matrix: Any, most: int) -> Bands | None:
    """None if a square CSR matrix has more than so many diagonals."""
    n, starts, columns, most = matrix.shape[0], matrix.indptr, matrix.indices, min(most, MOST_DIAGONALS)
    offsets = _sampled_offsets(matrix, most)
    if len(offsets) > most:
        return None
    # By column minus row plus n. Each slot is one too high here, so that only the pages in use are touched.
    slot_at, slots = np.zeros(2 * n, np.uint8), np.empty(matrix.nnz, np.uint8)
    slot_at[offsets] = slot_at[offsets + n] = 1 + np.arange(len(offsets))
    for rows, span in _chunks(starts, matrix.nnz // n + 1):
        lengths, found = np.diff(starts[rows.start : rows.stop + 1]), slots[span]
        distances = np.repeat(np.arange(n - rows.start, n - rows.stop, -1), lengths)
        distances += columns[span]
        slot_at.take(distances, out=found, mode="clip")
        if not found.min(initial=1):
            offsets = np.concatenate([offsets, np.unique(distances[found == 0] % n)])
            if len(offsets) > most:
                return None
            slot_at[offsets] = slot_at[offsets + n] = 1 + np.arange(len(offsets))
            slot_at.take(distances, out=found, mode="clip")
        found -= 1
    order = _left_to_right(offsets, n)
    if (order != np.arange(len(order))).any():
        renumbered = np.argsort(order).astype(np.uint8).tobytes().ljust(256)
        slots = np.frombuffer(slots.tobytes().translate(renumbered), np.uint8)
    return Bands(starts, columns, offsets[order].astype(np.uint32), slots)


def _sampled_offsets(matrix: Any, most: int) -> NDArray[np.int64]:
    """Those of a few rows, which is enough to turn an unstructured matrix down."""
    n, starts = matrix.shape[0], matrix.indptr
    # Steps of the golden ratio fall in with no grid's period.
    rows = np.append(np.arange(_SAMPLED_ROWS) * 0.6180339887 % 1 * n, n - 1).astype(np.int64)
    entries = starts[rows, None] + np.arange(most + 1)
    inside = entries < starts[rows + 1, None]
    offsets = np.unique((matrix.indices[entries[inside]] - np.repeat(rows, inside.sum(axis=1))) % n)
    return np.asarray(offsets[_left_to_right(offsets, n)])


def _left_to_right(offsets: NDArray[np.int64], n: int) -> NDArray[np.intp]:
    return np.argsort((offsets + n // 2) % n)


def _chunks(starts: NDArray[Any], row_length: int) -> Iterator[tuple[slice, slice]]:
    """Ranges of whole tiles of rows, and of their entries."""
    n, step = len(starts) - 1, TILE * max(1, _ENTRIES_A_CHUNK // (TILE * row_length))
    for first in range(0, n, step):
        last = min(first + step, n)
        yield slice(first, last), slice(int(starts[first]), int(starts[last]))
