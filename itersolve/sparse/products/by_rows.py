"""Gustavson's product, for the CPU: each thread takes a range of rows, and has a word for every column."""

from __future__ import annotations

import numpy as np

from itersolve.backends.cpu.queue import CHUNK_ITEMS, HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, signed
from itersolve.gpu.memory import Array
from itersolve.sparse.block_matrix import BlockMatrix, block_row
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.products.terms import Limits, kept_end, terms_before_rows
from itersolve.sparse.scan import exclusive_scan
from itersolve.support.dtypes import INDEX, widest

MOST_RANGES = 16  # more would spend their time clearing their words


def pattern_of(left: Pattern, right: Pattern, limits: Limits, longest_row: int) -> Pattern | None:
    if terms_before_rows(left, right, limits.terms, longest_row) is None:
        return None
    shape, ranges = (left.shape[0], right.shape[1]), _ranges(left.entries)
    given = ranges, *shape, left.starts, left.columns, longest_row, right.starts, right.columns
    starts = HOST.zeros(shape[0] + 1, INDEX)
    HOST.run(list_columns, ranges, *given, HOST.zeros(ranges * shape[1], INDEX), starts, 0, starts, work=CHUNK_ITEMS)
    entries, longest, _ = exclusive_scan(HOST, starts)
    if entries > limits.entries:
        return None
    columns = HOST.empty(entries, INDEX)
    HOST.run(list_columns, ranges, *given, HOST.zeros(ranges * shape[1], INDEX), starts, 1, columns, work=CHUNK_ITEMS)
    return Pattern.made(HOST, shape, starts, columns, longest)


def values_of(left: BlockMatrix, right: BlockMatrix, pattern: Pattern) -> Array:
    dtype, ranges = widest(np.result_type(left.values.dtype, right.values.dtype)), _ranges(left.values.size)
    values = HOST.zeros(pattern.entries * left.height * right.width, dtype)
    places = HOST.empty(ranges * pattern.shape[1], INDEX)
    given = ranges, *pattern.shape, *left.parts, *right.parts, pattern.starts, pattern.columns, values, places
    if (blocks := (left.height, left.width, right.width)) == (1, 1, 1):
        HOST.run(add_up_rows, ranges, *given, work=CHUNK_ITEMS)
    else:
        HOST.run(add_up_block_rows, ranges, *given, *blocks, work=CHUNK_ITEMS)
    return values


def _ranges(work: int) -> int:
    return 1 if work < CHUNK_ITEMS else min(HOST.threads, MOST_RANGES)


@SetUpKernel
def list_columns(
    first: int,
    end: int,
    step: int,
    ranges: int,
    rows: int,
    width: int,
    left_starts: Indices,
    left_columns: Indices,
    longest_row: int,
    right_starts: Indices,
    right_columns: Indices,
    last_seen: Indices,
    starts: Indices,
    is_counted: int,
    columns: Indices,
) -> None:
    """It counts each row's columns, or once that is done, writes them in order."""
    for part in range(first, end, step):
        own = part * width
        for row in range(rows * part // ranges, rows * (part + 1) // ranges):
            start = filled = signed(starts[row])
            for k in range(signed(left_starts[row]), kept_end(left_starts, row, longest_row)):
                middle = signed(left_columns[k])
                for m in range(signed(right_starts[middle]), signed(right_starts[middle + 1])):
                    column = signed(right_columns[m])
                    is_new = signed(last_seen[own + column]) <= row
                    last_seen[own + column] = row + 1
                    if is_counted and is_new:
                        place = filled
                        while place > start and columns[place - 1] > column:
                            columns[place] = columns[place - 1]
                            place -= 1
                        columns[place] = column
                    filled += is_new
            if not is_counted:
                starts[row] = filled


@SetUpKernel
def add_up_rows(
    first: int,
    end: int,
    step: int,
    ranges: int,
    rows: int,
    width: int,
    left_starts: Indices,
    left_columns: Indices,
    left: Values,
    right_starts: Indices,
    right_columns: Indices,
    right: Values,
    starts: Indices,
    columns: Indices,
    values: Values,
    places: Indices,
) -> None:
    for part in range(first, end, step):
        own = part * width
        for row in range(rows * part // ranges, rows * (part + 1) // ranges):
            if starts[row] == starts[row + 1]:
                continue
            for k in range(signed(starts[row]), signed(starts[row + 1])):
                places[own + signed(columns[k])] = k
            for k in range(signed(left_starts[row]), signed(left_starts[row + 1])):
                middle, factor = signed(left_columns[k]), left[k]
                for m in range(signed(right_starts[middle]), signed(right_starts[middle + 1])):
                    values[places[own + signed(right_columns[m])]] += factor * right[m]


@SetUpKernel
def add_up_block_rows(
    first: int,
    end: int,
    step: int,
    ranges: int,
    nodes: int,
    node_columns: int,
    left_starts: Indices,
    left_columns: Indices,
    left: Values,
    right_starts: Indices,
    right_columns: Indices,
    right: Values,
    starts: Indices,
    columns: Indices,
    values: Values,
    places: Indices,
    height: int,
    inner: int,
    width: int,
) -> None:
    for part in range(first, end, step):
        own = part * node_columns
        for node in range(nodes * part // ranges, nodes * (part + 1) // ranges):
            if starts[node] == starts[node + 1]:
                continue
            for k in range(signed(starts[node]), signed(starts[node + 1])):
                places[own + signed(columns[k])] = k
            origin, stride = block_row(starts, node, height, width)
            left_origin, left_stride = block_row(left_starts, node, height, inner)
            for k in range(signed(left_starts[node]), signed(left_starts[node + 1])):
                middle = signed(left_columns[k])
                right_origin, right_stride = block_row(right_starts, middle, inner, width)
                for m in range(signed(right_starts[middle]), signed(right_starts[middle + 1])):
                    block = origin + signed(places[own + signed(right_columns[m])]) * width
                    for a in range(height):
                        row = left_origin + a * left_stride + k * inner
                        for b in range(width):
                            total, column = values[block + a * stride + b], right_origin + m * width + b
                            for s in range(inner):
                                total += left[row + s] * right[column + s * right_stride]
                            values[block + a * stride + b] = total
