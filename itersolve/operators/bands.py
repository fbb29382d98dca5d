"""Finds the diagonals that a sparse matrix's entries lie on.

Diagonals are cyclic: row `i` meets the one at `offset` in column `(i + offset) % n`. So a periodic grid needs few, and
a product needs no test of bounds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

TILE = 32  # rows whose values are stored together, so that a warp reads each diagonal in one piece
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
        width = len(self.offsets)
        for rows, span in _chunks(self.starts, width):
            slots = self.slots[span].astype(np.int32)
            yield rows, _rows_of(entries[span], slots, self.starts, rows, width).toarray()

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
    # Each slot is one too high here, so that only the pages in use are touched. A negative index wraps by itself.
    slot_at, slots = np.zeros(n, np.uint8), np.empty(matrix.nnz, np.uint8)
    slot_at[offsets] = 1 + np.arange(len(offsets))
    for rows, span in _chunks(starts, matrix.nnz // n + 1):
        found = slots[span]
        distances = columns[span] - _rows_of(found, columns[span], starts, rows, n).tocoo(copy=False).row
        distances -= rows.start
        slot_at.take(distances, out=found, mode="wrap")
        if not found.all():
            offsets = np.concatenate([offsets, np.unique(distances[found == 0].astype(np.int64) % n)])
            if len(offsets) > most:
                return None
            slot_at[offsets] = 1 + np.arange(len(offsets))
            slot_at.take(distances, out=found, mode="wrap")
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


def _chunks(starts: NDArray[Any], width: int) -> Iterator[tuple[slice, slice]]:
    """Ranges of whole tiles of rows, and of their entries."""
    n, step = len(starts) - 1, TILE * max(1, _ENTRIES_A_CHUNK // (TILE * width))
    for first in range(0, n, step):
        last = min(first + step, n)
        yield slice(first, last), slice(int(starts[first]), int(starts[last]))


def _rows_of(values: NDArray[Any], columns: NDArray[Any], starts: NDArray[Any], rows: slice, width: int) -> Any:
    """As a CSR array, because SciPy expands and scatters rows several times faster than NumPy."""
    from scipy.sparse import csr_array

    own_starts = (starts[rows.start : rows.stop + 1] - starts[rows.start]).astype(columns.dtype, copy=False)
    return csr_array((values, columns, own_starts), (rows.stop - rows.start, width))
