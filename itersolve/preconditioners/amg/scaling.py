"""Rescales a matrix's rows and columns so that constants are nearly its null vectors, as aggregation assumes.

A diffusion matrix has no row whose sum is of the other sign than its diagonal. Such rows show that the unknowns are on
different scales. The diagonal then suggests the scales, and a few sweeps of Jacobi's method improve them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.lanes import own_entries, sum_of_lanes
from itersolve.backends.primitives import Indices, Values, Words, atomic_add, bits_of, from_bits, signed, sqrt
from itersolve.gpu.memory import Array
from itersolve.preconditioners.amg.strength import phase_of_diagonal
from itersolve.sparse.block_matrix import BlockMatrix, block_row, in_blocks
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.search import row_of
from itersolve.support.dtypes import widest

DEFICIT = 16  # a row is out of balance if its sum is below minus one part in so many of its diagonal
# It is pushed if its other entries of the diagonal's sign come to over the first share of that. Stretched and
# higher-order elements stay below the second, and solids and shells do not.
PUSH, HARD_PUSH = 0.25, 0.6
FEW = 0.1  # of the rows
MOST_LEFT = 0.75  # of the deficits, after sweeps that have been of use
SWEEPS = 16
CONSTANT, ROOT_OF_DIAGONAL, DIAGONAL = range(3)  # what the columns may have been multiplied by


class Unsuited(Exception):
    """The matrix is not of the kind that the library's own set-up assumes."""


class Balance(NamedTuple):
    """Counts of rows."""

    deficits: int
    pushed: int


class Scaling(NamedTuple):
    rows: Array
    columns: Array

    def applied_to(self, A: BlockMatrix) -> BlockMatrix:
        values = A.queue.empty(A.values.size, A.values.dtype)
        A.queue.run(scale, A.pattern.entries, *A.parts, A.nodes, A.height, *self, values, work=A.height**2)
        return replace(A, values=values)


class Weigher:
    """Tries vectors on the rows of a square matrix. It is all of the search that differs across ranks."""

    def __init__(self, A: BlockMatrix) -> None:
        self._A, self.rows = A, A.rows

    def guess(self, kind: int) -> Array:
        A = self._A
        vector = A.queue.empty(A.rows, A.values.dtype)
        A.queue.run(guess_from_diagonal, A.rows, *A.parts, kind, vector, work=A.pattern.mean_row)
        return vector

    def balance(self, vector: Array | None, push: float = PUSH) -> Balance:
        """With no vector, of the constants."""
        A = self._A
        counts, given = A.queue.report(2), (0, A.values) if vector is None else (1, vector)
        A.queue.run(weigh_rows, A.rows, *A.parts, *given, bits_of(push), counts, work=A.pattern.row_work)
        return Balance(*A.queue.read(counts).tolist())

    def relaxed(self, vector: Array) -> Array:
        A = self._A
        relaxed = A.queue.empty(A.rows, A.values.dtype)
        A.queue.run(relax, A.rows, *A.parts, vector, relaxed, work=A.pattern.row_work)
        return relaxed


def balancing(A: Weigher, adjoint: Weigher | None) -> Scaling | None:
    """None if constants will do. A Hermitian matrix needs no adjoint, and stays Hermitian."""
    right = _near_null_vector(A, is_hermitian=adjoint is None)
    left = right if adjoint is None else _near_null_vector(adjoint, is_hermitian=False)
    if left is None and right is None:
        return None
    return Scaling(A.guess(CONSTANT) if left is None else left, A.guess(CONSTANT) if right is None else right)


def is_like_a_structure(matrix: SparseMatrix) -> bool:
    """Then one near null vector is not enough, and multigrid is slow unless it is told the modes."""
    A = Weigher(in_blocks(matrix, 1).astype(widest(matrix.dtype)))
    return A.balance(A.guess(ROOT_OF_DIAGONAL), HARD_PUSH).pushed > 2 * FEW * A.rows


def _near_null_vector(A: Weigher, is_hermitian: bool) -> Array | None:
    if not (with_constants := A.balance(None)).deficits:
        return None
    guesses = [A.guess(ROOT_OF_DIAGONAL), A.guess(DIAGONAL)]
    with_root, with_diagonal = map(A.balance, guesses)
    if not (with_root.deficits and with_diagonal.deficits):
        return guesses[with_root.deficits > 0]
    if with_root.pushed > FEW * A.rows:  # as in a structure's matrix. No positive vector is near null
        if with_constants.deficits < min(FEW * A.rows, with_root.deficits / 2):  # as with quadratic elements
            return None
        if not is_hermitian and with_constants.deficits > FEW * A.rows:
            raise Unsuited
        return guesses[0] if is_hermitian else None
    if 2 * with_constants.deficits < with_root.deficits:
        vector = A.guess(CONSTANT)
    else:
        vector = guesses[2 * with_diagonal.deficits < with_root.deficits]
    for _ in range(SWEEPS):
        vector = A.relaxed(vector)
    if A.balance(vector).deficits > max(FEW * A.rows, MOST_LEFT * with_constants.deficits):  # it is indefinite
        raise Unsuited
    return vector


@SetUpKernel
def weigh_rows(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    has_vector: int,
    vector: Values,
    least_push: int,
    counts: Words,
) -> None:
    deficits, pushed = 0, 0
    for row in range(first, end, step):
        phase, diagonal = phase_of_diagonal(starts, columns, values, row)
        total, push = 0.0, 0.0
        for k in own_entries(starts, row, lane, lanes):
            term = (phase * values[k]).real * (vector[columns[k]].real if has_vector else 1.0)
            total, push = total + term, push + (max(term, 0.0) if columns[k] != row else 0.0)
        total, push = sum_of_lanes(total, lanes), sum_of_lanes(push, lanes)
        if diagonal and lane == 0:
            own = diagonal * (vector[row].real if has_vector else 1.0)
            deficits, pushed = deficits + (-DEFICIT * total > own), pushed + (push > from_bits(least_push) * own)
    if deficits:
        atomic_add(counts, 0, deficits)
    if pushed and has_vector:
        atomic_add(counts, 1, pushed)


@SetUpKernel
def guess_from_diagonal(
    first: int, end: int, step: int, starts: Indices, columns: Indices, values: Values, kind: int, vector: Values
) -> None:
    for row in range(first, end, step):
        size = 0.0 if kind == CONSTANT else phase_of_diagonal(starts, columns, values, row)[1]
        vector[row] = 1.0 if size == 0 else 1 / size if kind == DIAGONAL else 1 / sqrt(size)


@SetUpKernel
def relax(
    first: int,
    end: int,
    step: int,
    lane: int,
    lanes: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    vector: Values,
    relaxed: Values,
) -> None:
    """A damped sweep, which at most halves an entry, so that the vector stays positive."""
    for row in range(first, end, step):
        phase, diagonal = phase_of_diagonal(starts, columns, values, row)
        total = 0.0
        for k in own_entries(starts, row, lane, lanes):
            total += (phase * values[k] * vector[columns[k]]).real
        total, own = sum_of_lanes(total, lanes), vector[row].real
        relaxed[row] = max(own - 2 * total / (3 * diagonal), own / 2) if diagonal else own


@SetUpKernel
def scale(
    first: int,
    end: int,
    step: int,
    starts: Indices,
    columns: Indices,
    values: Values,
    nodes: int,
    size: int,
    left: Values,
    right: Values,
    scaled: Values,
) -> None:
    node = 0
    for k in range(first, end, step):
        node = row_of(starts, nodes, k, node)
        origin, stride = block_row(starts, node, size, size)
        for a in range(size):
            for b in range(size):
                place = origin + a * stride + k * size + b
                scaled[place] = left[node * size + a].conjugate() * values[place] * right[signed(columns[k]) * size + b]
