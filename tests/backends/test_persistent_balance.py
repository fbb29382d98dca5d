"""The persistent kernel shares out entries, not rows."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve.backends.cuda.persistent import grid
from tests.devices import slow_but_for
from tests.judge import check, random_vector
from tests.matrices import dominant

H100 = SimpleNamespace(largest_block=1024, warp_size=32, multiprocessors=132)
ROW_COST = 3  # of a row's vectors, in entries


def lopsided(rows, per_row, first):
    """4% of the rows, from `first` on, hold most of the entries."""
    heavy, generator = rows // 25, np.random.default_rng(0)
    row = np.repeat(np.arange(heavy), per_row // 2)
    column = (row + np.tile(np.arange(1, per_row // 2 + 1), heavy)) % heavy
    A = dominant(sp.coo_array((generator.standard_normal(row.size), (first + row, first + column)), (rows, rows)))
    assert A[first : first + heavy].nnz > A.nnz / 2
    return A


def imbalance(A, bounds):
    """The busiest block's work over the mean."""
    assert (bounds[0], bounds[-1]) == (0, A.shape[0]) and (np.diff(bounds) >= 0).all()
    work = np.diff(A.indptr[bounds]) + ROW_COST * np.diff(bounds)
    return work.max() / work.mean()


def grid_on_an_h100(A):
    with itersolve.Solver(A, device="cpu") as solver:
        plan, bindings = (engine := solver._chain.latest.engine).plan, engine.bindings
        chosen = grid.choose_grid(plan.sections["step"], bindings, H100)
        return chosen, chosen.bounds(plan.vectors["b"].space, bindings)


@pytest.mark.parametrize("first", [0, 50_001, 96_000])
def test_each_of_an_h100s_blocks_gets_about_equal_work(first):
    chosen, bounds = grid_on_an_h100(A := lopsided(100_000, 150, first))
    assert chosen.blocks == 132
    assert imbalance(A, np.linspace(0, 100_000, 133).astype(int)) > 10
    assert imbalance(A, bounds) < 1.15


def test_rows_that_are_alike_are_shared_out_evenly():
    chosen, _ = grid_on_an_h100(itersolve.gallery.network(200))
    assert chosen.blocks == 132 and not chosen.uneven


def test_so_are_uneven_rows_that_leave_threads_to_spare():
    chosen, _ = grid_on_an_h100(lopsided(3000, 60, 0))
    assert chosen.blocks > 1 and not chosen.uneven


@pytest.mark.parametrize("method", slow_but_for(["cg", "bicgstab", "gmres"], "cg"))
def test_the_answers_are_right_as_the_heavy_rows_move(cooperative, monkeypatch, method):
    rows, per_row, rtol = (100_000, 150, 1e-10) if cooperative else (700, 26, 1e-2)
    if not cooperative:
        monkeypatch.setattr(grid, "ONE_BLOCK_WORK", 0)
        monkeypatch.setattr(grid, "BUSY_THREADS", 1)
    b, options = random_vector(rows), {"method": method, "M": "jacobi", "rtol": rtol}
    with itersolve.Solver(A := lopsided(rows, per_row, 0), mode="persistent", device="cuda", **options) as solver:
        for first in (0, rows - rows // 25):
            if first:
                solver.update(A := lopsided(rows, per_row, first))
            assert check(solver.solve(b), A, b, rtol).converged
            assert "rows shared out by their entries" in solver.explain()
            (bounds,) = solver._chain.latest.engine._grid.uneven.values()
            assert imbalance(A, bounds) < 1.15
