"""submit, streams, cancellation, and giving memory back."""

import _thread
import itertools
import os
import threading
import time
from concurrent.futures import CancelledError

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda

import itersolve
from itersolve import Loop, Param
from itersolve.gpu import device, driver
from tests import user_kernels as kernels
from tests.judge import line, random_vector
from tests.loops.test_loop import assert_as_python, each_mode, fresh_arrays, three_stages


def wait_until(condition):
    deadline = time.perf_counter() + 30
    while not condition():
        assert time.perf_counter() < deadline
        time.sleep(0.001)


@each_mode
def test_cancel_leaves_a_whole_number_of_iterations_and_the_loop_runs_again(card, to_device, mode):
    with three_stages(3, 2, mode=mode, unroll=3) as loop:
        arrays = fresh_arrays(3, np.array)
        handle = loop.submit(arrays | {"last": -1})
        with pytest.raises(TimeoutError):
            handle.result(timeout=0.05)
        assert not handle.done()
        assert handle.cancel()
        assert handle.done()
        with pytest.raises(CancelledError):
            handle.result()
        assert_as_python(arrays, 3, arrays["log"][0])

        arrays = fresh_arrays(3, to_device)
        again = loop.submit(arrays | {"last": 3})
        handle.cancel()  # does not reach the later run
        assert again.result().iterations == 3
        assert not again.cancel()
        assert_as_python(arrays, 3, 3)


def test_ctrl_c_between_two_launches_still_ends_the_iteration(simulated):
    launch, calls = simulated.cuLaunchKernel, itertools.count(1)

    def interrupted(*args):
        status = launch(*args)
        if next(calls) == 10:
            raise KeyboardInterrupt
        return status

    simulated.cuLaunchKernel, arrays = interrupted, fresh_arrays(3, np.array)
    with three_stages(3, 2, mode="plain") as loop, pytest.raises(KeyboardInterrupt):
        loop.run(arrays | {"last": -1})
    assert_as_python(arrays, 3, 3)


def test_closing_cancels(card):
    with three_stages(3, 2) as loop:
        handle = loop.submit(fresh_arrays(3, np.array) | {"last": -1})
    with pytest.raises(CancelledError):
        handle.result()


@pytest.mark.gpu
@each_mode
@pytest.mark.parametrize("how", ["cancel", "ctrl-c"])
def test_a_loop_of_slow_kernels_ends_within_a_second(mode, how):
    with Loop(mode=mode, unroll=256) as loop:
        loop.add(kernels.spin, 1, 1, args=(np.zeros(1), 3_000_000))  # about 15 ms, so a trip takes seconds
        loop.run(maxiter=1)
        started = time.perf_counter()
        if how == "cancel":
            handle = loop.submit(maxiter=1000)
            time.sleep(0.1)
            assert handle.cancel()
        else:
            threading.Timer(0.1, _thread.interrupt_main).start()
            with pytest.raises(KeyboardInterrupt):
                loop.run(maxiter=1000)
        assert time.perf_counter() - started < 1.1
        assert loop.run(maxiter=2).iterations == 2


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["captured", "conditional", "tail"])
def test_two_loops_on_two_streams_overlap(mode):
    """The second is built, run and closed while the first, which takes many seconds, is under way."""
    with cuda.defer_cleanup(), three_stages(100, 64, mode=mode) as endless, three_stages(100, 64, mode=mode) as short:
        first, second, streams = (
            fresh_arrays(100, cuda.to_device),
            fresh_arrays(100, cuda.to_device),
            (cuda.stream(), cuda.stream()),
        )
        short.run(fresh_arrays(100, cuda.to_device) | {"last": 1})
        background = endless.submit(first | {"last": -1}, maxiter=2_000_000, stream=streams[0])
        assert short.submit(second | {"last": 500}, stream=streams[1]).result(timeout=10).iterations == 500
        short.close()
        assert not background.done()
    assert_as_python(second, 100, 500)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["numba", "cupy", "torch", "cuda.core", "handle"])
@pytest.mark.parametrize("mode", ["conditional", "tail"])
def test_a_submitted_loop_takes_its_place_on_the_callers_stream(library, mode):
    if library == "cupy":
        stream = pytest.importorskip("cupy").cuda.Stream(non_blocking=True)
    elif library == "torch":
        stream = pytest.importorskip("torch").cuda.Stream()
    elif library == "cuda.core":
        (gpu := pytest.importorskip("cuda.core").Device()).set_current()
        stream = gpu.create_stream()
    else:
        stream = cuda.stream()
    handle = itersolve.gpu.stream.stream_handle(stream)
    x, same = cuda.to_device(np.zeros(1)), cuda.external_stream(handle)
    kernels.add_into[1, 1](x, x)
    with Loop(mode=mode, stream=handle if library == "handle" else stream) as loop:
        loop.add(kernels.add, 1, 1, args=(x, 1.0))
        loop.run(maxiter=1)
        kernels.spin[1, 1, same](x, 10_000_000)  # slowly takes x to 1000
        submitted = loop.submit(maxiter=5000)
        kernels.add_into[1, 1, same](x, x)
        same.synchronize()
        submitted.result()
    assert x.copy_to_host()[0] == pytest.approx(12_000)


@pytest.mark.parametrize("named_by", ["the array", "the caller"])
def test_work_follows_the_stream_that_makes_its_input(simulated, named_by):
    def unfinished():
        array = simulated.to_device(np.zeros(3))
        array.stream = 7 if named_by == "the array" else None
        simulated.queue(7, lambda: array.entries.fill(4))
        return array

    stream = 7 if named_by == "the caller" else None
    result = itersolve.solve(2 * np.eye(3), unfinished(), method="jacobi", stream=stream)
    assert result.x.copy_to_host().tolist() == pytest.approx([2] * 3)
    with Loop() as loop:
        loop.add(kernels.add, 1, 4, args=(x := unfinished(), 1.0))
        loop.run(maxiter=1, stream=stream)
    assert x.copy_to_host().tolist() == [5] * 3


def test_a_solve_can_be_submitted_and_cancelled_in_every_mode(where):
    A, b = line(20_000), random_vector(20_000)
    for mode in (mode for mode, available in itersolve.capabilities(where).modes.items() if available):
        with itersolve.Solver(A, method="jacobi", mode=mode, warn=False, device=where) as solver:
            handle = solver.submit(b, maxiter=10**9)
            assert not handle.done()
            assert handle.cancel()
            handle = solver.submit(b, maxiter=20)
            wait_until(handle.done)
            np.testing.assert_array_equal(handle.result().x, solver.solve(b, maxiter=20).x)


def test_a_solvers_profile_counts_each_stage(where):
    with itersolve.Solver(line(50), method="cg", device=where) as solver:
        profile = solver.profile(random_vector(50), maxiter=7)
    counts = {"check 1": 2, "start 1": 1, "step 1": 7, "step 2": 7, "finish 1": 1}
    assert {stage.name: stage.count for stage in profile} == counts


def cycle(x):
    loop = Loop()
    loop.add(kernels.add, 1, 4, args=(Param("x"), 1.0))
    loop.run({"x": x}, maxiter=1)


def test_a_dropped_loop_frees_itself_at_once(simulated):
    cycle(np.zeros(4))
    assert not simulated.allocations
    assert not simulated.objects


@pytest.mark.gpu
def test_ten_thousand_cycles_of_create_run_and_drop_leak_no_device_memory():
    """Free memory on the card moves with other processes, so this counts what this one holds."""
    nvml = pytest.importorskip("pynvml")
    x, gpu = np.zeros(4), device.get_device(0)

    def held():
        in_use = driver.api().CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
        processes = nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByIndex(0))
        own = [process.usedGpuMemory for process in processes if process.pid == os.getpid()]
        return int(driver.call("testing", "cuMemPoolGetAttribute", gpu.pool, in_use)), own[0]

    nvml.nvmlInit()
    for _ in range(100):
        cycle(x)
    before = held()
    for _ in range(10_000):
        cycle(x)
    after = held()
    assert x[0] == 10_100
    assert after[0] <= before[0]
    assert after[1] <= before[1]
