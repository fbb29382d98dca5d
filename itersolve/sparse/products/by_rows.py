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


def pattern_of(left: Pattern, right: Pattern, limits: Limits, longest_row: int) -> Pattern | None:
    """Each range has room for all its terms, but touches only as much memory as its entries take."""
    if not (terms := terms_before_rows(left, right, limits.terms, longest_row)):
        return None
    (before, room), (rows, width), ranges = terms, (left.shape[0], right.shape[1]), HOST.ranges(left.entries)
    factors = left.starts, left.columns, longest_row, right.starts, right.columns
    last_seen, starts, listed = HOST.zeros(ranges * width, INDEX), HOST.zeros(rows + 1, INDEX), HOST.empty(room, INDEX)
    given = ranges, rows, width, *factors, before, limits.entries
    HOST.run(list_columns, ranges, *given, last_seen, starts, listed, work=CHUNK_ITEMS)
    entries, longest, _ = exclusive_scan(HOST, starts)
    if entries > limits.entries:
        return None
    bounds = rows * np.arange(ranges + 1) // ranges
    parts = zip(HOST.read(before)[bounds[:-1]].tolist(), np.diff(HOST.read(starts)[bounds]).tolist(), strict=True)
    columns = np.concatenate([HOST.read(listed)[origin : origin + count] for origin, count in parts])
    HOST.run(sort_rows, rows, starts, columns, work=entries // max(rows, 1))
    return Pattern.made(HOST, (rows, width), starts, columns, longest)


def values_of(left: BlockMatrix, right: BlockMatrix, pattern: Pattern) -> Array:
    dtype, ranges = widest(np.result_type(left.values.dtype, right.values.dtype)), HOST.ranges(left.values.size)
    values = HOST.zeros(pattern.entries * left.height * right.width, dtype)
    places = HOST.empty(ranges * pattern.shape[1], INDEX)
    given = ranges, *pattern.shape, *left.parts, *right.parts, pattern.starts, pattern.columns, values, places
    if (blocks := (left.height, left.width, right.width)) == (1, 1, 1):
        HOST.run(add_up_rows, ranges, *given, work=CHUNK_ITEMS)
    else:
        HOST.run(add_up_block_rows, ranges, *given, *blocks, work=CHUNK_ITEMS)
    return values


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
    terms_before: Indices,
    most_entries: int,
    last_seen: Indices,
    counts: Indices,
    columns: Indices,
) -> None:
    """It counts each row's columns, and writes them as it meets them."""
    for part in range(first, end, step):
        own, top = part * width, rows * part // ranges
        filled = signed(terms_before[top])
        for row in range(top, rows * (part + 1) // ranges):
            start = filled
            for k in range(signed(left_starts[row]), kept_end(left_starts, row, longest_row)):
                middle = signed(left_columns[k])
                for m in range(signed(right_starts[middle]), signed(right_starts[middle + 1])):
                    columns[filled] = column = signed(right_columns[m])  # it stays if it is new, with no branch
                    filled += signed(last_seen[own + column]) <= row
                    last_seen[own + column] = row + 1
            counts[row] = filled - start
            if filled - signed(terms_before[top]) > most_entries:
                break


@SetUpKernel
def sort_rows(first: int, end: int, step: int, starts: Indices, columns: Indices) -> None:
    for row in range(first, end, step):
        start = signed(starts[row])
        for k in range(start + 1, signed(starts[row + 1])):
            place, column = k, signed(columns[k])
            while place > start and columns[place - 1] > column:
                columns[place] = columns[place - 1]
                place -= 1
            columns[place] = column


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
