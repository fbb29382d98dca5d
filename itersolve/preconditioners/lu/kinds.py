"""The kinds of sparse factorisation, from the cheapest to the most tolerant, and the matrix that each one factors."""

from enum import Enum

import numpy as np

from itersolve.preconditioners.lu.analysis import pattern_of, symmetric_graph
from itersolve.sparse.matrix import HostMatrix

WEAK = 0.01  # for a diagonal entry of the equilibrated matrix
_STAND_IN = 1e-8  # for a zero on the diagonal: it changes the matrix about as much as its growth adds rounding error
_LEAST_ADDED = 1e-200  # so that no stand-in underflows
_DAMPING = 1e-7
_NEARLY_SYMMETRIC = 1.2  # the entries of A + Aᵀ for each of A


class Kind(Enum):
    DIAGONAL = "diagonal pivots"  # the rows keep their places, so symmetry is kept too
    MATCHED = "matched pivots"  # the rows are first exchanged to put large entries on the diagonal
    PIVOTED = "partial pivoting"
    DAMPED = "damped"  # of an augmented matrix, which has factors whatever the rank

    @property
    def threshold(self) -> float:
        return 0.1 if self is Kind.PIVOTED else 0.0

    def matrix_to_factor(self, matrix: HostMatrix) -> HostMatrix:
        if self is Kind.DAMPED:
            return augmented(matrix)
        return _with_full_diagonal(matrix) if self is Kind.DIAGONAL else matrix


def graph_if_diagonal_suits(matrix: HostMatrix) -> HostMatrix | None:
    """A strong diagonal does. So does a saddle point's: elimination fills its gaps, and a matching would add fill."""
    weak = np.count_nonzero(abs(matrix.diagonal()) < WEAK)
    if 2 * weak > matrix.shape[0]:
        return None
    graph = symmetric_graph(matrix)
    return graph if weak == 0 or graph.nnz <= _NEARLY_SYMMETRIC * matrix.nnz else None


def _with_full_diagonal(matrix: HostMatrix) -> HostMatrix:
    """A diagonal entry is judged against what eliminating its neighbours would add, which no scaling can hide."""
    from scipy.sparse import diags_array

    diagonal = matrix.diagonal()
    if not ((sizes := abs(diagonal)) < _STAND_IN).any():
        return matrix
    added = abs(matrix.multiply(matrix.T)) @ ((sizes >= WEAK) / np.maximum(sizes, WEAK))
    stand_ins = _STAND_IN * np.where((added > _LEAST_ADDED) | (sizes > 0), added, 1)
    stand_ins[sizes > stand_ins / 2] = 0
    # Elimination adds entries of the sign opposite to the others', which these must not cancel.
    return matrix + diags_array(np.copysign(stand_ins, -diagonal.real.sum()), format="csr")


def augmented(matrix: HostMatrix) -> HostMatrix:
    """`[[δ, A], [Aᴴ, −δ]] [s, x] = [b, 0]` gives the `x` that minimises `‖b − A x‖² + δ² ‖x‖²`."""
    from scipy.sparse import block_array, eye_array

    if isinstance(matrix, np.ndarray):
        damping = _DAMPING * np.eye(len(matrix))
        return np.block([[damping, matrix], [matrix.conj().T, -damping]])
    damping = _DAMPING * eye_array(matrix.shape[0], format="csr")
    return block_array([[damping, matrix], [matrix.conj().T.tocsr(), -damping]], format="csr")


def sharing_graph(matrix: HostMatrix) -> HostMatrix:
    """Links the rows that share a column. Whatever the pivots, the factors lie within the Cholesky factors of this."""
    pattern = pattern_of(matrix)
    return pattern @ pattern.T
