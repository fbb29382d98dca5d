"""Refreshing a hierarchy, keeping it, and noticing that it has gone stale."""

import gc
import weakref

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve.preconditioners.amg import hierarchy
from tests.judge import check, line, random_vector
from tests.preconditioners.test_multigrid import cycle_of

SIDE = 60
B = random_vector(SIDE**2)


def diffusion(along_x, along_y):
    """Its pattern is the same for all coefficients, and no two rows are alike."""
    vary = sp.diags_array(np.random.default_rng(0).uniform(0, 1e-4, SIDE**2))
    return sp.csr_array(sp.kronsum(along_x * line(SIDE), along_y * line(SIDE)) + vary).sorted_indices()


@pytest.fixture
def solver(where):
    with itersolve.Solver(diffusion(1, 1e-3), M="amg", device=where) as made:
        yield made


def iterations(solver, A, **options):
    result = check(solver.solve(B, **options), A, B, options.get("rtol"))
    assert result.converged
    return result.iterations


def test_a_refresh_runs_only_the_numeric_phase_and_keeps_the_engine(solver, monkeypatch):
    fresh, engine = iterations(solver, diffusion(1, 1e-3)), solver._chain.latest.engine
    monkeypatch.delattr(hierarchy.Hierarchy, "coarsen")
    for update in (solver.update, lambda A: solver.update(values=A.data)):
        for A in (diffusion(30, 4e-2), diffusion(1, 1e-3)):
            update(A)
            assert abs(iterations(solver, A) - fresh) <= 2
    assert solver._chain.latest.engine is engine


def test_the_levels_in_double_precision_are_freed_without_a_garbage_collection(solver, monkeypatch):
    made, descend = [], hierarchy.Hierarchy.descend

    def noting(levels, transfer):
        made.append(weakref.ref(levels))
        return descend(levels, transfer)

    monkeypatch.setattr(hierarchy.Hierarchy, "descend", noting)
    gc.disable()
    try:
        solver.update(diffusion(30, 4e-2))
        assert {reference() is None for reference in made} == {True}
    finally:
        gc.enable()


def test_a_kept_cycle_is_not_touched_however_stale(solver):
    cycle, engine = cycle_of(solver), solver._chain.latest.engine
    solver.update(A := diffusion(1, 0.1), M="keep")
    assert iterations(solver, A) > 50
    assert cycle_of(solver) is cycle and solver._chain.latest.engine is engine


@pytest.mark.parametrize("has_solved", [True, False])
def test_a_stale_hierarchy_is_rebuilt_within_the_solve(solver, has_solved):
    if has_solved:
        iterations(solver, diffusion(1, 1e-3))
    solver.update(A := diffusion(1e-3, 1))
    assert 30 < iterations(solver, A) < 100
    assert iterations(solver, A) <= 22


def test_one_that_is_slow_on_short_solves_is_rebuilt_by_the_next_refresh(solver):
    iterations(solver, diffusion(1, 1e-3))
    solver.update(A := diffusion(1e-3, 1))
    assert not solver.solve(B, maxiter=25, warn=False).converged
    assert cycle_of(solver).may_be_stale
    solver.update(A)
    assert not cycle_of(solver).may_be_stale


def test_a_distant_start_is_not_taken_for_staleness(solver):
    iterations(solver, A := diffusion(1, 1e-3))
    solver.update(A)
    assert iterations(solver, A, x0=1e9 * B, rtol=1e-2) > 15
    assert cycle_of(solver).may_be_stale


def test_another_pattern_gets_new_levels(solver):
    A = sp.csr_array(sp.kronsum(line(40), line(90)))
    solver.update(A)
    assert iterations(solver, A) <= 18
