"""The factorisation on the host: its orderings, its prices, its kinds and its guards."""

import math
import signal
import threading

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg
from scipy.optimize import linear_sum_assignment

from itersolve import gallery
from itersolve.preconditioners.lu import analysis, prices, superlu
from itersolve.preconditioners.lu.factorisation import (
    Estimate,
    Factors,
    Limits,
    PricedOut,
    factorisations,
    first_estimate,
    refactored,
)
from itersolve.preconditioners.lu.levels import by_level
from itersolve.preconditioners.lu.matching import Matching
from itersolve.preconditioners.lu.minimum_degree import MinimumDegree
from itersolve.preconditioners.lu.separator import rough_counts
from tests.devices import slow_but_for
from tests.judge import line, norm, random_vector

GENEROUS = Limits(math.inf, math.inf)


def csr(matrix):
    matrix = sp.csr_array(matrix)
    matrix.sum_duplicates()
    return matrix


def first_factors(A, limits=GENEROUS):
    return next(offer for offer in factorisations(A, limits) if isinstance(offer, Factors))


def left_by(factors, A, solves=1):
    """The relative residual after some steps of refinement."""
    residual = b = A @ random_vector(A.shape[0], A.dtype, seed=3)
    for _ in range(solves):
        residual = residual - A @ factors.solve(residual)
    return norm(residual) / norm(b)


def random_matrix(rows, density, seed):
    return sp.random_array((rows, rows), density=density, rng=np.random.default_rng(seed), format="csr")


def shuffled_rows(A):
    return csr(A[np.random.default_rng(0).permutation(A.shape[0])])


def neumann(side):
    A = gallery.poisson2d(side) * 0.3
    return csr(A - sp.diags_array(A.sum(axis=1)))


def saddle_point(side):
    A = gallery.poisson2d(side)
    B = (sp.eye_array(side**2) - sp.eye_array(side**2, k=1)).tocsr()[::3]
    return csr(sp.block_array([[A, B.T], [B, None]]))


def with_hub(A):
    border = np.full((A.shape[0], 1), 1e-3)
    return csr(sp.block_array([[A, border], [border.T, [[1.0]]]]))


def with_empty_row(A):
    return csr(sp.diags_array(1.0 * (np.arange(A.shape[0]) != 7)) @ A)


@pytest.fixture
def no_superlu(monkeypatch):
    monkeypatch.setattr(superlu, "decomposed", lambda *_: pytest.fail("it was factored"))


def fill_of(graph, order):
    pattern = graph.toarray()[np.ix_(order, order)]
    for k in range(len(order)):
        below = k + 1 + np.flatnonzero(pattern[k, k + 1 :])
        pattern[np.ix_(below, below)] = True
    return np.count_nonzero(pattern | np.eye(len(order), dtype=bool))


@pytest.mark.parametrize(
    "A",
    [gallery.poisson3d(7), gallery.elasticity3d(3), gallery.network(16), with_hub(line(400)), sp.eye_array(5).tocsr()],
    ids=["grid", "blocks", "network", "hub", "diagonal"],
)
def test_the_ordering_counts_its_own_fill_and_matches_superlu(A):
    graph = analysis.symmetric_graph(A)
    ordering, bounds = MinimumDegree(graph), []
    while not ordering.advance(500):
        bounds.append(ordering.counts()[0])
        assert sorted(ordering.order()) == list(range(A.shape[0]))
    fill = fill_of(graph, ordering.order())
    assert fill <= ordering.counts()[0] <= 1.02 * fill
    assert max(bounds, default=0) <= 1.1 * fill
    theirs = scipy.sparse.linalg.splu(A.tocsc(), "MMD_AT_PLUS_A", options={"SymmetricMode": True})
    assert fill <= 1.15 * fill_of(graph, np.argsort(theirs.perm_c))


@pytest.mark.parametrize("seed", range(8))
def test_the_matching_has_the_largest_product_or_none_exists(seed):
    A = random_matrix(60, 0.07 + 0.01 * seed, seed)
    A.data = 2.0 ** np.floor(40 * A.data)
    matching = Matching(A)
    while not matching.advance(20):
        pass
    with np.errstate(divide="ignore"):
        gains = np.maximum(np.log2(A.toarray()), -1e6)
    best = gains[linear_sum_assignment(gains, maximize=True)].sum()
    assert matching.is_impossible == (best < 0)
    if best >= 0:
        assert sorted(matching.row_of) == list(range(60))
        assert gains[matching.row_of, np.arange(60)].sum() == best


def test_the_rough_forecast_tells_a_solid_from_a_sheet_and_a_tree():
    children = np.arange(1, 27_000)
    tree = sp.csr_array((np.ones(children.size), (children, children // 2)), (27_000, 27_000))
    solid, sheet, tree = (
        rough_counts(analysis.symmetric_graph(A))[1] for A in (gallery.poisson3d(30), gallery.poisson2d(164), tree)
    )
    assert solid > 30 * sheet > 1e5 * tree


KINDS = {
    "grid": (lambda: gallery.convection2d(20), "diagonal pivots"),
    "saddle point": (lambda: saddle_point(15), "diagonal pivots"),
    "shuffled": (lambda: shuffled_rows(gallery.convection2d(20)), "matched pivots"),
    "neumann": (lambda: neumann(20), "diagonal pivots, singular"),
    "equal rows": (lambda: csr(sp.block_diag([line(30), np.ones((3, 3))])), "damped"),
    "empty row": (lambda: with_empty_row(shuffled_rows(gallery.convection2d(12))), "damped"),
    "dense": (lambda: np.random.default_rng(0).standard_normal((50, 50)), "dense"),
    "dense of low rank": (lambda: np.outer(np.arange(9.0), np.ones(9)), "dense, damped"),
}


@pytest.mark.parametrize("unit", slow_but_for([1.0, 1j], 1.0))
@pytest.mark.parametrize("name", KINDS)
def test_each_matrix_gets_the_cheapest_kind_that_solves_it(name, unit, capfd):
    make, kind = KINDS[name]
    A = make() * unit
    before = A.copy()
    factors = first_factors(A)
    assert factors.kind == kind
    assert left_by(factors, A, solves=2) < 1e-11
    assert abs(A - before).max() == 0
    b = random_vector(A.shape[0], A.dtype)
    assert np.array_equal(factors.solve(b), first_factors(A).solve(b))
    assert capfd.readouterr() == ("", "")


def test_it_goes_on_through_the_kinds_with_a_price_before_each():
    A = saddle_point(10)
    offers = list(factorisations(A, GENEROUS))
    assert offers[0] == first_estimate(A.shape[0], A.nnz, False, False)
    found = [(offers[k - 1], offer) for k, offer in enumerate(offers) if isinstance(offer, Factors)]
    kinds = [factors.kind for _, factors in found]
    assert kinds == ["diagonal pivots", "matched pivots", "partial pivoting", "damped"]
    for price, factors in found:
        assert isinstance(price, Estimate)
        assert factors.entries <= price.entries < 3 * factors.entries
        assert left_by(factors, A, solves=3) < 1e-11


def test_unstable_factors_are_not_offered(monkeypatch):
    decomposed = superlu.decomposed

    def spoilt_without_pivoting(matrix, rows, columns, seconds, threshold):
        parts = decomposed(matrix, rows, columns, seconds, threshold)
        return parts if threshold else parts._replace(pivots=parts.pivots * 1.1)

    monkeypatch.setattr(superlu, "decomposed", spoilt_without_pivoting)
    assert first_factors(gallery.poisson2d(10)).kind == "partial pivoting"


def test_a_true_small_pivot_is_kept():
    A = csr(neumann(40) + 1e-13 * sp.eye_array(1600))
    assert first_factors(A).solve(np.ones(1600)) == pytest.approx(np.full(1600, 1e13), rel=0.01)


@pytest.mark.parametrize("powers", [(200, 0), (0, 10), (10, 10)])
def test_the_scales_of_rows_and_columns_do_not_matter(powers):
    rows, columns = 10.0 ** (np.random.default_rng(0).uniform(-1, 1, (100, 2)) * powers).T
    A, x = gallery.convection2d(10), random_vector(100)
    factors = first_factors(csr(sp.diags_array(rows) @ A @ sp.diags_array(columns)))
    assert factors.solve(rows * (A @ x)) * columns == pytest.approx(x, abs=1e-9)


@pytest.mark.parametrize("seeds", slow_but_for([range(40), range(40, 600)], range(40)))
def test_random_matrices_of_any_rank_are_solved_in_silence(seeds, capfd):
    for seed in seeds:
        rows = 1 + seed % 37
        A = random_matrix(rows, min(1, (1 + seed % 5) / rows), seed)
        A.data = np.sign(A.data - 0.3) if seed % 2 else A.data - 0.3
        A = csr(A + A.T) if seed % 3 == 0 else A
        offered = [offer for offer in factorisations(A, GENEROUS) if isinstance(offer, Factors)]
        assert offered[-1].is_damped or offered[0].is_damped
        assert A.nnz == 0 or left_by(offered[0], A, solves=4) < 1e-8, seed
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("limits", [Limits(50_000, math.inf), Limits(math.inf, 0.02)])
def test_nothing_is_factored_beyond_the_limits(limits, no_superlu):
    *estimates, last = factorisations(gallery.poisson3d(14), limits)
    assert estimates and all(isinstance(each, Estimate) and limits.admit(each) for each in estimates)
    assert isinstance(last, PricedOut) and not limits.admit(last)


@pytest.mark.parametrize("make", [lambda: gallery.poisson3d(45), lambda: gallery.network(250)], ids=["grid", "network"])
def test_a_wide_separator_is_priced_out_before_any_ordering(make, monkeypatch):
    monkeypatch.setattr(analysis, "MinimumDegree", lambda _: pytest.fail("it was ordered"))
    assert isinstance(list(factorisations(make(), Limits(math.inf, 1)))[-1], PricedOut)


def test_an_ordering_can_refute_the_forecast(monkeypatch):
    monkeypatch.setattr(analysis, "_FEWEST_FORECAST_ENTRIES", 0)
    monkeypatch.setattr(analysis, "rough_counts", lambda _: (1e12, 1e18))
    assert first_factors(gallery.poisson2d(20), Limits(1e6, 3600))


def test_a_full_column_prices_out_only_the_pivoting():
    offers = list(factorisations(with_hub(line(2000)), Limits(1e5, math.inf)))
    outcomes = [getattr(offer, "kind", "out") for offer in offers if not isinstance(offer, Estimate)]
    assert outcomes == ["diagonal pivots", "out", "damped"]


def test_memory_is_capped_by_the_control_group(tmp_path, monkeypatch, no_superlu):
    (tmp_path / "memberships").write_text("0::/jobs/one\n")
    (tmp_path / "jobs" / "one").mkdir(parents=True)
    (tmp_path / "jobs" / "one" / "memory.max").write_text("max\n")
    (tmp_path / "jobs" / "memory.max").write_text("1000000\n")
    monkeypatch.setattr("itersolve.support.processors._MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr("itersolve.support.processors._CGROUPS", tmp_path)
    monkeypatch.setattr(prices, "total_memory", prices.total_memory.__wrapped__)
    assert prices.total_memory() == 1_000_000
    assert isinstance(list(factorisations(gallery.poisson3d(10), GENEROUS))[-1], PricedOut)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("SUPERLU_MALLOC fails for buf in intCalloc()")])
def test_running_out_of_memory_is_being_priced_out(error, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(scipy.sparse.linalg, "splu", fail)
    *_, price, last = factorisations(gallery.poisson2d(10), GENEROUS)
    assert isinstance(last, PricedOut) and last == price


def test_superlu_gets_no_matrix_that_it_cannot_index(monkeypatch, no_superlu):
    monkeypatch.setattr(superlu, "MOST_MATRIX_ENTRIES", 100)
    assert [type(offer) for offer in factorisations(line(50), GENEROUS)] == [PricedOut]


def test_ctrl_c_does_not_wait_for_a_long_factorisation():
    may_end, has_ended = threading.Event(), threading.Event()

    def work():
        signal.raise_signal(signal.SIGINT)
        may_end.wait(20)
        has_ended.set()

    with pytest.raises(KeyboardInterrupt):
        superlu.interruptibly(work, seconds=60)
    assert not has_ended.is_set()
    may_end.set()


def test_factors_from_another_thread_are_the_same(monkeypatch):
    A, b = gallery.convection2d(15), random_vector(225)
    expected = first_factors(A).solve(b)
    monkeypatch.setattr(superlu, "_LONGEST_DEAF_SECONDS", 0)
    assert np.array_equal(first_factors(A).solve(b), expected)
    assert first_factors(csr(np.ones((3, 3)))).is_damped


def test_a_recipe_serves_only_its_own_pattern():
    A = shuffled_rows(gallery.convection2d(12))
    recipe, changed = first_factors(A).recipe, A.copy()
    changed.data *= np.random.default_rng(0).uniform(0.9, 1.1, A.nnz)
    assert left_by(refactored(recipe, changed), changed) < 1e-12
    assert refactored(recipe, gallery.convection2d(12)) is None


def test_the_order_by_level_gives_the_same_solve():
    factors, b = first_factors(shuffled_rows(gallery.convection2d(20))), random_vector(400)
    renumbered = by_level(factors)
    assert renumbered.solve(b) == pytest.approx(factors.solve(b), rel=1e-9)
    for starts, columns, _ in (renumbered.lower, renumbered.upper):
        levels = []
        for row in np.split(columns.astype(int), starts[1:-1]):
            assert (np.diff([*row, len(levels)]) > 0).all()
            levels.append(1 + max((levels[column] for column in row), default=0))
        assert levels == sorted(levels)


REAL = ["matrices/west0479", "matrices/rajat01", "matrices/reorientation_1", "matrices/memplus", "matrices/young1c"]
REAL += ["hard/sherman2", "hard/lnsp3937", "hard/bayer10", "hard/ex15", "hard/coater2"]


@pytest.mark.parametrize("name", slow_but_for(REAL, "matrices/west0479", "hard/lnsp3937"))
def test_real_matrices_need_only_the_first_factors(name, data, capfd):
    A = csr(scipy.io.mmread(data(f"{name}.mtx.gz"))) * 1.0
    assert left_by(first_factors(A), A, solves=3) < 1e-8
    assert capfd.readouterr() == ("", "")
