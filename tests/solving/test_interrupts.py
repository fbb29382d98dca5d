"""Ctrl-C at any point comes through, and the same call then works."""

import gc
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import itersolve
from itersolve.support import cache
from itersolve.support.interrupts import uninterrupted
from tests.interrupts import PACKAGE, interrupt, places_in
from tests.judge import check, line, random_vector

A, B = line(4, 30.0), random_vector(4)
OPTIONS = {"method": "cg", "M": "jacobi", "maxiter": 1, "warn": False}
# The places tried in each test, evenly spread. Set the variable to 1000 to try them all, which takes minutes.
PLACES = {device: int(os.environ.get("ITERSOLVE_INTERRUPTS", usual)) for device, usual in [("cpu", 16), ("cuda", 4)]}
# The rest only computes, and keeps nothing.
STATEFUL = (
    *(f"solving/{name}" for name in ("solver", "fallback_chain", "compiled_solve", "batch", "vectors", "changes")),
    *(f"support/{name}" for name in ("handles", "interrupts", "cache", "recent")),
    *(f"loops/{name}" for name in ("loop", "body", "guard", "runner", "staging")),
    *(f"backends/cuda/{name}" for name in ("engine", "queue", "rebinding")),
    *(f"backends/cpu/{name}" for name in ("engine", "queue", "native", "rounds")),
    *("backends/engine", "compiler/plan_cache", "operators/linear_operator", "gpu", "modes"),
)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("simulated")
    return request.param


def test_the_stateful_modules_exist():
    """One that is renamed would go untested without a word."""
    assert [name for name in STATEFUL if not any(Path(PACKAGE).glob(f"{name}*"))] == []


def each_interrupt(action, device):
    """Yields after each."""
    action()
    places, count = places_in(action, STATEFUL), 0
    places = places[:: -(-len(places) // PLACES[device])]
    for place in places:
        error = interrupt(action, place)
        count += error is not None
        yield place
    assert count > len(places) / 2 > 1


def in_another_thread(function):
    """So that a lock that this thread has kept shows."""
    results = []
    (thread := threading.Thread(target=lambda: results.append(function()), daemon=True)).start()
    thread.join(30)
    return results[0]


@pytest.mark.parametrize("how", ["solve", "submit", "solve_many"])
def test_during_a_solve(device, how):
    with itersolve.Solver(A, device=device, unroll=1, **OPTIONS) as solver:
        action = {
            "solve": lambda: solver.solve(B),
            "submit": lambda: solver.submit(B).result(),
            "solve_many": lambda: solver.solve_many(np.array([B, -B])),
        }[how]
        expected = action().x
        for place in each_interrupt(action, device):
            assert np.array_equal(in_another_thread(action).x, expected), place


def test_during_set_up_and_close(device):
    def action():
        with itersolve.Solver(A, device=device, mode="captured" if device == "cuda" else "auto", unroll=1, **OPTIONS):
            pass

    for place in each_interrupt(action, device):
        assert gc.isenabled(), place
    check(in_another_thread(lambda: itersolve.solve(A, B, device=device, **OPTIONS)), A, B)


@pytest.mark.parametrize("how", ["matrix", "values", "values where the solver is"])
def test_an_update_happens_whole_or_not_at_all(device, how, request):
    other = line(4, 50.0)
    place = request.getfixturevalue("simulated").to_device if device == "cuda" and "where" in how else np.array
    with itersolve.Solver(A, device=device, mode="plain", **OPTIONS) as solver:

        def update(matrix):
            solver.update(matrix) if how == "matrix" else solver.update(values=place(matrix.data))

        allowed = [solver.solve(B).x.tobytes()]
        update(other)
        allowed.append(solver.solve(B).x.tobytes())
        for where in each_interrupt(lambda: update(other), device):
            found = solver.solve(B).x.tobytes()
            solver.update()  # sets up again from the solver's matrix, which must say the same
            assert found in allowed and found == solver.solve(B).x.tobytes(), where
            update(A)


@pytest.mark.parametrize("call", ["set-up", "update", "solve_many"])
def test_while_a_dropped_array_is_freed(simulated, call):
    """Python swallows an exception in a finalizer, and the memory would be lost with it."""
    with itersolve.Solver(A, device="cuda", mode="plain", **OPTIONS) as solver:
        action = {
            "set-up": lambda: itersolve.Solver(A, device="cuda", mode="plain", **OPTIONS).close(),
            "update": lambda: solver.update(2 * A),
            "solve_many": lambda: solver.solve_many([B, B], values=[A.data, 2 * A.data]),
        }[call]
        action()
        for place in places_in(action, ("gpu/driver",)):
            if place[2] == "release":
                assert interrupt(action, place) is not None, place


def test_the_handler_is_put_back_after_one_at_the_edge_of_an_update():
    with itersolve.Solver(A, device="cpu", **OPTIONS) as solver:
        places = places_in(solver.update, ("solving/solver", "support/interrupts"))
        assert places
        for place in places:
            interrupt(solver.update, place)  # which checks the handler


@pytest.mark.parametrize("mode", ["plain", "conditional"])
def test_during_a_loop(simulated, mode):
    from tests.loops.test_loop import assert_as_python, fresh_arrays, three_stages

    with three_stages(2, 2, mode=mode, unroll=1) as loop:
        arrays = fresh_arrays(2, np.array)

        def action():
            arrays.update(fresh_arrays(2, np.array))
            loop.run(arrays | {"last": 1})

        for _ in each_interrupt(action, "cuda"):
            assert_as_python(arrays, 2, arrays["log"][0])
            action()
            assert_as_python(arrays, 2, 1)


def test_a_compilation_is_finished_and_kept_unless_ctrl_c_is_repeated(monkeypatch, tmp_path):
    def compile_code(interrupts):
        for _ in range(interrupts):
            signal.raise_signal(signal.SIGINT)
        return b"code"

    monkeypatch.setenv("ITERSOLVE_CACHE", str(tmp_path))
    for interrupts, kept in [(2, None), (1, b"code")]:
        with pytest.raises(KeyboardInterrupt):
            cache.compiled("key", lambda: compile_code(interrupts))  # noqa: B023
        assert cache.load("key") == kept
    assert in_another_thread(lambda: cache.compiled("other", lambda: b"other")) == b"other"


def test_inside_numbas_compiler(monkeypatch):
    from numba.core.codegen import CPUCodeLibrary

    def double(i, u):
        return 2 * u[i]

    def interrupted(self):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        self._finalize_final_module()

    operator = itersolve.Operator(double, shape=4)
    monkeypatch.setattr(CPUCodeLibrary, "_finalize_final_module", interrupted)
    with pytest.raises(KeyboardInterrupt):
        itersolve.solve(operator, B, method="cg", device="cpu")
    np.testing.assert_allclose(itersolve.solve(operator, B, method="cg", device="cpu").x, B / 2)


def test_a_second_ctrl_c_passes_through_nested_guards():
    reached = []
    with pytest.raises(KeyboardInterrupt), uninterrupted(unless_repeated=True), uninterrupted(unless_repeated=True):
        for press in range(4):
            reached.append(press)
            signal.raise_signal(signal.SIGINT)
    assert reached == [0, 1]
