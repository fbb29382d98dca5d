"""The automatic choice at work: which rungs it takes, and what a solver, an update and a batch make of them."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve import Status, gallery
from itersolve.preconditioners.lu import superlu
from itersolve.solving import escalation, offers, prices
from tests.devices import slow_but_for
from tests.judge import attempt, check, line, random_vector, solved
from tests.preconditioners.test_fieldsplit import stokes


def cyclic(rows, dtype=np.float64):
    """It has no diagonal, and a Krylov method needs as many steps as it has rows. Its factors have no fill."""
    shift = sp.eye_array(rows, k=1) + sp.eye_array(rows, k=1 - rows)
    return sp.csr_array(shift @ line(rows, 3.0) @ shift, dtype=dtype)


def free_grid(side):
    ends = sp.diags_array([np.isin(np.arange(side), (0, side - 1)).astype(float)], offsets=[0])
    return sp.csr_array(sp.kronsum(line(side) - ends, line(side) - ends))


def rungs(result):
    return list(dict.fromkeys(each.preconditioner for each in result.attempts))


@pytest.fixture
def without_factors(monkeypatch):
    monkeypatch.setattr(offers, "LONGEST_SET_UP", 0.0)


@pytest.fixture
def cheap_multigrid(monkeypatch, without_factors):
    """So that small systems reach it."""
    price = escalation.Price(set_up=1e-4, refresh=1e-5, running=1e-5, patience=100)
    monkeypatch.setattr(prices, "of_multigrid", lambda A, iterations: price)


@pytest.mark.parametrize("make", [lambda: gallery.heat3d(30), lambda: gallery.poisson2d(30)], ids=["heat", "small"])
def test_an_easy_system_pays_for_nothing_more(where, make, monkeypatch):
    monkeypatch.setattr(offers, "factorisations", None)
    monkeypatch.setattr(offers, "is_like_a_structure", None)
    A = make()
    b = random_vector(A.shape[0])
    scaled = solved(A, b, M="jacobi", device=where)
    with itersolve.Solver(A, device=where) as solver:
        for _ in range(3):
            result = solver.solve(b)
            assert result.attempts == scaled.attempts
            np.testing.assert_array_equal(result.x, scaled.x)


@pytest.mark.parametrize("dtype", slow_but_for(["float64", "complex64"], "float64"))
def test_what_no_scaling_solves_gets_factors_and_repeats(where, dtype):
    A, b = cyclic(3000, dtype), random_vector(3000, dtype)
    result, again = (solved(A, b, device=where, history=True) for _ in range(2))
    assert rungs(result) == ["jacobi", "lu"]
    assert (result.method, result.preconditioner, result.attempts[-1].status) == ("fgmres", "lu", Status.CONVERGED)
    assert result.iterations == sum(each.iterations for each in result.attempts) == len(result.history) < 3000
    assert result.attempts == again.attempts == pickle.loads(pickle.dumps(result)).attempts
    np.testing.assert_array_equal(result.x, again.x)


@pytest.mark.parametrize("options", [{"M": "jacobi"}, {"M": None}, {"method": "cg"}], ids=str)
def test_naming_either_keeps_it_there(options, cheap_multigrid):
    assert len(solved(gallery.poisson2d(60), random_vector(3600), device="cpu", **options).attempts) == 1


@pytest.mark.parametrize("kind", slow_but_for(["definite", "negative", "flow"], "definite"))
def test_diffusion_gets_multigrid_from_the_x_so_far(where, kind):
    A = gallery.convection2d(400) if kind == "flow" else gallery.anisotropic2d(400) * (-1 if kind == "negative" else 1)
    result = solved(A, b := random_vector(A.shape[0]), device=where, history=True)
    assert rungs(result) == ["jacobi", "amg"]
    assert result.attempts[-1].iterations <= solved(A, b, M="amg", device=where).iterations + 1
    assert result.history[result.iterations - result.attempts[-1].iterations] < 10 * np.linalg.norm(b)


@pytest.mark.slow
def test_a_saddle_point_that_is_too_large_to_factor_gets_a_field_split(where, without_factors, request):
    if where != "cpu":  # a GPU's iterations are so cheap that Jacobi would finish a system of this size
        request.getfixturevalue("cheap_multigrid")
    A = stokes(120)
    assert rungs(solved(A, A @ random_vector(A.shape[0]), device=where)) == ["jacobi", "fieldsplit"]


def test_a_structure_is_not_taken_for_diffusion():
    def prices_named(A):
        with itersolve.Solver(A, device="cpu") as solver:
            multigrid = offers.offers_for(solver._chain, solver._chain.latest.precision)[0]
            return [step.running for step in map(multigrid.step, (0, 1)) if isinstance(step, escalation.Price)]

    first, second = prices_named(gallery.elasticity3d(5))
    assert second > 10 * first
    assert len(prices_named(gallery.anisotropic2d(30))) == 1


@pytest.mark.parametrize("maxiter", [0, 5, 60, 130, 400])
def test_all_rungs_share_one_maxiter(maxiter, cheap_multigrid):
    result = attempt(gallery.poisson2d(60), random_vector(3600), rtol=0, maxiter=maxiter, device="cpu")
    assert result.iterations == maxiter or (result.status is Status.STAGNATED and result.iterations < maxiter)
    assert rungs(result) == ["jacobi", "amg"][: 1 + (maxiter > 100)]


def test_a_rung_that_does_not_help_is_left_for_the_first_again(cheap_multigrid, monkeypatch):
    useless = sp.diags_array(10.0 ** np.random.default_rng(0).uniform(-8, 8, 3600))
    monkeypatch.setattr(offers, "OwnLevelsOnly", lambda: itersolve.preconditioners.given.GivenMatrix(useless))
    result = solved(gallery.poisson2d(60), random_vector(3600), device="cpu")
    assert [each.preconditioner for each in result.attempts] == ["jacobi", "matrix", "jacobi"]


@pytest.mark.parametrize("error", [MemoryError, ValueError])
def test_a_rung_that_cannot_be_set_up_costs_no_restart(cheap_multigrid, monkeypatch, error):
    def refuse(*arguments):
        raise error

    monkeypatch.setattr(itersolve.preconditioners.amg.smoothed_aggregation, "build", refuse)
    A, b = gallery.poisson2d(60), random_vector(3600)
    np.testing.assert_array_equal(solved(A, b, device="cpu").x, solved(A, b, M="jacobi", device="cpu").x)


def test_after_ctrl_c_in_a_factorisation_the_same_call_works(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    A, b = cyclic(3000), random_vector(3000)
    with itersolve.Solver(A, device="cpu") as solver:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(superlu, "interruptibly", interrupt)
            solver.solve(b)
        assert check(solver.solve(b), A, b).preconditioner == "lu"


def test_a_tolerance_below_rounding_buys_nothing(monkeypatch):
    monkeypatch.setattr(offers, "factorisations", None)
    result = attempt(gallery.heat3d(8), random_vector(512), rtol=1e-20, device="cpu")
    assert (result.status, rungs(result)) == (Status.STAGNATED, ["jacobi"])


@pytest.mark.parametrize("side", slow_but_for([12, 100], 12))
def test_an_inconsistent_system_ends_soon(where, side):
    result = attempt(free_grid(side), random_vector(side**2) + 1, device=where)
    assert result.status not in (Status.CONVERGED, Status.MAX_ITERATIONS)
    assert result.iterations < 40 * side + 500


def test_and_leaves_its_rungs_to_the_next_b():
    A, b = free_grid(20), random_vector(400)
    with itersolve.Solver(A, device="cpu", warn=False) as solver:
        assert not solver.solve(b + 1).converged
        result = check(solver.solve(b - b.mean()), A, b - b.mean())
    assert result.converged and rungs(result) == ["lu"] and result.iterations < 10


def test_the_warning_says_what_was_tried_and_what_was_priced_out(without_factors):
    with pytest.warns(itersolve.ConvergenceWarning) as caught:
        itersolve.solve(cyclic(3000), np.eye(1, 3000)[0], device="cpu")
    text = str(caught[0].message)
    assert "It tried bicgstab + jacobi (" in text and "then gmres + jacobi (" in text
    assert 'M="lu" was priced out, because its factors would have' in text and 'M="ilu"' in text


def test_a_solver_goes_on_where_it_ended_also_after_an_update(where):
    A, b = cyclic(3000), random_vector(3000)
    with itersolve.Solver(A, device=where) as solver:
        assert rungs(solver.solve(b)) == ["jacobi", "lu"]
        assert rungs(solver.solve(b)) == ["lu"]
        assert "preconditioner: lu" in solver.explain()
        for policy, factor in (("refresh", 2), ("keep", 3), ("rebuild", 4)):
            solver.update(values=factor * A.data, M=policy)
            result = check(solver.solve(b), factor * A, b)
            assert result.converged and rungs(result) == ["jacobi"] * (policy == "rebuild") + ["lu"]
        solver.update(easy := line(3000, 9.0) + sp.eye_array(3000, k=7))  # another pattern starts from the bottom
        assert rungs(check(solver.solve(b), easy, b)) == ["jacobi"]


def test_a_matrix_that_has_become_easy_gets_back_to_the_first_rung(monkeypatch):
    monkeypatch.setattr(escalation, "MOST_REFRESHES", 2)
    A, b = line(3000), random_vector(3000)
    with itersolve.Solver(A, device="cpu") as solver:
        taken = [solver.solve(b).preconditioner]
        for _ in range(4):
            solver.update(values=line(3000, 9.0).data)
            taken.append(solver.solve(b).preconditioner)
    assert taken == ["lu", "lu", "lu", "jacobi", "jacobi"]


def test_a_refreshed_multigrid_is_not_bought_again(cheap_multigrid):
    A, b = gallery.poisson2d(60), random_vector(3600)
    with itersolve.Solver(A, device="cpu") as solver:
        assert rungs(solver.solve(b)) == ["jacobi", "amg"]
        solver.update(values=2 * A.data)
        refreshed = solver._chain
        assert rungs(solver.solve(b)) == ["amg"] and solver._chain is refreshed


def test_earlier_solves_pay_for_a_rung_unless_each_would_need_a_new_one():
    A, b = gallery.triangles2d(40), random_vector(1600)
    with itersolve.Solver(A, device="cpu") as solver:
        for _ in range(12):
            solver.update(values=A.data)
            assert rungs(solver.solve(b)) == ["jacobi"]
    with itersolve.Solver(A, device="cpu") as solver:
        results = [check(solver.solve(b), A, b) for _ in range(12)]
        assert rungs(results[0]) == ["jacobi"] and rungs(results[-1]) == ["lu"]
        solver.update(values=A.data)
        assert rungs(solver.solve(b)) == ["jacobi"]


@pytest.mark.parametrize("has_values", [False, True])
def test_each_system_of_a_batch_climbs_by_itself(where, has_values):
    A = cyclic(700)
    B, factors = np.array([random_vector(700), np.zeros(700), np.eye(1, 700)[0]]), np.array([1.0, 2.0, 3.0])

    def batch(order):
        values = np.outer(factors[order], A.data) if has_values else None
        return itersolve.solve_many(A, B[order], values=values, device=where)

    forward, backward = batch([0, 1, 2]), batch([2, 1, 0])
    assert forward.converged.all() and forward.iterations[1] == 0 < forward.iterations[0]
    np.testing.assert_array_equal(forward.iterations, backward.iterations[::-1])
    np.testing.assert_array_equal(forward.x, backward.x[::-1])


def test_modes_are_compared_on_the_rung_that_solves():
    comparison = itersolve.compare(cyclic(3000), random_vector(3000), device="cpu", repeats=1)
    assert comparison.agree and all(rungs(row.result) == ["lu"] for row in comparison.rows)


@pytest.mark.parametrize("mode", slow_but_for(["conditional", "persistent"], "conditional"))
def test_a_card_pauses_and_hands_over(cooperative, mode, monkeypatch):
    monkeypatch.setattr(prices, "of_factors", lambda A, estimate: escalation.Price(1e-6, 1e-6, 1e-6, 30))
    A, b = cyclic(3000 if cooperative else 12), random_vector(3000 if cooperative else 12)
    result = solved(A, b, device="cuda", mode=mode)
    assert (rungs(result), result.mode) == (["jacobi", "lu"], mode)
    assert result.attempts[0].iterations == escalation.FEWEST_STEPS + 1


def test_the_attempts_are_shown():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    result = solved(cyclic(3000), random_vector(3000), device="cpu", history=True)
    for text in repr(result), result._repr_html_():
        assert f"jacobi ({result.attempts[0].iterations:,} iterations" in text and "then fgmres + lu (" in text
    ax = result.plot()
    marks = {text.get_text(): text.xy[0] for text in ax.texts}
    assert marks["bicgstab + jacobi"] == 0
    assert marks["fgmres + lu"] == result.iterations - result.attempts[-1].iterations
    pyplot.close(ax.figure)
