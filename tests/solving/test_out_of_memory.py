"""Every allocation can fail. It says how much was needed and free, and the next solve works."""

import gc
import itertools
import re

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

import itersolve
from itersolve import Loop, Param
from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.device import get_device
from itersolve.gpu.stream import spare_streams
from itersolve.methods import GMRES
from tests import user_kernels as kernels
from tests.judge import check, line, random_vector
from tests.simulated_driver import RESULT, SimulatedArray

A, B = line(4, 30.0), random_vector(4)
OPTIONS = {"method": "cg", "M": "jacobi", "device": "cuda", "maxiter": 1, "unroll": 1, "warn": False}
NEEDED_AND_FREE = r"cuda:0 has ([\d,]+) bytes free, and ([\d,]+) more are needed"


def free_and_needed(raised):
    return [int(number.replace(",", "")) for number in re.search(NEEDED_AND_FREE, str(raised.value)).groups()]


@pytest.fixture
def pooled(simulated):
    simulated.attributes["MEMORY_POOLS_SUPPORTED"] = 1
    return simulated


def each_failure(simulated, function, action, words=NEEDED_AND_FREE):
    """Fails a driver function from its first call on, then from its second, until the action succeeds."""
    working = getattr(simulated, function)
    for allowed in itertools.count():
        calls = iter(range(allowed))

        def failing(*args, calls=calls):
            return (RESULT.CUDA_ERROR_OUT_OF_MEMORY, 0) if next(calls, None) is None else working(*args)

        setattr(simulated, function, failing)
        try:
            action()
            break
        except MemoryError as error:
            assert re.search(words, str(error))
        finally:
            setattr(simulated, function, working)
        yield
    assert allowed


@pytest.fixture(autouse=True)
def quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("function", ["cuMemAlloc", "cuModuleLoadData", "cuGraphInstantiate"])
def test_set_up(pooled, function):
    words = NEEDED_AND_FREE if function == "cuMemAlloc" else r"ran out of memory while .* with [\d,]+ bytes free"
    for _ in each_failure(pooled, function, lambda: itersolve.Solver(A, **OPTIONS).close(), words):
        assert not pooled.allocations
        assert not pooled.pooled  # so other libraries can have it
    check(itersolve.solve(A, B, **OPTIONS), A, B)


def test_a_failed_set_up_names_all_that_it_needs(pooled):
    """Once the matrix is stored. Until then its format, and so the whole need, is unknown."""
    A = line(2000)
    with itersolve.Solver(A, **OPTIONS):
        whole = sum(map(len, pooled.allocations.values()))
    while spare := spare_streams[get_device(0)]:  # the simulator frees only once something waits for the stream
        spare.pop().close()
    pooled.capacity = whole - 6 * 8 * 2000  # six vectors short
    with pytest.raises(MemoryError) as raised:
        itersolve.Solver(A, **OPTIONS)
    free, needed = free_and_needed(raised)
    pooled.capacity += needed - free
    assert 0 <= pooled.capacity - whole < 8 * 2000  # sizes are rounded up, and some frees are still queued
    itersolve.Solver(A, **OPTIONS).close()


@pytest.mark.parametrize("call", ["pattern", "values", "solve_many", "another type"])
def test_a_solver_stays_as_it_was(pooled, call):
    full = line(4, 40.0) + itersolve.gallery.poisson2d(2)
    with itersolve.Solver(A.astype("f"), **OPTIONS) as solver:
        b = B.astype("f")
        expected = solver.solve(b).x
        action = {
            "pattern": lambda: solver.update(full),
            "values": lambda: solver.update(values=pooled.to_device(2 * A.data)),
            "solve_many": lambda: solver.solve_many(np.array([b, b]), values=np.array([A.data, 2 * A.data])),
            "another type": lambda: solver.solve(B),
        }[call]
        for number, _ in enumerate(each_failure(pooled, "cuMemAlloc", action)):
            if number % 4 == 0:  # the simulator is slow, and damage would last
                np.testing.assert_array_equal(solver.solve(b).x, expected)


def test_a_loop_leaves_its_arrays_alone(pooled):
    x, y = np.zeros(4), np.ones(4)
    with Loop() as loop:
        loop.add(kernels.add_into, 1, 4, args=(Param("x"), Param("y")))
        for _ in each_failure(pooled, "cuMemAlloc", lambda: loop.run({"x": x, "y": y}, maxiter=2)):
            assert not x.any()
    assert x.tolist() == [2] * 4


def test_what_the_pool_keeps_and_garbage_holds_is_used_first(pooled):
    cycle = [itersolve.Solver(A, **OPTIONS)]
    pooled.capacity -= pooled.cuMemGetInfo()[1]
    cycle.append(cycle)
    del cycle
    check(itersolve.solve(A, B, **OPTIONS), A, B)


@pytest.mark.parametrize(
    "error", [MemoryError(), RuntimeError("CUDA out of memory."), OSError("CUDA_ERROR_OUT_OF_MEMORY")]
)
def test_the_result(pooled, monkeypatch, error):
    def fail(self):
        raise error

    with itersolve.Solver(A, **OPTIONS) as solver:
        with monkeypatch.context() as patch, pytest.raises(MemoryError) as raised:
            patch.setattr(SimulatedArray, "__array_namespace__", fail)
            solver.solve(pooled.to_device(B))
        assert free_and_needed(raised)[1] == B.nbytes
        np.testing.assert_array_equal(solver.solve(pooled.to_device(B)).x.copy_to_host(), solver.solve(B).x)


@pytest.mark.gpu
def test_on_a_card():
    """The basis takes 330 GB, and a vector 80 MB."""
    n, gpu = 10_000_000, get_device(0)
    with pytest.raises(MemoryError) as raised:
        itersolve.Solver(line(n), method=GMRES(restart=4096), device="cuda", mode="plain")
    free, needed = free_and_needed(raised)
    assert free <= gpu.total_memory < needed
    check(itersolve.solve(A, B, **OPTIONS), A, B)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch", "numba.cuda"])
def test_the_result_on_a_card(library):
    module = pytest.importorskip(library)
    b = module.tensor(B, device="cuda") if library == "torch" else getattr(module, "to_device", None) or module.asarray
    b = b(B) if callable(b) else b
    with pytest.raises(MemoryError) as raised:
        DeviceArray(b, "b").new_like(B.dtype, (1 << 40,))
    assert free_and_needed(raised)[1] == 8 << 40
    assert itersolve.solve(A, b, **OPTIONS | {"maxiter": 10}).converged
