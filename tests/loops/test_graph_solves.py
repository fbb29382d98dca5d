"""A solve as a node of a Graph."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from itersolve import ConvergenceWarning, Graph, Param, Solver
from itersolve.gpu.device import get_device
from itersolve.gpu.stream import Stream
from tests import user_kernels as kernels
from tests.judge import line, random_vector
from tests.loops.test_solves import assert_solves, each_kind

A, B = line(4, 9.0), random_vector(4)


@each_kind
def test_it_runs_between_kernels_with_the_values_of_each_launch(cooperative, to_device, kind):
    values, x, y = to_device(A.data), to_device(np.zeros(4)), to_device(np.zeros(4))
    with Solver(A, method="cg", M="jacobi", mode=kind, device="cuda") as solver, Graph() as graph:
        graph.kernel(kernels.add_into, 3, 4, args=(values, to_device(A.data)))
        graph.solve(solver, Param("b"), out=x, values=values, rtol=Param("rtol"))
        graph.solve(solver, x, out=y, after=(), name="again")  # it follows its solver's first all the same
        assert 'label="again"' in graph.to_dot()
        with graph.instantiate() as instance:
            for factor in (2, 3):
                instance.launch({"b": to_device(factor * B), "rtol": 1e-9})
                assert_solves(factor * A, factor * B, x, 1e-9)
                assert_solves(factor * A, x.copy_to_host(), y)
            profile = instance.profile({"b": to_device(B), "rtol": 1e-9})
            assert [stage.name for stage in profile] == ["add_into", "solve", "again"]
        assert_solves(4 * A, B, solver.solve(B).x)


def test_an_instance_follows_an_update_and_refuses_a_closed_solver(card, to_device):
    x = to_device(np.zeros(4))
    with Solver(A, method="cg", device="cuda") as solver, Graph() as graph:
        graph.solve(solver, to_device(B), out=x)
        with graph.instantiate() as instance:
            solver.update(2 * A)
            instance.launch()
            assert_solves(2 * A, B, x)
            solver.close()
            with pytest.raises(ValueError, match=r"node 1 \(solve\): this Solver is closed"):
                instance.launch()


def test_the_wait_warns_of_a_failure_in_any_launch(card, to_device):
    b, x = to_device(np.full(4, np.inf)), to_device(np.zeros(4))
    with Solver(A, method="cg", device="cuda") as solver, Graph() as graph:
        graph.solve(solver, b, out=x)
        graph.copy(b, to_device(B))
        with graph.instantiate() as instance:
            for _ in range(2):
                instance.launch(stream=0)
            with pytest.warns(ConvergenceWarning, match=r"node 1 \(solve\) failed in 1 of 2 launches.*NON_FINITE"):
                instance.wait()
            instance.launch()
    assert_solves(A, B, x)


@each_kind
def test_the_device_can_launch_only_a_persistent_one(cooperative, to_device, kind):
    x = to_device(np.zeros(4))
    with Solver(A, method="cg", mode=kind, device="cuda") as solver, Graph() as inner, Graph() as outer:
        inner.solve(solver, to_device(B), out=x)
        outer.device_launch(inner, "tail")
        if kind == "persistent":
            with outer.instantiate() as instance:
                instance.launch()
            assert_solves(A, B, x)
        else:
            with pytest.raises(
                ValueError, match=r'cannot hold its WHILE node\. Make its Solver with mode="persistent"'
            ):
                outer.instantiate()


def test_launches_that_share_a_solvers_values_follow_each_other(card, to_device):
    with Solver(A, method="cg", M="jacobi", device="cuda") as solver, Graph() as graph:
        graph.solve(solver, to_device(B), out=Param("x"), values=Param("values"))
        given = [{"x": to_device(0 * B), "values": to_device(factor * A.data)} for factor in (2, 5)]
        with graph.instantiate() as first, graph.instantiate() as second, ThreadPoolExecutor(2) as pool:
            for _ in range(3):
                list(pool.map(lambda instance, params: instance.launch(params), (first, second), given))
                assert_solves(2 * A, B, given[0]["x"])
                assert_solves(5 * A, B, given[1]["x"])


def test_the_solver_waits_for_a_launch_that_brings_it_values(card, to_device):
    with Solver(A, method="cg", M="jacobi", device="cuda") as solver, Graph() as graph:
        graph.host(lambda: time.sleep(0.1))
        graph.solve(solver, to_device(B), out=to_device(0 * B), values=to_device(2 * A.data))
        with graph.instantiate() as instance, get_device(0).context, Stream(get_device(0)) as stream:
            instance.launch(stream=int(stream.handle))
            assert_solves(2 * A, B, solver.solve(B).x)


def test_graphs_that_run_apart_cannot_share_new_values(cooperative, to_device):
    with Solver(A, method="cg", mode="persistent", device="cuda") as solver, Graph() as graph, Graph() as fired:
        fired.solve(solver, to_device(B), out=to_device(0 * B))
        graph.device_launch(fired)
        graph.solve(solver, to_device(B), out=to_device(0 * B), values=to_device(A.data))
        with pytest.raises(ValueError, match="use a Solver for each"):
            graph.instantiate().launch()


def test_host_arrays_are_refused(simulated):
    with Solver(A, device="cuda") as solver, Graph() as graph:
        graph.solve(solver, B, out=simulated.to_device(np.zeros(4)))
        with pytest.raises(TypeError, match=r"b of node 1 \(solve\) is in host memory"):
            graph.instantiate()
