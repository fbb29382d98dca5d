"""The kinds of sparse factorisation, from the cheapest to the most tolerant, and the matrix that each one factors."""

from enum import Enum

import numpy as np

from itersolve.preconditioners.lu.analysis import pattern_of
from itersolve.sparse.matrix import HostMatrix

WEAK = 0.01  # for a diagonal entry of the equilibrated matrix
_STAND_IN = 1e-10  # for a diagonal entry that is zero
_DAMPING = 1e-7


class Kind(Enum):
    DIAGONAL = "diagonal pivots"  # the rows keep their places, so symmetry is kept too
    MATCHED = "matched pivots"  # the rows are first exchanged to put large entries on the diagonal
    PIVOTED = "partial pivoting"
    DAMPED = "damped"  # of an augmented matrix, which has factors whatever the rank

    @property
    def threshold(self) -> float:
        return 0.1 if self is Kind.PIVOTED else 0.0


def matrix_to_factor(kind: Kind, matrix: HostMatrix) -> HostMatrix:
    return augmented(matrix) if kind is Kind.DAMPED else with_full_diagonal(matrix) if kind is Kind.DIAGONAL else matrix


def suits_own_diagonal(matrix: HostMatrix, graph: HostMatrix) -> bool:
    """Whether it is strong, or that of a saddle point, where elimination fills the gaps and a matching adds fill."""
    weak = np.count_nonzero(abs(matrix.diagonal()) < WEAK)
    return bool(weak == 0 or (2 * weak <= matrix.shape[0] and graph.nnz <= 1.2 * matrix.nnz))


def with_full_diagonal(matrix: HostMatrix) -> HostMatrix:
    from scipy.sparse import diags_array

    diagonal = matrix.diagonal()
    if not (is_zero := abs(diagonal) < _STAND_IN / 2).any():
        return matrix
    # Elimination adds entries of the sign opposite to the others', which these must not cancel.
    return matrix + diags_array(is_zero * np.copysign(_STAND_IN, -diagonal.real.sum()), format="csr")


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
