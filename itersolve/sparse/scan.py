"""Running totals of counts."""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Words, atomic_max, barrier, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.support.dtypes import INDEX

RUN = 32  # counts that one thread adds up, or sums of threads that one of them does
MOST_IN_ONE_BLOCK = 1 << 15
MOST_THREADS = 1024

TOTAL, LARGEST, FLAG, THREAD_SUMS = range(4)
GROUP_SUMS = THREAD_SUMS + MOST_THREADS


class Scanned(NamedTuple):
    total: int
    largest: int  # of the counts
    is_flagged: bool


def scan_report(queue: Queue) -> Array:
    """The kernel that counts may set its word `FLAG`, which then needs no wait of its own."""
    return queue.report(GROUP_SUMS + MOST_THREADS // RUN)


def exclusive_scan(queue: Queue, counts: Array, report: Array | None = None) -> Scanned:
    """Replaces each count by the sum of those before it."""
    report, levels = scan_report(queue) if report is None else report, [counts]
    while queue.gpu is not None and levels[-1].size > MOST_IN_ONE_BLOCK:
        totals = queue.empty(-(-levels[-1].size // RUN), INDEX)
        queue.run(scan_runs, totals.size, levels[-1], levels[-1].size, totals, int(len(levels) == 1), report)
        levels.append(totals)
    queue.run(scan_in_one_block, levels[-1].size, levels[-1], int(len(levels) == 1), report)
    for below, above in zip(levels[-2::-1], levels[::-1], strict=False):
        queue.run(add_earlier_runs, below.size, below, above)
    total, largest, flag = queue.read(report, THREAD_SUMS).tolist()
    return Scanned(total, largest, bool(flag))


def sum_of(counts: Indices, low: int, high: int, notes_largest: int, report: Words) -> int:
    total, largest = 0, 0
    for k in range(low, high):
        total, largest = total + signed(counts[k]), max(largest, signed(counts[k]))
    if notes_largest and largest > report[LARGEST]:
        atomic_max(report, LARGEST, largest)
    return total


def replace_by_totals(counts: Indices, low: int, high: int, total: int) -> int:
    for k in range(low, high):
        count = signed(counts[k])
        counts[k] = total
        total += count
    return total


@SetUpKernel
def scan_runs(
    first: int, end: int, step: int, counts: Indices, size: int, totals: Indices, notes_largest: int, report: Words
) -> None:
    for run in range(first, end, step):
        low, high = run * RUN, min(run * RUN + RUN, size)
        totals[run] = sum_of(counts, low, high, notes_largest, report)
        replace_by_totals(counts, low, high, 0)


@SetUpKernel
def scan_in_one_block(thread: int, size: int, threads: int, counts: Indices, notes_largest: int, report: Words) -> None:
    share, group = (size + threads - 1) // threads, thread // RUN
    low, high = thread * share, min(thread * share + share, size)
    report[THREAD_SUMS + thread] = sum_of(counts, low, high, notes_largest, report)
    barrier()
    before = 0
    for other in range(group * RUN, thread):
        before += report[THREAD_SUMS + other]
    if thread % RUN == RUN - 1:
        report[GROUP_SUMS + group] = before + report[THREAD_SUMS + thread]
    barrier()
    for other in range(group):
        before += report[GROUP_SUMS + other]
    total = replace_by_totals(counts, low, high, before)
    if thread == threads - 1:
        report[TOTAL] = total


@SetUpKernel
def add_earlier_runs(first: int, end: int, step: int, counts: Indices, totals: Indices) -> None:
    for k in range(first, end, step):
        counts[k] += totals[k // RUN]
