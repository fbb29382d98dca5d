"""SuperLU's incomplete factorisation, of a matrix arranged so that dropping entries seldom leaves a bad pivot."""

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.preconditioners.lu import superlu
from itersolve.preconditioners.lu.analysis import SLICE_VISITS, symmetric_graph
from itersolve.preconditioners.lu.factors import Factors
from itersolve.preconditioners.lu.kinds import WEAK, Kind
from itersolve.preconditioners.lu.matching import Matching
from itersolve.preconditioners.lu.minimum_degree import MinimumDegree
from itersolve.preconditioners.lu.prices import entries_that_fit, sparse_estimate
from itersolve.preconditioners.lu.probe import probe_residual
from itersolve.preconditioners.lu.scaling import equilibrated
from itersolve.preconditioners.lu.sparse_kinds import Recipe
from itersolve.preconditioners.lu.usual_kernels import SPARSE_KERNELS
from itersolve.sparse.matrix import HostMatrix
from itersolve.support.dtypes import widest

# Until the factors are stable: the share of drop_tol that is used, and the shift that strengthens the diagonal.
_REMEDIES = ((1.0, 0.0), (0.01, 0.0), (1.0, 1e-3), (1.0, 1e-2), (1.0, 1e-1), (1.0, 1.0))
_THRESHOLD = 0.01  # dropping can leave a pivot tiny, and pivoting cannot add fill beyond the bound
_MOST_PROBE_RESIDUAL = 1.0
_LEAST_DROP_TOL = 1e-30  # with 0 and a tight fill_factor, SuperLU writes outside its arrays
_MOST_VISITS_PER_ENTRY = 100  # for the ordering. A mesh needs far fewer, and a graph with hubs is left half ordered


def incomplete_factors(matrix: HostMatrix, drop_tol: float, fill_factor: float, recipe: object = None) -> Factors:
    """The recipe of earlier factors is used if it fits."""
    from scipy.sparse import csr_array

    matrix = csr_array(matrix)
    size = matrix.shape[0]
    fill_factor = max(1.0, min(fill_factor, 2 * size**2 / max(matrix.nnz, 1)))  # SuperLU allocates all of it at once
    _check_size(matrix, fill_factor)
    HOST.prepare(SPARSE_KERNELS, widest(matrix.dtype))
    scaled = equilibrated(matrix)
    matrix = scaled.matrix
    if not (isinstance(recipe, Recipe) and recipe.fits(matrix) and _has_strong_pivots(matrix, recipe)):
        recipe = _recipe_for(matrix, fill_factor)

    best, least_left = None, np.inf
    pivots = matrix[recipe.rows, recipe.columns]
    directions = csr_array((pivots / abs(pivots), (recipe.rows, recipe.columns)), matrix.shape)
    for share, shift in _REMEDIES:
        parts = superlu.decomposed(
            matrix + shift * directions if shift else matrix,
            recipe.rows,
            recipe.columns,
            recipe.price.seconds,
            _THRESHOLD,
            drop_tol=max(share * drop_tol, _LEAST_DROP_TOL),
            fill_factor=fill_factor,
        )
        if parts is not None:
            kind = f"drop_tol {share * drop_tol:g}" + f", shifted by {shift:g}" * bool(shift)
            factors = Factors.of(kind, scaled, parts, recipe)
            if (left := probe_residual(factors, scaled)) < least_left:
                best, least_left = factors, left
        if least_left <= _MOST_PROBE_RESIDUAL:
            break
    if best is None:
        raise ValueError(
            f"the incomplete factors of A are singular with drop_tol={drop_tol:g}: lower drop_tol and raise "
            'fill_factor, or use M="lu"'
        )
    return best


def _check_size(matrix: HostMatrix, fill_factor: float) -> None:
    if matrix.shape[0] > superlu.MOST_ROWS or matrix.nnz > superlu.MOST_MATRIX_ENTRIES:
        raise ValueError(
            f"ILU takes up to {superlu.MOST_ROWS:,} rows and {superlu.MOST_MATRIX_ENTRIES:,} entries, and A has "
            f'{matrix.shape[0]:,} and {matrix.nnz:,}: use M="amg" or M="jacobi"'
        )
    most = min(entries_that_fit(matrix.dtype.kind == "c"), superlu.MOST_FACTOR_ENTRIES)
    if fill_factor * matrix.nnz > most:
        raise MemoryError(
            f"ILU's factors may have {fill_factor * matrix.nnz:,.0f} entries, and there is room for {most:,.0f}: "
            'lower fill_factor, or use M="amg"'
        )


def _has_strong_pivots(matrix: HostMatrix, recipe: Recipe) -> bool:
    return bool((abs(matrix[recipe.rows, recipe.columns]) >= WEAK).all())


def _recipe_for(matrix: HostMatrix, fill_factor: float) -> Recipe:
    size = matrix.shape[0]
    kind, rows = Kind.DIAGONAL, np.arange(size)
    if (abs(matrix.diagonal()) < WEAK).any():
        matching = Matching(matrix)
        while not matching.advance(SLICE_VISITS):
            pass
        if matching.is_impossible:
            raise ValueError(
                "A is singular whatever its values, because some of its rows have their entries in fewer columns than "
                'there are rows, so it has no incomplete factors. Use M="lu", which takes singular matrices'
            )
        kind, rows = Kind.MATCHED, matching.row_of
    graph = symmetric_graph(matrix[rows])
    ordering = MinimumDegree(graph)
    while not ordering.advance(SLICE_VISITS) and ordering.visits < _MOST_VISITS_PER_ENTRY * graph.nnz:
        pass
    order, entries = ordering.order(), fill_factor * matrix.nnz
    price = sparse_estimate(size, entries, entries**2 / size, matrix.dtype.kind == "c")
    return Recipe(kind, rows[order], order, price, (matrix.indptr, matrix.indices))
