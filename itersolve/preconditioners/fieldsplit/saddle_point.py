"""Recognises a matrix that suits a field split with no options."""

from __future__ import annotations

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values, Words, atomic_add, signed
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.sparse.diagonal import Diagonal, diagonal_entry

ZEROS, NOT_POSITIVE, NOT_NEGATIVE, UNCOUPLED, WORDS = range(5)


def is_saddle_point(A: MatrixOperator) -> bool:
    """Some but at most half of the diagonal is zero, the rest has one sign, and each such row couples to the rest."""
    if A.has_positive_diagonal:
        return False
    queue, report = A.queue, A.queue.report(WORDS)
    queue.run(survey_diagonal, A.rows, *A.matrix.pattern.indices, *Diagonal.of(A.matrix)[1:], report)
    zeros, not_positive, not_negative, uncoupled = queue.read(report).tolist()
    return 0 < 2 * zeros <= A.rows and not (not_positive and not_negative) and not uncoupled


@SetUpKernel
def survey_diagonal(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    width: int,
    values: Values,
    positions: Indices,
    stride: int,
    rows: int,
    entries: int,
    systems: int,
    report: Words,
) -> None:
    zeros = 0
    for row in range(first, end, step):
        diagonal = diagonal_entry(values, positions, stride, rows, entries, systems, row)
        if diagonal != 0:
            if diagonal.real <= 0 and not report[NOT_POSITIVE]:  # looking first keeps most threads from writing
                report[NOT_POSITIVE] = 1
            if diagonal.real >= 0 and not report[NOT_NEGATIVE]:
                report[NOT_NEGATIVE] = 1
            continue
        zeros, is_coupled = zeros + 1, False
        start, stop = (row * width, row * width + width) if width else (signed(starts[row]), signed(starts[row + 1]))
        for k in range(start, stop):
            column = k - start if width else signed(columns[k])
            if values[k] != 0 and diagonal_entry(values, positions, stride, rows, entries, systems, column) != 0:
                is_coupled = True
                break
        if not is_coupled:
            report[UNCOUPLED] = 1
    if zeros:
        atomic_add(report, ZEROS, zeros)
