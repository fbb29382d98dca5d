"""A product for the GPU, with a thread for each entry.

A row's columns are collected in its own part of one hash table, and then ranked, which undoes the threads' order. Each
value is gathered by one thread, so no floating-point number is changed atomically.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import own_entries, sum_of_lanes
from itersolve.backends.primitives import ZERO, Indices, Values, Words, atomic_add, claim, signed
from itersolve.gpu.memory import Array
from itersolve.sparse.block_matrix import BlockMatrix, block_row
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.products.terms import Limits, kept_end, terms_before_rows
from itersolve.sparse.scan import FLAG, Scanned, exclusive_scan, scan_report
from itersolve.sparse.search import row_of
from itersolve.support.dtypes import INDEX, widest

# The table first gets so many slots for each entry of the left matrix. That is enough on a mesh, and needs no count of
# the terms. A coarse level may need more, and can have them while the table stays small.
FEWEST_SLOTS, SMALL_TABLE = 4, 1 << 22
HASH = 0x9E3779B1  # 2**32 over the golden ratio
LOW_WORD = 2**32 - 1
TILE = 3  # a thread keeps so many rows and columns of a block in registers
Triple = tuple[complex, complex, complex]


class _Table(NamedTuple):
    """Row `i` has the groups of slots from `bounds[i]` to `bounds[i + 1]`."""

    bounds: Array
    groups: int
    slots: int  # in a group


def pattern_of(left: Pattern, right: Pattern, limits: Limits, longest_row: int) -> Pattern | None:
    queue, rows = left.queue, left.shape[0]
    slots = max(FEWEST_SLOTS, min(right.longest_row, SMALL_TABLE // max(left.entries, 1)))
    layout = _Table(left.starts, left.entries, slots)
    table, starts, found = _collected(left, right, longest_row, layout)
    if found.is_flagged:
        del table
        if not (terms := terms_before_rows(left, right, limits.terms, longest_row)):
            return None
        table, starts, found = _collected(left, right, longest_row, layout := _Table(*terms, 1))
    if found.total > limits.entries:
        return None
    unsorted, filled = queue.empty(found.total, INDEX), queue.zeros(rows, INDEX)
    queue.run(empty_table, layout.groups, rows, layout.bounds, layout.slots, table, starts, filled, unsorted)
    del table
    columns = queue.empty(found.total, INDEX)
    queue.run(rank_columns, found.total, starts, rows, unsorted, columns)
    return Pattern.made(queue, (rows, right.shape[1]), starts, columns, found.largest)


def _collected(left: Pattern, right: Pattern, longest_row: int, layout: _Table) -> tuple[Array, Array, Scanned]:
    """The table, and the rows' starts. The scan is flagged if a row needs more slots."""
    queue, rows, (bounds, groups, slots) = left.queue, left.shape[0], layout
    table, starts, report = queue.zeros(groups * slots, INDEX), queue.zeros(rows + 1, INDEX), scan_report(queue)
    factors = left.starts, left.columns, longest_row, right.starts, right.columns
    queue.run(collect_columns, left.entries, *factors, rows, bounds, slots, table, starts, report, work=2)
    return table, starts, exclusive_scan(queue, starts, report)


def values_of(left: BlockMatrix, right: BlockMatrix, pattern: Pattern) -> Array:
    queue, dtype = left.queue, widest(np.result_type(left.values.dtype, right.values.dtype))
    values = queue.empty(pattern.entries * left.height * right.width, dtype)
    given = *left.parts, *right.parts, pattern.starts, pattern.columns, pattern.shape[0], values
    work = max(2, left.pattern.mean_row // 4)  # most searches find nothing
    if (blocks := (left.height, left.width, right.width)) == (1, 1, 1):
        queue.run(gather_values, values.size, *given, work=work)
    else:
        tiles = -(-left.height // TILE) * -(-right.width // TILE)
        queue.run(gather_blocks, pattern.entries * tiles, *given, *blocks, work=work)
    return values


def find_column(starts: Indices, columns: Indices, row: int, column: int) -> int:
    """As `search.position_of`, in the same number of steps for all threads that search one row."""
    low = signed(starts[row])
    length = signed(starts[row + 1]) - low
    while length > 1:
        half = length >> 1
        low, length = low + half * (signed(columns[low + half]) <= column), length - half
    return low if length and signed(columns[low]) == column else -1


@SetUpKernel
def collect_columns(
    first: int,
    end: int,
    step: int,
    left_starts: Indices,
    left_columns: Indices,
    longest_row: int,
    right_starts: Indices,
    right_columns: Indices,
    rows: int,
    bounds: Indices,
    slots: int,
    table: Indices,
    counts: Indices,
    report: Words,
) -> None:
    """A slot holds one more than a column, or 0."""
    row = 0
    for k in range(first, end, step):
        row, middle, added = row_of(left_starts, rows, k, row), signed(left_columns[k]), 0
        if k >= kept_end(left_starts, row, longest_row) or report[FLAG]:
            continue
        low, high = slots * signed(bounds[row]), slots * signed(bounds[row + 1])
        for m in range(signed(right_starts[middle]), signed(right_starts[middle + 1])):
            key = signed(right_columns[m]) + 1
            slot = home = low + ((key * HASH & LOW_WORD) * (high - low) >> 32)
            while True:
                held = signed(table[slot]) or signed(claim(table, slot, key))
                if held == 0 or held == key:
                    break
                slot = slot + 1 if slot + 1 < high else low
                if slot == home:
                    report[FLAG] = 1
                    return
            added += held == 0
        if added:
            atomic_add(counts, row, added)


@SetUpKernel
def empty_table(
    first: int,
    end: int,
    step: int,
    rows: int,
    bounds: Indices,
    slots: int,
    table: Indices,
    starts: Indices,
    filled: Indices,
    found: Indices,
) -> None:
    row = 0
    for group in range(first, end, step):
        row, count = row_of(bounds, rows, group, row), 0
        for slot in range(group * slots, group * slots + slots):
            count += table[slot] != 0
        if count:
            place = signed(starts[row]) + signed(atomic_add(filled, row, count))
            for slot in range(group * slots, group * slots + slots):
                if table[slot]:
                    found[place] = table[slot] - 1
                    place += 1


@SetUpKernel
def rank_columns(first: int, end: int, step: int, starts: Indices, rows: int, found: Indices, columns: Indices) -> None:
    row = 0
    for k in range(first, end, step):
        row, column = row_of(starts, rows, k, row), found[k]
        place = signed(starts[row])
        for other in range(signed(starts[row]), signed(starts[row + 1])):
            place += found[other] < column
        columns[place] = column


@SetUpKernel
def gather_values(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    left_starts: Indices,
    left_columns: Indices,
    left: Values,
    right_starts: Indices,
    right_columns: Indices,
    right: Values,
    starts: Indices,
    columns: Indices,
    rows: int,
    values: Values,
) -> None:
    row = 0
    for entry in range(first, end, step):
        row, column, total = row_of(starts, rows, entry, row), signed(columns[entry]), ZERO
        for k in own_entries(left_starts, row, lane, lanes):
            position = find_column(right_starts, right_columns, signed(left_columns[k]), column)
            if position >= 0:
                total += left[k] * right[position]
        values[entry] = sum_of_lanes(total, lanes)


def load_three(values: Values, place: int, stride: int, count: int) -> Triple:
    """Past the count, the first is repeated."""
    return values[place], values[place + stride * (count > 1)], values[place + 2 * stride * (count > 2)]


def plus_multiple(total: Triple, factor: complex, row: Triple) -> Triple:
    return total[0] + factor * row[0], total[1] + factor * row[1], total[2] + factor * row[2]


def store_sums(values: Values, place: int, count: int, row: Triple, lanes: int) -> None:
    if count > 0:
        values[place] = sum_of_lanes(row[0], lanes)
    if count > 1:
        values[place + 1] = sum_of_lanes(row[1], lanes)
    if count > 2:
        values[place + 2] = sum_of_lanes(row[2], lanes)


@SetUpKernel
def gather_blocks(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    left_starts: Indices,
    left_columns: Indices,
    left: Values,
    right_starts: Indices,
    right_columns: Indices,
    right: Values,
    starts: Indices,
    columns: Indices,
    nodes: int,
    values: Values,
    height: int,
    inner: int,
    width: int,
) -> None:
    """An item is a tile of a block."""
    node, down, across = 0, (height + TILE - 1) // TILE, (width + TILE - 1) // TILE
    for item in range(first, end, step):
        entry, a, b = item // (down * across), item // across % down * TILE, item % across * TILE
        node, column = row_of(starts, nodes, entry, node), signed(columns[entry])
        left_origin, left_stride = block_row(left_starts, node, height, inner)
        top = centre = bottom = (ZERO, ZERO, ZERO)
        for k in own_entries(left_starts, node, lane, lanes):
            middle = signed(left_columns[k])
            position = find_column(right_starts, right_columns, middle, column)
            if position >= 0:
                right_origin, right_stride = block_row(right_starts, middle, inner, width)
                for s in range(inner):
                    factors = load_three(left, left_origin + a * left_stride + k * inner + s, left_stride, height - a)
                    row = load_three(right, right_origin + s * right_stride + position * width + b, 1, width - b)
                    top = plus_multiple(top, factors[0], row)
                    centre = plus_multiple(centre, factors[1], row)
                    bottom = plus_multiple(bottom, factors[2], row)
        origin, stride = block_row(starts, node, height, width)
        place = origin + a * stride + entry * width + b
        store_sums(values, place, width - b, top, lanes)
        store_sums(values, place + stride, (width - b) * (height - a > 1), centre, lanes)
        store_sums(values, place + 2 * stride, (width - b) * (height - a > 2), bottom, lanes)
