"""Times a call."""

import math
import statistics
import time


def sample_seconds(run, repeats, budget=math.inf):
    """The time of each call. Once the calls have used up the budget, no more are made."""
    seconds = []
    while len(seconds) < repeats and sum(seconds) < budget:
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    return seconds


def median_seconds(run, repeats=5):
    run()
    return statistics.median(sample_seconds(run, repeats))
