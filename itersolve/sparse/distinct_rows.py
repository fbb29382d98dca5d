"""Finds the few rows that a matrix with constant coefficients repeats.

Rows go into a small hash table, and are numbered by their first occurrence, whatever the threads' order. Every
row is then compared with the one that it was taken for, so a clash of hashes only loses the table.
"""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import (
    Bytes,
    Indices,
    Values,
    Words,
    atomic_add,
    atomic_max,
    bits_of,
    claim,
    scramble,
    signed,
)
from itersolve.gpu.memory import Array
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.tiles import TILE, diagonal_of, tile_base
from itersolve.support.dtypes import BYTE

MOST_DISTINCT = 256  # a code is a byte
BUCKETS = 512
SAMPLE, SAMPLED_FROM = 320, 50_000  # rows
# Words of the search: two findings, and for each bucket a hash, its first row counted from the end, and its code.
DISTINCT, CLASH, HASHES = range(3)
FIRST_ROWS, CODES, WORDS = HASHES + BUCKETS, HASHES + 2 * BUCKETS, HASHES + 3 * BUCKETS


class RowTable(NamedTuple):
    tiles: Array  # with room for the most rows, so that new values never need more
    codes: Array
    distinct: int


def distinct_rows(matrix: SparseMatrix, offsets: Array, most: int) -> RowTable | None:
    """A table of at most so many rows, or None. An explicit zero is the same as a hole."""
    queue, pattern, rows, most = matrix.queue, matrix.pattern, matrix.shape[0], min(most, MOST_DISTINCT)
    search, tiles = queue.report(WORDS), queue.zeros(MOST_DISTINCT * offsets.size, matrix.dtype)
    codes, given = queue.empty(rows, BYTE), (pattern.starts, pattern.columns, matrix.values, rows, most, search)
    if rows > SAMPLED_FROM:  # if rows differ, a few show it, and then a whole card's threads need not fight for buckets
        queue.run(hash_rows, SAMPLE, *given, rows // 2)
    queue.run(hash_rows, rows, *given, 0)
    queue.run(write_distinct_rows, BUCKETS, *given, offsets, offsets.size, tiles)
    queue.run(assign_codes, rows, *given, offsets, offsets.size, tiles, codes)
    distinct, clash = queue.read(search)[:HASHES].tolist()
    return None if clash or distinct > most else RowTable(tiles, codes, distinct)


def hash_of_row(starts: Indices, columns: Indices, values: Values, rows: int, row: int) -> int:
    """Never zero, which marks an empty bucket."""
    total = 0
    for k in range(signed(starts[row]), signed(starts[row + 1])):
        if values[k] != 0:
            offset = signed(columns[k]) - row
            offset += rows if offset < 0 else 0
            total ^= scramble(bits_of(values[k].real) ^ scramble(bits_of(values[k].imag) ^ (offset + 1)))
    return total | 1


@SetUpKernel
def hash_rows(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    rows: int,
    most: int,
    search: Words,
    skipped: int,
) -> None:
    for row in range(skipped + first, skipped + end, step):
        if search[DISTINCT] > most:
            return
        key = hash_of_row(starts, columns, values, rows, row)
        for probe in range(BUCKETS):
            bucket = ((key >> 1) + probe) & (BUCKETS - 1)
            held = search[HASHES + bucket] or claim(search, HASHES + bucket, key)
            if held == 0 and atomic_add(search, DISTINCT, 1) >= most:
                return
            if held == 0 or held == key:
                if rows - row > search[FIRST_ROWS + bucket]:
                    atomic_max(search, FIRST_ROWS + bucket, rows - row)
                break
            if probe >= most:  # so many buckets are taken, though this thread may not have seen the count yet
                return


@SetUpKernel
def write_distinct_rows(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    rows: int,
    most: int,
    search: Words,
    offsets: Indices,
    width: int,
    tiles: Values,
) -> None:
    for bucket in range(first, end, step):
        if search[DISTINCT] <= most and search[HASHES + bucket]:
            code, row = 0, rows - search[FIRST_ROWS + bucket]
            for other in range(BUCKETS):
                code += search[FIRST_ROWS + other] > rows - row
            search[CODES + bucket] = code
            for k in range(signed(starts[row]), signed(starts[row + 1])):
                tiles[tile_base(code, width) + TILE * diagonal_of(offsets, width, rows, row, columns[k])] = values[k]


@SetUpKernel
def assign_codes(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    rows: int,
    most: int,
    search: Words,
    offsets: Indices,
    width: int,
    tiles: Values,
    codes: Bytes,
) -> None:
    if search[DISTINCT] > most:
        return
    for row in range(first, end, step):
        key = hash_of_row(starts, columns, values, rows, row)
        bucket = (key >> 1) & (BUCKETS - 1)
        while search[HASHES + bucket] != key:
            bucket = (bucket + 1) & (BUCKETS - 1)
        codes[row] = code = search[CODES + bucket]
        base, unmatched, is_equal = tile_base(code, width), 0, True
        for diagonal in range(width):
            unmatched += tiles[base + TILE * diagonal] != 0
        for k in range(signed(starts[row]), signed(starts[row + 1])):
            unmatched -= values[k] != 0
            is_equal &= values[k] == tiles[base + TILE * diagonal_of(offsets, width, rows, row, columns[k])]
        if unmatched or not is_equal:
            search[CLASH] = 1
