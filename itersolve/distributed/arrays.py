"""Cuts and joins a queue's arrays where they are. Only what lies at the border with other ranks visits the host."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.support.dtypes import INT, DType, HostArray


def picked(queue: Queue, array: Array, places: HostArray) -> HostArray:
    if isinstance(array, np.ndarray):
        return np.asarray(array[places])
    if not len(places):  # reading would wait for all that is queued
        return np.empty(0, array.dtype)
    found = queue.empty(len(places), array.dtype)
    queue.run(pick, found.size, array, queue.take(places, INT), found)
    return queue.read(found)


def copy_into(queue: Queue, target: Array, at: int, source: Array, first: int, end: int) -> None:
    if isinstance(target, np.ndarray) and isinstance(source, np.ndarray):
        target[at : at + end - first] = source[first:end]
    else:
        queue.run(copy_range, end - first, queue.take(source, target.dtype, borrow=True), first, target, at)


def part_of(queue: Queue, array: Array, first: int, end: int) -> Array:
    if (first, end) == (0, array.size):
        return array
    copy_into(queue, part := queue.empty(end - first, array.dtype), 0, array, first, end)
    return part


def joined(queue: Queue, parts: Sequence[Array], dtype: DType) -> Array:
    """Each part is the queue's or the host's."""
    if len(filled := [part for part in parts if part.size]) == 1:
        return queue.take(filled[0], dtype, borrow=True)
    whole, at = queue.empty(sum(part.size for part in parts), dtype), 0
    for part in filled:
        copy_into(queue, whole, at, part, 0, part.size)
        at += part.size
    return whole


def distinct(numbers: HostArray) -> HostArray:
    """In increasing order. Asked for the counts, NumPy sorts, which is about ten times as fast as its hash table."""
    return np.unique(numbers, return_counts=True)[0]


def ranges(firsts: HostArray, lengths: HostArray) -> HostArray:
    """All the numbers of several ranges, one after another."""
    return np.asarray(np.repeat(firsts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum()), INT)


@SetUpKernel
def pick(first: int, end: int, step: int, array: Values, places: Words, found: Values) -> None:
    for k in range(first, end, step):
        found[k] = array[places[k]]


@SetUpKernel
def copy_range(first: int, end: int, step: int, source: Values, start: int, target: Values, at: int) -> None:
    for k in range(first, end, step):
        target[at + k] = source[start + k]


@SetUpKernel
def copy_and_add(
    first: int, end: int, step: int, source: Indices, start: int, addend: int, target: Indices, at: int
) -> None:
    for k in range(first, end, step):
        target[at + k] = signed(source[start + k]) + addend
