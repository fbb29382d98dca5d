"""What an update keeps, and what it must leave alone."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve.gpu import driver
from tests.every_device import device as device
from tests.judge import check, line, random_vector
from tests.matrices import CASES, arrays_of, canonical, dominant, on_device, scaled, system, values_of

RTOL = 1e-3


def assert_solves(solver, A, b):
    result = check(solver.solve(b), A, b, RTOL)
    assert result.converged
    return result.x


def stored_entries(solver):
    return solver._chain.A.matrix.pattern.entries


def with_contacts(rows, contacts, seed):
    pairs = np.random.default_rng(seed).integers(rows, size=(2, contacts))
    return canonical(line(rows, 9.0) + dominant(sp.coo_array((-np.ones(contacts), tuple(pairs)), (rows, rows))))


def test_a_drifting_pattern_does_not_grow(device, request):
    rows, steps = (30, 6) if "simulated" in request.fixturenames else (2000, 60)
    b = random_vector(rows)
    with itersolve.Solver(first := with_contacts(rows, rows // 5, 0), rtol=RTOL, device=device) as solver:
        for step in range(1, steps):
            solver.update(A := with_contacts(rows, rows // 5, step))
            assert_solves(solver, A, b)
            assert stored_entries(solver) == A.nnz
        solver.update(values=2 * first.data)
        assert_solves(solver, 2 * first, b)


def test_a_drifting_pattern_holds_no_more_device_memory(simulated):
    held = []
    with itersolve.Solver(with_contacts(30, 6, 0), device="cuda") as solver:
        for step in range(1, 20):
            solver.update(with_contacts(30, 6, step))
            held.append(len(simulated.allocations) + len(simulated.objects))
    assert max(held[10:]) <= max(held[:10])


def test_a_pattern_that_was_once_large_shrinks_again(device):
    b, few = random_vector(40), line(40, 9.0)
    with itersolve.Solver(few, rtol=RTOL, device=device) as solver:
        solver.update(with_contacts(40, 200, 0))
        solver.update(few)
        assert_solves(solver, few, b)
        assert stored_entries(solver) == few.nnz


@pytest.fixture
def graphs_built(card, monkeypatch):
    built, api = [], driver.api()
    instantiate = api.cuGraphInstantiate
    monkeypatch.setattr(api, "cuGraphInstantiate", lambda *arguments: built.append(None) or instantiate(*arguments))
    return built


@pytest.mark.parametrize(("storage", "M"), CASES)
def test_an_update_of_the_same_pattern_keeps_the_graphs(to_device, graphs_built, storage, M):
    A, b = system(storage)
    with itersolve.Solver(A, M=M, rtol=RTOL, mode="conditional", device="cuda") as solver:
        x, at_first = assert_solves(solver, A, b), len(graphs_built)
        solver.update(scaled(A, 2))
        solver.update(on_device(scaled(A, 4), to_device))
        np.testing.assert_allclose(solver.solve(b).x, x / 4, rtol=1e-9)
        solver.update(values=to_device(8 * values_of(A)))
        np.testing.assert_allclose(solver.solve(b).x, x / 8, rtol=1e-9)
    assert len(graphs_built) == at_first > 0


def test_fewer_entries_keep_the_graphs_and_new_ones_do_not(graphs_built):
    A, b = with_contacts(30, 9, 0), random_vector(30)
    with itersolve.Solver(A, rtol=RTOL, mode="conditional", device="cuda") as solver:
        assert_solves(solver, A, b)
        at_first = len(graphs_built)
        solver.update(line(30, 9.0))
        assert_solves(solver, line(30, 9.0), b)
        assert len(graphs_built) == at_first
        solver.update(other := with_contacts(30, 9, 1))
        assert_solves(solver, other, b)
        assert len(graphs_built) > at_first


def without_row_and_column(A, row):
    """On the same pattern."""
    result, entries = scaled(A, 2), A.tocoo()
    result.data[(entries.row == row) | (entries.col == row)] = 0
    return result


@pytest.mark.parametrize(
    ("storage", "M"),
    [("table", "jacobi"), ("csr", "block_jacobi"), pytest.param("diagonals", "chebyshev", marks=pytest.mark.slow)],
)
def test_a_refused_update_changes_nothing(device, storage, M):
    A, b = system(storage)
    malformed, not_finite, singular = scaled(A, 2), scaled(A, 2), without_row_and_column(A, 9)
    malformed.indices[-1], not_finite.data[-1] = len(b), np.nan
    with itersolve.Solver(A, M=M, rtol=RTOL, device=device) as solver:
        x, description = assert_solves(solver, A, b), solver.explain()
        for change, words in [
            ({"A": malformed}, "malformed"),
            ({"A": not_finite}, "NaN"),
            ({"A": line(len(b) + 1)}, "shape"),
            ({"A": 1j * A}, "complex"),
            ({"A": singular}, "singular|divides by the diagonal"),
            ({"A": without_row_and_column(with_contacts(len(b), 9, 0), 9)}, "singular|divides by the diagonal"),
            ({"values": singular.data}, "singular|divides by the diagonal"),
            ({"values": not_finite.data}, "NaN"),
            ({"values": A.data[1:]}, "shape"),
        ]:
            with pytest.raises((ValueError, TypeError), match=words):
                solver.update(**change)
            assert solver.explain() == description
        np.testing.assert_array_equal(solver.solve(b).x, x)
        solver.update(values=2 * A.data)
        np.testing.assert_allclose(solver.solve(b).x, x / 2, rtol=1e-9)


class Lender:
    """Hands out arrays and matrices that it can inspect and spoil afterwards."""

    def __init__(self, to_device):
        self.to_device, self.lent = to_device, []

    def array(self, original):
        self.lent.append((original.copy(), array := self.to_device(original) if self.to_device else original))
        return array

    def matrix(self, A):
        if self.to_device:
            return on_device(A, self.array)
        for array in arrays_of(A).values():
            self.array(array)
        return A

    def assert_unchanged(self):
        for original, array in self.lent:
            np.testing.assert_array_equal(array.copy_to_host() if self.to_device else array, original)

    def spoil(self):
        """With zeros, which are harmless as indices."""
        self.assert_unchanged()
        for original, array in self.lent:
            if hasattr(array, "copy_to_device"):
                array.copy_to_device(np.zeros_like(original))
            else:
                getattr(array, "entries", array)[...] = 0
        self.lent.clear()


def lend_and_spoil(lender, storage, device):
    A, b = system(storage)
    itersolve.solve(lender.matrix(A.copy()), lender.array(b.copy()), rtol=RTOL, device=device)
    with itersolve.Solver(lender.matrix(A.copy()), rtol=RTOL, device=device) as solver:
        lender.spoil()
        x = assert_solves(solver, A, b)
        solver.update(lender.matrix(scaled(A, 2)))
        lender.spoil()
        np.testing.assert_allclose(solver.solve(b).x, x / 2, rtol=1e-9)
        solver.update(values=lender.array(4 * values_of(A)))
        lender.spoil()
        np.testing.assert_allclose(solver.solve(b).x, x / 4, rtol=1e-9)
        solver.update(lender.matrix(with_contacts(len(b), 3, 0)))
        lender.spoil()
        assert_solves(solver, with_contacts(len(b), 3, 0), b)


@pytest.mark.parametrize("storage", ["csr", "dense", "unsorted coo"])
def test_the_callers_host_arrays_are_neither_changed_nor_kept(device, storage):
    lend_and_spoil(Lender(None), storage, device)


@pytest.mark.parametrize("storage", ["csr", "dense", "unsorted coo"])
def test_the_callers_device_arrays_are_neither_changed_nor_kept(to_device, storage):
    lend_and_spoil(Lender(to_device), storage, "cuda")


@pytest.mark.parametrize("M", ["block_jacobi", "chebyshev", "amg"])
def test_values_that_overflow_are_left_for_the_solve_to_report_in_any_type(uncompiled, M):
    A, b = line(12, 9.0).astype(np.float32), random_vector(12, np.float32)
    with itersolve.Solver(A, M=M, rtol=RTOL, warn=False, device="cpu") as solver:
        solver.update(values=A.data.astype(float) * 1e300)
        assert solver.solve(b).status is solver.solve(b + 0j).status is itersolve.Status.NON_FINITE
        solver.update(values=np.full(A.nnz, 1e300))
        solver.update(values=2 * A.data, M="keep")
        assert solver.solve(b + 0j).iterations <= 4
        assert_solves(solver, 2 * A, b)


def test_a_kept_preconditioner_outlasts_a_change_of_method(uncompiled):
    A, b = line(12, 9.0), random_vector(12)
    with itersolve.Solver(A, M="jacobi", rtol=RTOL, device="cpu") as solver:
        (changed := A.copy()).data[0] = 0
        solver.update(changed, M="keep")
        assert_solves(solver, changed, b)


def test_explain_counts_the_matrix_that_is_kept_beside_its_diagonals():
    A = line(1000, 9.0)
    with itersolve.Solver(A, device="cpu") as solver:
        assert f", {12 * A.nnz + 4 * 1001 + 4 * 1000:,} bytes kept for updates" in solver.explain()
