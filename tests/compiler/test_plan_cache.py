"""Plans are shared between solvers of one signature, and their data never is."""

import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import itersolve
from itersolve.compiler import plan_cache
from itersolve.gpu.memory import GpuArray
from itersolve.methods import Method, norm
from itersolve.support.recent import Recent
from tests.every_device import device as device
from tests.judge import check, line, random_vector, solved
from tests.matrices import CASES, STORAGES, scaled, system, values_of


@pytest.fixture
def plans_made(monkeypatch):
    made, make_plan = [], plan_cache.make_plan
    monkeypatch.setattr(plan_cache, "make_plan", lambda traced: made.append(None) or make_plan(traced))
    plan_cache.plans.clear()
    return made


@pytest.mark.parametrize(("storage", "M"), CASES)
def test_a_solver_of_another_size_and_scale_plans_nothing_and_gets_its_own_answer(
    device, plans_made, monkeypatch, storage, M
):
    (A, b), options = system(storage), {"M": M, "device": device, "rtol": 1e-3}
    first = solved(A, b, **options)
    assert len(plans_made) == 1
    monkeypatch.setattr(plan_cache, "trace_with_aliases", lambda *arguments: pytest.fail("it traced again"))
    np.testing.assert_allclose(solved(scaled(A, 2), b, **options).x, first.x / 2, rtol=1e-9)
    solved(*system(storage, more_rows=7), **options)
    assert len(plans_made) == 1


def test_another_type_method_or_format_has_its_own_plan(uncompiled, plans_made):
    A, b = system("csr")
    different = [(A, "cg"), (A, "minres"), (A.astype(complex), "cg"), (A.toarray(), "cg")]
    for count, (matrix, method) in enumerate(different, 1):
        solved(matrix, b, method=method, device="cpu")
        assert len(plans_made) == count


@pytest.mark.parametrize(
    ("storage", "M"),
    [("table", "jacobi"), ("csr", "block_jacobi"), pytest.param("diagonals", "chebyshev", marks=pytest.mark.slow)],
)
def test_two_live_solvers_of_one_plan_keep_their_own_matrices_through_updates(device, plans_made, storage, M):
    (A, b), options = system(storage), {"M": M, "device": device, "rtol": 1e-3}
    with itersolve.Solver(A, **options) as one, itersolve.Solver(scaled(A, 2), **options) as other:
        x = check(one.solve(b), A, b, 1e-3).x
        one.update(values=8 * values_of(A))
        np.testing.assert_allclose(other.solve(b).x, x / 2, rtol=1e-9)
        other.update(scaled(A, 32))
        np.testing.assert_allclose(one.solve(b).x, x / 8, rtol=1e-9)
        one.close()
        np.testing.assert_allclose(other.solve(b).x, x / 32, rtol=1e-9)
    assert len(plans_made) == 1


DAMPING = 0.1


class Richardson(Method):
    """Its first step gives `x = weight() * b`."""

    def __init__(self, weight):
        self.weight = weight

    def start(self, s):
        pass

    def step(self, s):
        change = self.weight() * s.r
        s.x, s.r = s.x + change, s.r - s.A @ change
        return norm(s.r)


def first_step(method, b, device):
    return itersolve.solve(line(len(b), 9.0), b, method=method, maxiter=1, warn=False, device=device).x


def test_a_users_method_that_reads_a_changing_global(device, plans_made, monkeypatch):
    b, method = random_vector(9), Richardson(lambda: DAMPING)
    for damping in (0.1, 0.05, 0.1):
        monkeypatch.setitem(globals(), "DAMPING", damping)
        np.testing.assert_allclose(first_step(method, b, device), damping * b)
    assert len(plans_made) <= 2


def test_a_users_method_that_closes_over_an_array(device, plans_made):
    b, weights = random_vector(9), np.linspace(0.05, 0.1, 9)
    method, other = Richardson(lambda: weights), weights[::-1].copy()
    np.testing.assert_allclose(first_step(method, b, device), weights * b)
    weights /= 2
    np.testing.assert_allclose(first_step(method, b, device), weights * b)
    np.testing.assert_allclose(first_step(Richardson(lambda: other), b, device), other * b)
    assert len(plans_made) == 1


def test_the_cache_is_bounded_and_a_solver_outlives_its_plans_place_there(uncompiled, plans_made, monkeypatch):
    monkeypatch.setattr(plan_cache.plans, "_most", 3)
    A, b = line(9, 9.0), random_vector(9)
    with itersolve.Solver(A, device="cpu") as solver:
        for damping in np.linspace(0.01, 0.1, 5).tolist():
            first_step(Richardson(lambda damping=damping: damping), b, "cpu")
        assert (len(plans_made), len(plan_cache.plans)) == (6, 3)
        assert check(solver.solve(b), A, b).converged
        solver.update(2 * A)
        assert check(solver.solve(b), 2 * A, b).converged


def test_what_was_used_longest_ago_goes_first():
    recent = Recent(2)
    values = [recent.get(key, lambda number=number: number) for number, key in enumerate("abacab", 1)]
    assert values == [1, 2, 1, 4, 1, 6]


def test_threads_that_miss_together_all_get_one_value():
    recent, all_making = Recent(2), threading.Barrier(4, timeout=30)
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda _: recent.get("key", lambda: [all_making.wait()]), range(4)))
    assert all(value is values[0] for value in values)


def test_threads_that_plan_together_each_solve_their_own_matrix(where, plans_made):
    together, interval = threading.Barrier(4, timeout=300), sys.getswitchinterval()

    def work(number):
        together.wait()
        for step in range(5):
            A, b = system("csr", more_rows=number)
            solved(scaled(A, 1 + number + 4 * step), b, device=where)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert len(plan_cache.plans) == 1


def data_of(solver):
    """Weak references to the memory of every array that its plan is bound to."""
    values = solver._chain.latest.engine.bindings.values
    on_host = [array if array.base is None else array.base for array in values if isinstance(array, np.ndarray)]
    return list(map(weakref.ref, on_host + [array._owner for array in values if isinstance(array, GpuArray)]))


@pytest.mark.parametrize("case", ["csr", "long rows", "chebyshev", "closure"])
def test_the_cache_keeps_no_matrix_alive(device, plans_made, case):
    A, b = system(case if case in STORAGES else "table")
    weights = [np.full(len(b), 0.1)]
    options = {"chebyshev": {"M": "chebyshev"}, "closure": {"method": Richardson(lambda: weights[0])}}.get(case, {})
    solver = itersolve.Solver(A, rtol=1e-2, device=device, **options)
    solver.solve(b)
    references = [*data_of(solver), weakref.ref(A), weakref.ref(weights.pop())]
    assert len(references) > 4
    del solver, A
    gc.collect()
    assert len(plan_cache.plans) == 1
    assert [reference() for reference in references if reference() is not None] == []
