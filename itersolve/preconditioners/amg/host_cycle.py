"""A V-cycle over levels that come from the host, whose smoothers go by estimated eigenvalues."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itersolve.compiler.bindings import Component, Space
from itersolve.compiler.matrix import Matrix
from itersolve.compiler.primitives import Value, named
from itersolve.gpu.memory import on_host
from itersolve.operators.linear_operator import MatrixOperator
from itersolve.preconditioners.adjoints import Adjoints
from itersolve.preconditioners.chebyshev import Polynomial
from itersolve.preconditioners.preconditioner import Product, SetUpPreconditioner
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.spectral_radius import radius_bound
from itersolve.sparse.storage import stored_matrix
from itersolve.support.dtypes import REAL, DType, HostArray

LARGEST_DIRECT = 2000  # rows of a coarsest level that is inverted; a larger one is only smoothed
# The smoother's degree, and the share of the largest eigenvalue above which it aims. One step suits the finest level,
# where it is dear. A second on the others keeps the iterations from growing with the number of levels.
_FINEST_SMOOTHER, _COARSE_SMOOTHER = (1, 0.25), (2, 0.2)


class Level(NamedTuple):
    A: MatrixOperator
    P: object = None  # SciPy's, from the next level; the coarsest has none
    R: object = None


@dataclass(eq=False)
class _Correction(Component):
    P: Matrix
    R: Matrix
    cycle: SetUpPreconditioner


@dataclass(eq=False)
class VCycle(SetUpPreconditioner):
    smoother: Polynomial
    coarse: _Correction | None

    def __matmul__(self, vector: Value) -> Value:
        x = self.smoother.improve(vector)
        if (coarse := self.coarse) is not None:
            coarse_b = named("restricted", coarse.R @ named("left_over", vector - self.smoother.A @ x))
            x = named("corrected", x + coarse.P @ named("smoothed", coarse.cycle @ coarse_b))
        return self.smoother.improve(vector, x)

    def adjoint(self, adjoints: Adjoints) -> SetUpPreconditioner:
        if (coarse := self.coarse) is not None:
            coarse = _Correction(adjoints.matrix(coarse.R), adjoints.matrix(coarse.P), coarse.cycle.adjoint(adjoints))
        return VCycle(self.smoother.adjoint(adjoints), coarse)


def v_cycle(levels: list[Level], dtype: DType, is_finest: bool = True) -> VCycle | Product:
    A, P, R = levels[0]

    def stored(matrix: object, name: str, rows: Space, columns: Space) -> Matrix:
        return stored_matrix(SparseMatrix.from_host(matrix, name), name, dtype, rows, columns)

    if len(levels) == 1 and A.rows <= LARGEST_DIRECT:
        return Product(stored(_pseudo_inverse(A, dtype), "coarsest", A.space, A.space))
    # Only the given matrix must have a full diagonal: an aggregate of too few rows leaves a zero on a coarse one.
    scaling = A.inverse_diagonal(dtype, needed_by="multigrid" if is_finest else None)
    high, (degree, share) = radius_bound(A.matrix, scaling.values), _FINEST_SMOOTHER if is_finest else _COARSE_SMOOTHER
    smoother = Polynomial.of(A.stored(dtype), scaling, share * high, high, degree)
    if len(levels) == 1:
        return VCycle(smoother, None)
    fine, coarse = A.space, levels[1].A.space
    transfers = stored(P, "P", fine, coarse), stored(R, "R", coarse, fine)
    return VCycle(smoother, _Correction(*transfers, v_cycle(levels[1:], dtype, is_finest=False)))


def _pseudo_inverse(A: MatrixOperator, dtype: DType) -> HostArray:
    """Of the matrix scaled to a unit diagonal, so that uneven rows are not taken for a null space.

    A null direction gets the smallest weight rather than none, so that the cycle stays nonsingular.
    """
    if A.rows == 0:
        return np.zeros((0, 0))
    scale = np.sqrt(on_host(A.inverse_diagonal(REAL, None, absolute=True).values))
    matrix = A.matrix.on_host
    scaled = scale[:, None] * (matrix if isinstance(matrix, np.ndarray) else matrix.toarray()) * scale
    if A.hermitian:
        values, right = np.linalg.eigh(scaled)
        left = right
    else:
        left, values, adjoint = np.linalg.svd(scaled)
        right = adjoint.conj().T
    largest = abs(values).max() or 1.0
    noise = max(1e-11, float(np.finfo(dtype).eps)) * largest  # each level's products add their rounding
    inverse = (right / np.where(abs(values) > noise, values, largest)) @ left.conj().T
    return np.ascontiguousarray(scale[:, None] * inverse * scale)
