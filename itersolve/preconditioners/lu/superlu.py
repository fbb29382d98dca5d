"""The calls of SuperLU, and the conversion of what it returns."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, signed
from itersolve.preconditioners.lu.factors import Decomposition, Triangle, inverse_of
from itersolve.preconditioners.lu.scaling import indices_of
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.dtypes import INDEX, HostArray

T = TypeVar("T")

# SuperLU counts in 32 bits: the bytes of its panels, its first guess of 30 times the matrix, and the growing factors.
MOST_ROWS, MOST_MATRIX_ENTRIES, MOST_FACTOR_ENTRIES = 15_000_000, 70_000_000, 1_400_000_000

_LONGEST_DEAF_SECONDS = 0.5


def decomposed(
    matrix: HostMatrix, rows: HostArray, columns: HostArray, seconds: float, threshold: float, **dropping: float
) -> Decomposition | None:
    """Of `matrix[rows][:, columns]`, whose diagonal must be full. None if it is exactly singular.

    A diagonal entry is the pivot unless it is less than `threshold` times the largest in its row. With `dropping`,
    which has the options of `spilu`, the factors are incomplete. `seconds` is how long it should take.
    """
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import spilu, splu

    # SuperLU works on columns. It is given the transpose, so that its factors come back as compressed rows.
    permuted = matrix[rows]
    places = inverse_of(columns).astype(np.int32)
    transpose = csc_array((permuted.data, places[permuted.indices], permuted.indptr.astype(np.int32)), matrix.shape)
    transpose.has_canonical_format = True  # SuperLU needs no sorted indices

    def factor() -> tuple[Any, ...] | None:
        """SciPy ties SuperLU's memory to the thread, so only copies leave here."""
        # Merging small subtrees into dense blocks, as a larger `relax` does, can make it many times slower.
        options = {"permc_spec": "NATURAL", "relax": 1, "panel_size": 8, "options": {"SymmetricMode": True}}
        try:
            found = (spilu if dropping else splu)(transpose, diag_pivot_thresh=threshold, **options, **dropping)
        except (RuntimeError, SystemError) as error:
            if "singular" in str(error):
                return None
            raise MemoryError(f"SuperLU could not allocate its memory: {error}") from error
        return found.U, found.L, inverse_of(found.perm_c), inverse_of(found.perm_r)

    if (found := interruptibly(factor, seconds)) is None:
        return None
    lower, upper, row_order, column_order = found
    pivots = np.zeros(rows.size, matrix.dtype)
    unit_lower, unit_upper = _strict_part(lower, pivots, False), _strict_part(upper, pivots, True)
    return Decomposition(rows[row_order], columns[column_order], unit_lower, pivots, unit_upper)


def interruptibly(work: Callable[[], T], seconds: float) -> T:
    """Compiled code holds off Ctrl-C, so long work gets a thread. If it is interrupted, that runs on to its end."""
    if seconds < _LONGEST_DEAF_SECONDS:
        return work()
    outcome = Future[T]()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="itersolve factorisation", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # the process may have no more threads
        return work()
    while thread.is_alive():
        thread.join(0.1)  # on Windows, Ctrl-C does not end a wait
    return outcome.result()


def _strict_part(factor: HostMatrix, pivots: HostArray, is_upper: bool) -> Triangle:
    size, room = pivots.size, factor.nnz
    starts, columns, values = np.zeros(size + 1, INDEX), np.empty(room, INDEX), np.empty(room, pivots.dtype)
    given = *indices_of(factor), factor.data
    if is_upper:
        HOST.run(reverse_upper, 1, size, *given, starts, columns, values)
    else:
        HOST.run(divide_lower, 1, size, *given, starts, columns, values, pivots, np.zeros_like(pivots))
    return Triangle(starts, columns[: starts[-1]], values[: starts[-1]])


@SetUpKernel
def divide_lower(
    first: int,
    end: int,
    step: int,
    size: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    new_starts: Indices,
    new_columns: Indices,
    new_values: Values,
    pivots: Values,
    inverses: Values,
) -> None:
    """Takes the pivots off the diagonal, and divides each column by its own."""
    count = 0
    for row in range(size):
        for k in range(starts[row], starts[row + 1]):
            column = signed(columns[k])
            if column < row:
                new_columns[count], new_values[count] = column, values[k] * inverses[column]
                count += 1
            elif column == row and values[k] != 0:
                pivots[row], inverses[row] = values[k], 1 / values[k]
        new_starts[row + 1] = count


@SetUpKernel
def reverse_upper(
    first: int,
    end: int,
    step: int,
    size: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    new_starts: Indices,
    new_columns: Indices,
    new_values: Values,
) -> None:
    count = 0
    for row in range(size - 1, -1, -1):
        for k in range(signed(starts[row + 1]) - 1, signed(starts[row]) - 1, -1):
            column = signed(columns[k])
            if column > row:
                new_columns[count], new_values[count] = size - 1 - column, values[k]
                count += 1
        new_starts[size - row] = count
