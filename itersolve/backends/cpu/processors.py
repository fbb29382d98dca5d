"""How many threads this process should use."""

from itersolve.support.processors import threads_asked_for, usable_cpus

MOST_THREADS = 64  # memory is saturated well before, and the leader visits every slot in each round


def thread_limit() -> int:
    return min(threads_asked_for() or usable_cpus(), MOST_THREADS)
