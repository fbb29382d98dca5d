"""What the kernels before and after an embedded solve's loop do: the host's part of an ordinary solve."""

from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from itersolve.compiler.plan import PHASE_WORD
from itersolve.gpu.kernels import Library
from itersolve.methods.restart_loop import Accuracy
from itersolve.result import Status
from itersolve.solving import accuracy

CONVERGED = int(Status.CONVERGED.value)
# The words of a tally. After them come three copies of the loop's scalars: its first, and those of the latest failure
# and of the latest x that is probably inaccurate.
SOLVES, ITERATIONS, LAST_STATUS, FAILURES, DOUBTS, STARTED_AT, NANOSECONDS, TICKET = range(TALLY_WORDS := 8)
FIRST, FAILED, DOUBTFUL = range(COPIES := 3)


def build(target: Any) -> dict[str, Any]:
    cuda, jit, nanoseconds, take_ticket = target.cuda, target.jit, target.nanoseconds, target.take_ticket

    @jit
    def take_entries(vector: Any, array: Any) -> None:
        for k in range(cuda.grid(1), array.size, cuda.gridsize(1)):
            vector[k] = array.flat[k]

    @jit
    def clear_entries(vector: Any, size: int) -> None:
        for k in range(cuda.grid(1), size, cuda.gridsize(1)):
            vector[k] = 0

    @jit
    def gather_entries(stored: Any, size: int, array: Any, order: Any, firsts: Any, has_duplicates: bool) -> None:
        """Each term goes through `stored`, which rounds it as an update would."""
        for k in range(cuda.grid(1), size, cuda.gridsize(1)):
            low = np.int64(firsts[k]) if has_duplicates else np.int64(k)
            stored[k] = array.flat[np.int64(order[low])]
            for m in range(low + 1, np.int64(firsts[k + 1]) if has_duplicates else low):
                total = stored[k]
                stored[k] = array.flat[np.int64(order[m])]
                stored[k] += total

    @jit
    def reset_scalars(integers: Any, reals: Any, words: int, tally: Any, rtol_word: int, rtol: float) -> None:
        for k in range(cuda.grid(1), words, cuda.gridsize(1)):
            if k == rtol_word:
                reals[k], tally[STARTED_AT] = rtol, nanoseconds()
            else:
                integers[k] = tally[TALLY_WORDS + k]

    @jit
    def give_entries(array: Any, vector: Any, is_zero: bool) -> None:
        for k in range(cuda.grid(1), array.size, cuda.gridsize(1)):
            if is_zero:
                array.flat[k] = 0
            else:
                array.flat[k] = vector[k]

    @jit
    def is_last_thread(ticket: Any) -> bool:
        """True for one, once all others are done. So it may change what their guards have read."""
        cuda.syncthreads()
        last = np.uint32(cuda.gridDim.x - 1)
        return cuda.threadIdx.x == 0 and take_ticket(ticket, last) == last  # type: ignore[no-any-return]

    @jit
    def count_solve(tally: Any, integers: Any, words: int, status: int, iterations: int, is_doubtful: bool) -> None:
        integers[PHASE_WORD] = 0  # a solve that was cancelled has not halted, and would go on in a surplus iteration
        if status != 0:
            tally[SOLVES] += 1
            tally[ITERATIONS] += iterations
            tally[LAST_STATUS], tally[NANOSECONDS] = status, nanoseconds() - tally[STARTED_AT]
            if status != CONVERGED or is_doubtful:
                count, copy = (DOUBTS, DOUBTFUL) if status == CONVERGED else (FAILURES, FAILED)
                tally[count] += 1
                for k in range(words):
                    tally[TALLY_WORDS + copy * words + k] = integers[k]

    rules = dict(vars(accuracy))  # the host's, compiled so that they call each other
    for rule in (accuracy.has_unsolved_rows, accuracy.has_error_above, accuracy.is_doubtful):
        rules[rule.__name__] = jit(FunctionType(rule.__code__, rules))

    own = take_entries, clear_entries, gather_entries, reset_scalars, give_entries, is_last_thread, count_solve
    borrowed = {"cuda": cuda, "Accuracy": Accuracy, "is_doubtful": rules["is_doubtful"]}
    return borrowed | {function.__name__: function for function in own}


LIBRARY = Library(build, (Path(__file__), Path(accuracy.__file__)))
