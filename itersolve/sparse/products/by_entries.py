"""A product for the GPU, with a thread for each entry.

A row's columns are collected in its own part of one hash table, and then ranked, which undoes the threads' order. Each
value is gathered by one thread, so no floating-point number is changed atomically.
"""

from __future__ import annotations

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, atomic_add, claim, signed
from itersolve.gpu.memory import Array
from itersolve.sparse.block_matrix import BlockMatrix, block_row
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.products.terms import kept_end, terms_before_rows
from itersolve.sparse.scan import FLAG, exclusive_scan, scan_report
from itersolve.sparse.search import row_of
from itersolve.support.dtypes import INDEX, widest

SLOTS_PER_ENTRY = 4  # of the left matrix. That is enough on a mesh, and needs no count of the terms
HASH = 0x9E3779B1  # 2**32 over the golden ratio
LOW_WORD = 2**32 - 1


def pattern_of(left: Pattern, right: Pattern, most_terms: int, longest_row: int) -> Pattern | None:
    if pattern := _through_table(left, right, longest_row, left.starts, left.entries, SLOTS_PER_ENTRY):
        return pattern
    terms = terms_before_rows(left, right, most_terms, longest_row)
    return terms and _through_table(left, right, longest_row, *terms, 1)


def _through_table(
    left: Pattern, right: Pattern, longest_row: int, bounds: Array, groups: int, slots: int
) -> Pattern | None:
    """Row `i` has the groups of slots from `bounds[i]` to `bounds[i + 1]`. None if a row needs more."""
    queue, rows = left.queue, left.shape[0]
    table, starts, report = queue.zeros(groups * slots, INDEX), queue.zeros(rows + 1, INDEX), scan_report(queue)
    factors = left.starts, left.columns, longest_row, right.starts, right.columns
    queue.run(collect_columns, left.entries, *factors, rows, bounds, slots, table, starts, report, work=2)
    entries, longest, overflows = exclusive_scan(queue, starts, report)
    if overflows:
        return None
    found = queue.empty(entries, INDEX)
    queue.run(empty_table, groups, rows, bounds, slots, table, starts, queue.zeros(rows, INDEX), found)
    del table
    columns = queue.empty(entries, INDEX)
    queue.run(rank_columns, entries, starts, rows, found, columns)
    return Pattern.made(queue, (rows, right.shape[1]), starts, columns, longest)


def values_of(left: BlockMatrix, right: BlockMatrix, pattern: Pattern) -> Array:
    queue, dtype = left.queue, widest(np.result_type(left.values.dtype, right.values.dtype))
    values = queue.empty(pattern.entries * left.height * right.width, dtype)
    given = *left.parts, *right.parts, pattern.starts, pattern.columns, pattern.shape[0], values
    if (blocks := (left.height, left.width, right.width)) == (1, 1, 1):
        queue.run(gather_values, values.size, *given, work=2)
    else:
        queue.run(gather_blocks, values.size, *given, *blocks, work=2)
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
        row, column, total = row_of(starts, rows, entry, row), signed(columns[entry]), 0.0
        for k in range(signed(left_starts[row]), signed(left_starts[row + 1])):
            position = find_column(right_starts, right_columns, signed(left_columns[k]), column)
            if position >= 0:
                total += left[k] * right[position]
        values[entry] = total


@SetUpKernel
def gather_blocks(
    first: int,
    end: int,
    step: int,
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
    """A block's threads are neighbours, so they search in step."""
    node = 0
    for item in range(first, end, step):
        entry, a, b = item // (height * width), item // width % height, item % width
        node, column, total = row_of(starts, nodes, entry, node), signed(columns[entry]), 0.0
        left_origin, left_stride = block_row(left_starts, node, height, inner)
        for k in range(signed(left_starts[node]), signed(left_starts[node + 1])):
            middle = signed(left_columns[k])
            position = find_column(right_starts, right_columns, middle, column)
            if position >= 0:
                right_origin, right_stride = block_row(right_starts, middle, inner, width)
                along, down = left_origin + a * left_stride + k * inner, right_origin + position * width + b
                for s in range(inner):
                    total += left[along + s] * right[down + s * right_stride]
        origin, stride = block_row(starts, node, height, width)
        values[origin + a * stride + entry * width + b] = total
