"""What a Loop refuses, and how a kernel's failure is reported."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda

import itersolve
from itersolve import Loop, Param
from itersolve.gpu import kernels as loading
from tests import user_kernels as kernels

X, GOOD = np.zeros(4), {"x": np.zeros(4), "amount": 1.0, "threads": 4}


def adder():
    loop = Loop()
    loop.add(kernels.add, 1, Param("threads"), args=(Param("x"), Param("amount")))
    return loop


@pytest.mark.parametrize(
    ("params", "error", "words"),
    [
        ({"x": X, "threads": 4}, ValueError, r"Param\('amount'\) is not bound"),
        ({"x": X, "threads": 4, "amuont": 1.0}, ValueError, "Is 'amuont' a misspelling"),
        (GOOD | {"tol": 1}, ValueError, "'tol', but there is no such Param"),
        (GOOD | {"amount": X}, TypeError, r"Param\('amount'\) first ran as a scalar of float64.*1-D array"),
        (GOOD | {"amount": 1j}, TypeError, r"Param\('amount'\).*now given a scalar of complex128"),
        (GOOD | {"amount": "1"}, TypeError, r"Param\('amount'\) must be a number or an array, not str"),
        (GOOD | {"x": X.astype("f4")}, TypeError, r"Param\('x'\) first ran as a 1-D array of float64.*float32"),
        (GOOD | {"x": X[:, None]}, TypeError, r"Param\('x'\).*now given a 2-D array"),
        (GOOD | {"threads": 2048}, ValueError, r"block of stage 1 \(add\), Param\('threads'\), must be between 1 and"),
        (GOOD | {"threads": (64, 32)}, ValueError, r"block of stage 1 \(add\).*2,048 threads"),
        (GOOD | {"threads": 4.0}, TypeError, r"Param\('threads'\), must be an integer"),
        ([X], TypeError, "params must be a dict"),
    ],
)
def test_a_bad_binding_is_named_and_the_loop_still_runs(card, params, error, words):
    with adder() as loop:
        loop.run(GOOD, maxiter=1)
        with pytest.raises(error, match=words):
            loop.run(params, maxiter=1)
        assert loop.run(GOOD, maxiter=2).iterations == 2


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda loop: None, ValueError, "has no stages"),
        (lambda loop: loop.add(print, 1, 1), TypeError, "stage 1 must be a function decorated with numba.cuda.jit"),
        (lambda loop: loop.add(kernels.add, 1, 1, args=(X,)), TypeError, r"takes 2 arguments \(x, amount\)"),
        (lambda loop: loop.add(kernels.reverse, 1, 1, args=X), TypeError, r"write args=\(x,\)"),
        (lambda loop: loop.add(kernels.add, 1, 1, args=([1], 1)), TypeError, "argument x of stage 1.*not list"),
        (lambda loop: loop.add(kernels.add, 1, 1025, args=(X, 1)), ValueError, r"block of stage 1 \(add\)"),
        (lambda loop: loop.add(kernels.add, 0, 1, args=(X, 1)), ValueError, r"grid of stage 1 \(add\)"),
        (lambda loop: loop.add(kernels.add, lambda n: n + 1, 1, args=(X, 1)), ValueError, r"Param\('n'\) is not bound"),
        (lambda loop: loop.add(kernels.reverse, 1, 1, (X,), shared_bytes=10**6), ValueError, "shared_bytes of stage 1"),
        (lambda loop: loop.add(kernels.add_into, 1, 1, args=(X[:3], X[1:])), ValueError, "overlap in host memory"),
        (lambda loop: loop.fill(Loop().stop, 1), ValueError, "loop.stop belongs to another Loop"),
        (lambda loop: loop.fill(X, X), TypeError, "takes a scalar"),
        (lambda loop: loop.fill(1, 1), TypeError, "writes to an array"),
        (lambda loop: loop.fill(np.zeros(2, "i1"), 300), ValueError, "is 300, which a 1-D array of int8 cannot hold"),
        (lambda loop: loop.copy(X, np.zeros(5)), ValueError, r"shape \(4,\).*\(5,\)"),
        (lambda loop: loop.copy(np.zeros(4, int), X), TypeError, "float64, which does not fit in int64"),
        (lambda loop: (loop.fill(X, 0), loop.swap(X, np.zeros(5))), ValueError, "swap takes one shape"),
        (lambda loop: (loop.fill(X, 0), loop.swap(X, np.zeros(4, "f4"))), TypeError, "swap takes two arrays of one"),
        (lambda loop: (loop.fill(X, 0), loop.swap(X, X)), ValueError, "are the same"),
        (lambda loop: (loop.close(), loop.fill(X, 0)), ValueError, "this Loop is closed"),
        (lambda loop: (loop.fill(X, 0), loop.close()), ValueError, "this Loop is closed"),
    ],
)
def test_a_bad_loop_is_refused(card, build, error, words):
    with Loop() as loop, pytest.raises(error, match=words):
        build(loop)
        loop.run(maxiter=1)


def test_options_are_checked():
    for options, words in (({"mode": "persistent"}, "not for a Loop"), ({"device": "cpu"}, "device must be")):
        with pytest.raises(ValueError, match=words):
            Loop(**options)
    with pytest.raises(TypeError, match="stream must be"):
        Loop(stream="default")
    with pytest.raises(ValueError, match="would never end"):
        adder().run(GOOD)


def test_a_declared_type_converts_scalars_that_fit(card):
    x = np.zeros(1)
    with Loop() as loop:
        loop.add(kernels.add, 1, 1, args=(x, Param("amount", np.int16)))
        loop.run({"amount": 3.0}, maxiter=1)
        for bad in (0.5, 40_000):
            with pytest.raises(TypeError, match=r"Param\('amount'\) is declared as a scalar of int16"):
                loop.run({"amount": bad}, maxiter=1)
    assert x[0] == 3


@pytest.fixture
def compiling(simulated, cubin, monkeypatch):
    """The simulated GPU, with every kernel put through the real compiler as well. Its value lists their code."""
    made = []

    def both(name, real):
        def make(*args):
            made.append(real(*args))
            return getattr(simulated, name)(*args)

        monkeypatch.setattr(loading, name, make)

    for name, real in REAL_COMPILERS.items():
        both(name, real)
    return made


REAL_COMPILERS = {"kernel_code": loading.kernel_code, "wrapper_code": loading.wrapper_code}


def test_every_kind_of_stage_compiles(compiling):
    loop, volumes = Loop(), [np.zeros((2, 2, 2)) for _ in range(3)]
    loop.fill(volumes[0], Param("start"))
    loop.copy(volumes[1], volumes[0])
    loop.add(kernels.add_coordinates, (1, 1, 1), (2, 2, 1), args=(volumes[2], (1, 2.0, Param("k"))))
    loop.add(kernels.total, 1, 2, args=(np.zeros(2, int), np.zeros(1, int)))
    loop.swap(*volumes[:2])
    loop.swap(*volumes[1:])
    loop.run({"start": 1, "k": 1.0}, maxiter=1)
    assert len(compiling) == 6
    loop.add(kernels.store_scalars, 1, 1, args=(np.zeros(4, complex), Param("yes"), np.int8(1), 1j, Param("z")))
    loop.run({"start": 1, "k": 1.0, "z": np.complex64(1), "yes": True}, maxiter=1)
    assert len(compiling) == 7
    loop.add(kernels.add_and_insist, 1, 1, args=(kernels.Settings(1, np.zeros(1)), 3))
    loop.run({"start": 1, "k": 1.0, "z": np.complex64(1), "yes": True}, maxiter=1)
    assert len(compiling) == 9


def test_a_kernel_that_does_not_compile_names_its_stage_and_fixes_no_type(compiling):
    with adder() as loop:
        with pytest.raises(TypeError, match=r"stage 1 \(add\) does not compile with Param\('x'\): a scalar of int64"):
            loop.run(GOOD | {"x": 1}, maxiter=1)
        assert loop.run(GOOD, maxiter=1).iterations == 1


def test_a_kernels_own_options_reach_the_compiler(compiling):
    def divide(x, by):
        x[0] /= by

    def cubin_with(**options):
        with Loop() as loop:
            loop.add(cuda.jit(**options)(divide), 1, 2, args=(np.ones(1, "f4"), np.float32(3)))
            before = len(compiling)
            loop.run(maxiter=1)
        return compiling[before][0]

    plain = cubin_with()
    assert len(cubin_with(fastmath=True)) < len(plain)
    assert b".debug_line" in cubin_with(lineinfo=True) and b".debug_line" not in plain


def test_a_grid_barrier_is_refused(compiling):
    @cuda.jit
    def meet(x):
        cuda.cg.this_grid().sync()

    with Loop() as loop, pytest.raises(TypeError, match=r"(?s)stage 1 \(meet\).*grid-wide barrier"):
        loop.add(meet, 1, 1, args=(X,))
        loop.run(maxiter=1)


FAULT = """
import numpy, itersolve
from tests import user_kernels
loop = itersolve.Loop(mode={mode!r})
loop.add(user_kernels.add, 1, 4, args=(numpy.zeros(4), 1.0))
loop.add(user_kernels.reach_outside, 1, 4, args=(numpy.zeros(4), loop.iteration, {when}))
loop.add(user_kernels.add, 1, 4, args=(numpy.zeros(4), 1.0))
loop.run(maxiter=9)
"""


@pytest.mark.parametrize(
    ("mode", "when", "words"),
    [
        ("auto", 0, "stage 2 (reach_outside) failed"),
        ("plain", 5, "stage 2 (reach_outside) failed"),
        ("captured", 5, "stage 2 (reach_outside), stage 3 (add) failed after the first iteration, and mode='plain'"),
    ],
)
def test_a_fault_names_its_stage(card, mode, when, words):
    program = FAULT.format(mode=mode, when=when)
    if card:  # the process cannot use CUDA afterwards
        setup = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})"
        message = subprocess.run([sys.executable, "-c", setup + program], capture_output=True, text=True).stderr
    else:
        with pytest.raises(itersolve.Error) as caught:
            exec(program, {})
        message = str(caught.value)
        del caught
    assert words in message
    assert "outside an array" in message


@pytest.mark.gpu
def test_an_exception_in_a_debug_kernel_ends_the_loop_and_names_its_stage():
    @cuda.jit(debug=True, opt=False)
    def watch(x, limit):
        if x[0] > limit:
            raise ValueError("too large")

    x = np.zeros(1)
    with Loop() as loop:
        loop.add(kernels.add, 1, 1, args=(x, 1.0))
        loop.add(watch, 1, 1, args=(x, Param("limit")))
        with pytest.raises(itersolve.Error, match=r"stage 2 \(watch\) raised ValueError: too large"):
            loop.run({"limit": 2.5}, maxiter=100)
        assert x[0] == 3
        assert loop.run({"limit": 1e9}, maxiter=100).iterations == 100

    graph, ones = itersolve.Graph(), cuda.to_device(np.ones(1))
    graph.kernel(watch, 1, 1, args=(ones, 5.0), name="innocent")
    graph.kernel(watch, 1, 1, args=(ones, Param("limit")), name="guilty")
    with graph.instantiate() as instance:
        with pytest.raises(itersolve.Error, match=r"node 2 \(guilty\) raised ValueError"):
            instance.launch({"limit": 0.0})
        instance.launch({"limit": 2.0})


@pytest.mark.gpu
def test_launch_bounds_a_declared_signature_and_linked_code_are_kept():
    twice = cuda.declare_device("twice", "float32(float32)")
    linked = cuda.CUSource('extern "C" __device__ int twice(float* out, float v) { *out = 2 * v; return 0; }')

    @cuda.jit("void(float64[:], float32)", launch_bounds=64, link=[linked])
    def store(x, value):
        x[0] = twice(value) + value

    x = cuda.to_device(np.zeros(1))
    store[1, 1](x, 1)  # a kernel that has been launched in the usual way still works
    with Loop() as loop:
        loop.add(store, 1, Param("threads"), args=(x, 0.1))
        loop.run({"threads": 64}, maxiter=1)
        with pytest.raises(ValueError, match=r"block of stage 1 \(store\) has 128 threads.*at most 64"):
            loop.run({"threads": 128}, maxiter=1)
    assert x.copy_to_host()[0] == np.float32(0.1) * 3
