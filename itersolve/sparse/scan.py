"""Running totals of counts."""

from __future__ import annotations

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, signed
from itersolve.backends.queue import Queue
from itersolve.gpu.memory import Array
from itersolve.support.dtypes import INDEX

RUN = 32  # counts that one thread adds up


def exclusive_scan(queue: Queue, counts: Array) -> int:
    """Replaces each count by the sum of those before it, and returns the sum of all."""
    runs = max(1, -(-counts.size // RUN))
    totals = queue.empty(runs, INDEX)
    queue.run(scan_runs, runs, counts, counts.size, totals)
    if runs == 1:
        return int(queue.read(totals)[0])
    total = exclusive_scan(queue, totals)
    queue.run(add_earlier_runs, counts.size, counts, totals)
    return total


@SetUpKernel
def scan_runs(first: int, end: int, step: int, counts: Indices, size: int, totals: Indices) -> None:
    for run in range(first, end, step):
        total = 0
        for k in range(run * RUN, min(run * RUN + RUN, size)):
            count = signed(counts[k])
            counts[k] = total
            total += count
        totals[run] = total


@SetUpKernel
def add_earlier_runs(first: int, end: int, step: int, counts: Indices, totals: Indices) -> None:
    for k in range(first, end, step):
        counts[k] += totals[k // RUN]
