"""A solver whose matrix changes, and solutions written in place."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import gallery
from itersolve.gpu import graphs, memory
from itersolve.solving.target import Target
from itersolve.support import cache
from tests.judge import check, line, random_vector
from tests.sparse.test_storage import arrow, ring, scattered, varied


def heat(side, seed, contrast=10.0):
    """Diffusion with random conductivities."""
    steps = sp.eye_array(side + 1, side) - sp.eye_array(side + 1, side, k=-1)
    gradient = sp.vstack([sp.kron(steps, sp.eye_array(side)), sp.kron(sp.eye_array(side), steps)])
    conductivity = contrast ** np.random.default_rng(seed).random(gradient.shape[0])
    A = sp.csr_array(gradient.T @ sp.diags_array(conductivity) @ gradient)
    A.eliminate_zeros()
    A.sort_indices()
    return A


def solves(solver, A, b):
    result = check(solver.solve(b), A, b)
    assert result.converged
    return result


@pytest.mark.parametrize("M", [None, "jacobi", "ssor", "block_jacobi", "chebyshev", "amg"])
def test_the_same_pattern_compiles_nothing_and_builds_no_graph(where, monkeypatch, M):
    b = random_vector(900)
    with itersolve.Solver(heat(30, 0), method="cg", M=M, device=where) as solver:
        before = cache.totals.compilations
        with monkeypatch.context() as patch:
            patch.delattr(graphs.Executable, "__init__")
            for seed in (1, 2):
                solver.update(A := heat(30, seed))
                solves(solver, A, b)
            solver.update(values=(A := heat(30, 3)).data)
            result = solves(solver, A, b)
        assert cache.totals.compilations == before
    fresh = itersolve.solve(A, b, method="cg", M=M, device=where)
    assert result.iterations == fresh.iterations or (M == "amg" and result.iterations < 2 * fresh.iterations)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dense"])
def test_values_keep_their_first_order_while_the_pattern_drifts(card, to_device, kind):
    first, b = line(6, 4.0) + sp.eye_array(6, k=2) / 2, random_vector(6)
    first = first.toarray() if kind == "dense" else first.asformat(kind)
    if kind == "coo":  # with duplicates, backwards
        first = sp.coo_array((first.data[::-1].repeat(2) / 2, [c[::-1].repeat(2) for c in first.coords]))
    data = first if kind == "dense" else first.data

    def with_data(new):
        A = first.copy()
        (A if kind == "dense" else A.data)[:] = new
        return A

    def one_jacobi_step(A):
        x = solver.solve(b, x0=b, maxiter=1).x
        np.testing.assert_allclose(x, b + (b - A @ b) / A.diagonal(), rtol=1e-12)

    with itersolve.Solver(first, method="jacobi", device="cuda", unroll=1, warn=False) as solver:
        for seed, drifted in enumerate([None, sp.eye_array(6) * 3 + sp.eye_array(6, k=-4), line(6, 5.0)]):
            if drifted is not None:
                solver.update(drifted)
                one_jacobi_step(drifted)
            for number, place in enumerate((to_device, np.array)):
                new = data * np.random.default_rng([seed, number]).uniform(1, 1.2, data.shape)
                solver.update(values=place(new))
                one_jacobi_step(with_data(new))


def test_values_from_the_device_reach_a_later_method_and_a_kept_scaling(card, to_device):
    A, b = line(5, 4.0), random_vector(5)
    with itersolve.Solver(A, device="cuda", unroll=2) as solver:
        solver.update(values=to_device(line(5, 1.2).data))
        assert solves(solver, line(5, 1.2), b).method == "minres"
    with itersolve.Solver(A, method="jacobi", device="cuda", unroll=1, warn=False) as solver:
        solver.update(values=to_device(2 * A.data))
        solver.update(3 * A, M="keep")
        solver.update(values=to_device(4 * A.data), M="keep")
        np.testing.assert_allclose(solver.solve(b, maxiter=1).x, b / 8)


def storage(solver):
    return solver.explain().splitlines()[1]


def two_materials(n, border):
    return sp.csr_array(line(n, 3.0) + sp.diags_array(1.0 * (np.arange(n) < border)))


def test_a_table_stays_while_it_can_and_then_becomes_diagonals_for_good(where, monkeypatch):
    b = random_vector(200)
    for update in (lambda A: solver.update(A), lambda A: solver.update(values=A.data)):
        with itersolve.Solver(line(200, 3.0), method="cg", M="jacobi", device=where) as solver:
            before = cache.totals.compilations
            for A, words, builds in [
                (two_materials(200, 90), "table of 4 ", False),
                (sp.csr_array(line(200, 3.0) + sp.diags_array(np.arange(200) % 40.0)), "table of 42 ", False),
                (line(200, 5.0), "table of 3 ", False),
                (varied(line(200, 3.0)), "as 3 diagonals", True),
                (line(200, 4.0), "as 3 diagonals", False),
            ]:
                with monkeypatch.context() as patch:
                    if not builds:
                        patch.delattr(graphs.Executable, "__init__")
                    update(A)
                    assert solves(solver, A, b).iterations < 40
                assert words in storage(solver)
            assert cache.totals.compilations == before


def takes_a_jacobi_step(solver, A, diagonal=None):
    b = random_vector(A.shape[0])
    expected = b + (b - A @ b) / (A.diagonal() if diagonal is None else diagonal)
    np.testing.assert_allclose(solver.solve(b, x0=b, maxiter=1).x, expected, rtol=1e-12)


def jacobi(A):
    return itersolve.Solver(A, method="jacobi", device="cuda", unroll=1, warn=False)


@pytest.mark.parametrize("dtype", [float, complex])
def test_a_table_under_values_from_both_sides(card, to_device, monkeypatch, dtype):
    A, other = line(66, 3.0).astype(dtype), two_materials(66, 20) * (1 + 1j if dtype is complex else 1)
    with jacobi(A) as solver:
        with monkeypatch.context() as patch:
            patch.delattr(graphs.Executable, "__init__")
            for new, place in [(2 * A, to_device), (other, np.array), (3 * other, to_device)]:
                solver.update(values=place(new.data))
                takes_a_jacobi_step(solver, new)
        solver.update()
        takes_a_jacobi_step(solver, 3 * other)
        solver.update(values=to_device(5 * other.data))
        assert "table of 4 " in storage(solver)
        solver.update(values=to_device((new := varied(other)).data), M="keep")
        assert "as 3 diagonals" in storage(solver)
        takes_a_jacobi_step(solver, new, 5 * other.diagonal())
        solver.update()
        takes_a_jacobi_step(solver, new)


def test_device_values_for_an_explicit_zero_where_another_row_has_a_hole(card, to_device):
    band = line(66, 3.0).tocoo()
    row, column = np.r_[band.row, 2:60], np.r_[band.col, 0:58]
    twice = np.random.default_rng(0).permutation(2 * len(row)) // 2  # duplicates, in no order

    def matrix(extra):
        return sp.coo_array((np.r_[band.data, np.full(58, extra)][twice] / 2, (row[twice], column[twice])))

    with jacobi(matrix(0.0)) as solver:
        for new, words in [
            (2 * matrix(0.0), "table of 3 "),
            (matrix(0.5), "table of 4 "),
            (matrix(np.linspace(0.1, 0.5, 58)), "as 4 diagonals"),
        ]:
            solver.update(values=to_device(new.data))
            assert words in storage(solver)
            takes_a_jacobi_step(solver, new)


def test_a_pattern_that_grows_within_its_diagonals_and_out_of_them(card, to_device):
    A = line(66, 3.0)
    with jacobi(A) as solver:
        for new, words in [(A, "table"), (ring(66), "table of 1 "), (scattered(66), "in CSR")]:
            solver.update(new)
            assert words in storage(solver)
            takes_a_jacobi_step(solver, new)
            solver.update(values=to_device(2 * A.data))
            takes_a_jacobi_step(solver, 2 * A)


def test_new_values_for_long_rows(card, to_device):
    with jacobi(arrow(260)) as solver:
        for seed, place in enumerate((to_device, np.array)):
            solver.update(values=place((new := varied(arrow(260), seed)).data))
            takes_a_jacobi_step(solver, new)
        assert "1 long row" in storage(solver)


def test_a_table_is_whole_after_an_update_that_fails(card, to_device, monkeypatch):
    def no_memory(*args):
        raise MemoryError

    A = line(66, 3.0)
    with jacobi(A) as solver:
        solver.update(values=to_device(2 * A.data))
        for values in (0 * A.data, np.r_[0, varied(A).data[1:]]):
            with pytest.raises(ValueError, match="diagonal"):
                solver.update(values=values)
        monkeypatch.setattr(Target, "engine", no_memory)
        for place in (to_device, np.array):
            with pytest.raises(MemoryError):
                solver.update(values=place(varied(A).data))
        assert "table" in storage(solver)
        takes_a_jacobi_step(solver, 2 * A)


def test_the_three_policies_for_multigrid(where):
    before, after, b, iterations = heat(40, 0), heat(40, 1, contrast=300.0) / 300, random_vector(1600), {}
    for policy in ("keep", "refresh", "rebuild"):
        with itersolve.Solver(before, method="cg", M="amg", device=where) as solver:
            solver.update(after, M=policy)
            iterations[policy] = solves(solver, after, b).iterations
    assert iterations["rebuild"] == itersolve.solve(after, b, method="cg", M="amg", device=where).iterations
    assert 1.5 * iterations["refresh"] < iterations["keep"]


def test_auto_chooses_again(where):
    with itersolve.Solver(gallery.poisson2d(6), device=where) as solver:
        solver.update(A := gallery.convection_diffusion(6))
        assert solves(solver, A, np.ones(36)).method == "bicgstab"


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"A": line(7)}, ValueError, r"for x of shape \(7,\)"),
        ({"A": 1j * line(6)}, TypeError, "the new A is complex"),
        ({"A": line(6, 0.0)}, ValueError, "diagonal"),
        ({"values": np.zeros(16)}, ValueError, "diagonal"),
        ({"values": np.ones(15)}, ValueError, r"values has shape \(15,\).*needs \(16,\)"),
        ({"values": np.full(16, np.nan)}, ValueError, r"values\[0\] is NaN"),
        ({"args": ()}, ValueError, "the solver has a matrix"),
        ({"A": line(6), "values": np.ones(16)}, ValueError, "one of A, values and args"),
        ({"A": line(6), "M": "freeze"}, ValueError, "unknown M 'freeze'"),
    ],
)
def test_a_refused_update_changes_nothing(where, change, error, words):
    with itersolve.Solver(line(6, 3.0), method="cg", M="jacobi", device=where) as solver:
        with pytest.raises(error, match=words):
            solver.update(**change)
        solves(solver, line(6, 3.0), np.ones(6))


def test_out_may_be_x0_or_strided(where):
    A, b, wide = line(9, 3.0), random_vector(9), np.zeros(18)
    with itersolve.Solver(A, device=where) as solver:
        out = wide[::2]
        assert check(solver.solve(b, x0=out, out=out), A, b).x is out
        assert not wide[1::2].any()
        assert solver.solve(b, x0=out, out=out).iterations == 0
        for bad, error, words in [
            (b, ValueError, "shares memory with b"),
            (np.zeros(9, "f4"), TypeError, "out holds float32"),
            (np.zeros(8), ValueError, "out has shape"),
            (np.broadcast_to(0.0, 9), ValueError, "read-only"),
            ([0.0] * 9, TypeError, "must be an array"),
        ]:
            with pytest.raises(error, match=words):
                solver.solve(b, out=bad)


def test_a_stream_of_updates_holds_no_more_memory(simulated):
    with itersolve.Solver(line(4, 3.0), method="jacobi", unroll=1) as solver:
        held = []
        for step in range(4):
            solver.update(line(4, 4.0 + step))
            solver.update(values=simulated.to_device(line(4, 9.0).data))
            held.append(len(simulated.allocations))
    assert len(set(held)) == 1


@pytest.mark.parametrize("mode", ["conditional", "persistent"])
def test_arrays_that_share_allocations_as_on_a_real_card(simulated, monkeypatch, mode):
    """The other simulated tests give each array its own, which is not what users get."""
    monkeypatch.setattr(memory, "SEPARATE_ALLOCATIONS", False)
    simulated.attributes["COOPERATIVE_LAUNCH"] = 1
    A, B = line(66, 9.0), random_vector(2 * 66).reshape(2, 66)
    with itersolve.Solver(A, method="jacobi", mode=mode, device="cuda", warn=False) as solver:
        assert len(simulated.allocations) <= 2  # the matrix's arrays, and the engine's
        for new in (A, two_materials(66, 20), varied(A), scattered(66)):
            solver.update(new)
            takes_a_jacobi_step(solver, new)
        solver.update(values=simulated.to_device(2 * A.data))
        takes_a_jacobi_step(solver, 2 * A)
        np.testing.assert_allclose(solver.solve_many(B, values=[A.data, 3 * A.data], maxiter=1).x, B / [[9], [27]])


def test_auto_follows_new_values_out_of_symmetry_and_back(card, to_device):
    side = 20 if card else 2
    symmetric, convective = gallery.poisson2d(side), gallery.convection_diffusion(side, peclet=2)
    with itersolve.Solver(symmetric, device="cuda", unroll="auto" if card else 2) as solver:
        for place in (to_device, np.array):
            for A, method in [(convective, "bicgstab"), (-symmetric, "minres"), (symmetric, "cg")]:
                solver.update(values=place(A.data))
                assert solves(solver, A, random_vector(side**2)).method == method
