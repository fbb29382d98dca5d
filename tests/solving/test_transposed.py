"""`trans=`: the right system is solved and judged, whatever the type, the method, the rung and the updates."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from tests.devices import never_compiled
from tests.judge import check, random_vector
from tests.matrices import canonical, scattered


def turned(A, trans):
    return {"N": A, "T": A.T, "H": A.conj().T}[trans]


def lopsided(rows, dtype=np.float64, seed=0):
    """Dominated by its diagonal. Not even its pattern is symmetric."""
    couplings = canonical(scattered(rows, dtype, seed, per_row=2)) / 100
    sizes = abs(couplings).sum(axis=0) + abs(couplings).sum(axis=1) + 1
    return canonical(couplings + sp.diags_array(sizes * (1 + 0.5j if np.dtype(dtype).kind == "c" else 1))).astype(dtype)


def solved_by(solver, A, b, trans, **options):
    result = check(solver.solve(b, trans=trans, **options), turned(A, trans), b, options.get("rtol"))
    assert result.converged
    return result


@never_compiled
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_each_type(where, dtype):
    A, b = lopsided(30, dtype), random_vector(30, dtype)
    with itersolve.Solver(A, device=where) as solver:
        for trans in "THNT":
            assert solved_by(solver, A, b, trans).x.dtype == dtype
        A.data *= 1 + random_vector(A.nnz, dtype) / 10
        solver.update(values=A.data)
        for trans in "HNT":
            solved_by(solver, A, b, trans)
            batch = solver.solve_many(np.stack([b, 2 * b]), trans=trans)
            np.testing.assert_allclose(turned(A, trans) @ batch.x.T, np.stack([b, 2 * b]).T, atol=1e-3)


def test_multigrid(where):
    A, b = gallery.convection2d(40), random_vector(1600)
    with itersolve.Solver(A, M="amg", device=where) as solver:
        assert solved_by(solver, A, b, "T").iterations <= 1.3 * solved_by(solver, A, b, "N").iterations
