"""Which arrays a kernel writes, and the refusal of those that cannot take it."""

import copy
import gc
import pickle
import weakref
from collections import namedtuple

import numpy as np
import pytest

pytest.importorskip("numba_cuda")
from numba import cuda

import itersolve
from itersolve.gpu.device import get_device
from itersolve.gpu.memory import DeviceMemory
from itersolve.gpu.stream import Stream
from itersolve.loops.writes import kernel_writes
from tests.judge import line

Pair = namedtuple("Pair", "first second")


@cuda.jit(device=True)
def row_of(array, i):
    return array[i]


@cuda.jit(device=True)
def put(row, value):
    row[0] = value


def assigns(a, b):
    total = b[0, 0]
    total += b[0][1] * len(b) + b.shape[0]
    a[0, 0] = abs(total)


def through_views(a, b):
    i = cuda.grid(1)
    part = a[i:, 1]
    for value in b[i, :]:
        part[0] = value


def through_rows(a, b):
    for row in a.T:
        row[0] = b[0, 0]


def through_functions(a, b):
    put(row_of(a, 0), row_of(b, 0)[1])


def atomically(a, b):
    cuda.atomic.add(a, (0, 0), b[0, 0])


def through_tuples(a, b):
    source, target = pair = (b, a)
    target[0, 0] = pair[0][0, 0] + source[1, 1]


@pytest.mark.parametrize(
    "kernel", [assigns, through_views, through_rows, through_functions, atomically, through_tuples]
)
def test_only_the_array_that_is_written_is_found(kernel):
    writes = kernel_writes(cuda.jit(kernel), ("a", "b"), {"a": 2, "b": 2})
    assert writes.certain == writes.possible == {"a"}


def test_tuples_choices_and_code_that_cannot_be_read():
    def kernel(pair, c, d, e):
        (pair.second if c[0] else d)[0] = pair.first[0]
        np.sin(c[1], e)

    writes = kernel_writes(cuda.jit(kernel), (Pair("a", "b"), "c", "d", "e"), dict.fromkeys("abcde", 1))
    assert (writes.certain, writes.possible) == ({"b", "d"}, {"b", "d", "e"})


@cuda.jit
def double(target, source):
    target[0] = 2 * source[0]


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "add",
    [
        lambda loop, target, source: loop.add(double, 1, 1, (target, source)),
        lambda loop, target, source: loop.copy(target, source),
        lambda loop, target, source: loop.fill(target, 1.0),
        lambda loop, target, source: (loop.fill(source, 1.0), loop.swap(source, target)),
    ],
    ids=["kernel", "copy", "fill", "swap"],
)
def test_a_read_only_array_is_refused_where_it_is_written(card, add):
    with itersolve.Loop(unroll=1) as loop:
        add(loop, itersolve.Param("target"), np.ones(1))
        with pytest.raises(ValueError, match=r"Param\('target'\) is read-only, and (stage 1 .*|a swap) writes to it"):
            loop.run({"target": read_only(np.zeros(1))}, maxiter=1)
        loop.run({"target": (target := np.zeros(1))}, maxiter=1)
        assert target[0] > 0


def test_a_read_only_device_array_can_only_be_read(simulated):
    fixed, free = simulated.to_device(np.ones(1)), simulated.to_device(np.zeros(1))
    read_only(fixed.entries)
    with itersolve.Graph() as graph:
        graph.kernel(double, 1, 1, (itersolve.Param("target"), itersolve.Param("source")))
        with graph.instantiate() as instance:
            instance.launch({"target": free, "source": fixed})
            with pytest.raises(ValueError, match="read-only, and node 1"):
                instance.launch({"target": fixed, "source": free})
    with itersolve.Solver(np.eye(1), unroll=1) as solver, pytest.raises(ValueError, match="out is read-only"):
        solver.solve(free, out=fixed)
    assert (fixed.entries[0], free.entries[0]) == (1, 2)


def test_a_masked_array_is_refused_wherever_it_is_given():
    masked = np.ma.masked_greater(np.arange(4.0), 2)
    for name, call in {
        "out": lambda: itersolve.Solver(line(4), device="cpu").solve(np.ones(4), out=masked),
        "values": lambda: itersolve.Solver(np.eye(2), device="cpu").update(values=masked),
        "argument source of stage 1": lambda: itersolve.Loop().add(double, 1, 1, (np.ones(4), masked)),
        "the target of node 1": lambda: itersolve.Graph().fill(masked, 0),
        r"args\[0\]": lambda: itersolve.Operator(lambda i, u, k: u[i], 4, args=(masked,)),
    }.items():
        with pytest.raises(ValueError, match=f"{name}.* has masked entries"):
            call()


def test_an_uploaded_array_lives_until_its_copy_has_ended(card):
    with get_device(0).context, Stream(get_device(0)) as stream, DeviceMemory(stream, 80) as memory:
        array, back = np.arange(10.0), np.empty(10)
        stream.upload(memory.address, array)
        watched = weakref.ref(array)
        del array
        gc.collect()
        assert watched() is not None
        stream.download(back, memory.address)
        stream.wait("testing")
        assert watched() is None
    np.testing.assert_array_equal(back, np.arange(10.0))


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_what_holds_device_memory_says_that_it_cannot_be_copied(duplicate):
    (graph := itersolve.Graph()).fill(itersolve.Param("array"), 0)
    for thing in (itersolve.Solver(line(4), device="cpu"), itersolve.Loop(), graph.instantiate()):
        with pytest.raises(TypeError, match="cannot be pickled or copied"):
            duplicate(thing)
