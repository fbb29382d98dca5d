"""Running totals of counts."""

from __future__ import annotations

from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import max_of_lanes, sum_of_lanes, sums_before_and_of_all
from itersolve.backends.primitives import Indices, Words, atomic_max, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.support.dtypes import INT

# The counts are cut into runs, each of which adds up the sums of all earlier ones for itself.
SHORTEST_RUN, MOST_RUNS = 256, 2048

TOTAL, LARGEST, FLAG, WORDS = range(4)


class Scanned(NamedTuple):
    total: int
    largest: int  # of the counts
    is_flagged: bool


def scan_report(queue: Queue) -> Array:
    """The kernel that counts may set its word `FLAG`, which then needs no wait of its own."""
    return queue.report(WORDS)


def exclusive_scan(queue: Queue, counts: Array, report: Array | None = None) -> Scanned:
    """Replaces each count by the sum of those before it. The total is right even if those have overflowed."""
    report = scan_report(queue) if report is None else report
    length = max(SHORTEST_RUN, -(-counts.size // MOST_RUNS) if queue.gpu is not None else counts.size)
    sums = queue.empty(runs := -(-counts.size // length), INT)
    queue.run(add_up_runs, max(runs - 1, 0), counts, length, sums, work=length)
    queue.run(scan_runs, runs, counts, counts.size, length, sums, report, work=length)
    total, largest, flag = queue.read(report).tolist()
    return Scanned(total, largest, bool(flag))


@SetUpKernel
def add_up_runs(
    first: int, end: int, step: int, lane: int, lanes: int, counts: Indices, length: int, sums: Words
) -> None:
    for run in range(first, end, step):
        total = 0
        for k in range(run * length + lane, run * length + length, lanes):
            total += signed(counts[k])
        total = sum_of_lanes(total, lanes)
        if lane == 0:
            sums[run] = total


@SetUpKernel
def scan_runs(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    counts: Indices,
    size: int,
    length: int,
    sums: Words,
    report: Words,
) -> None:
    for run in range(first, end, step):
        total, largest, stop = 0, 0, min(run * length + length, size)
        for earlier in range(lane, run, lanes):
            total += sums[earlier]
        total = sum_of_lanes(total, lanes)
        for start in range(run * length, stop, lanes):
            count = signed(counts[start + lane]) if start + lane < stop else 0
            before, added = sums_before_and_of_all(count, lane, lanes)
            if start + lane < stop:
                counts[start + lane] = total + before
            total, largest = total + added, max(largest, count)
        largest = max_of_lanes(largest, lanes)
        if lane == 0 and largest > report[LARGEST]:
            atomic_max(report, LARGEST, largest)
        if lane == 0 and stop == size:
            report[TOTAL] = total
