"""Which arrays a kernel writes, and the refusal of those that cannot take it."""

import cmath
import copy
import gc
import math
import pickle
import weakref
from collections import namedtuple

import numpy as np
import pytest

pytest.importorskip("numba_cuda")
from numba import cuda, float32, literal_unroll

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


@cuda.jit(device=True)
def put_second(i, *arrays):
    arrays[1][i, 0] = arrays[0][i, 0]


@cuda.jit(device=True)
def put_at(source, target, i=0):
    target[i, i] = source[i, i]


def writes_of(body):
    """Of a kernel with that body, and the 2-D arrays a and b."""
    namespace = {"cmath": cmath, "math": math, "float32": float32, "literal_unroll": literal_unroll, **globals()}
    namespace |= {"grid": cuda.grid, "atomic": cuda.atomic, "REST": slice(1, None), "foreign": lambda *args: None}
    exec("def kernel(a, b):\n    " + body.replace("\n", "\n    "), namespace)
    return kernel_writes(cuda.jit(namespace["kernel"]), ("a", "b"), {"a": 2, "b": 2})


@pytest.mark.parametrize(
    "body",
    [
        "def put(i): a[i, 0] = b[i, 0]\nput(cuda.grid(1))",
        "def put(to, source): to[0] = source[0]\nput(a[0], b[0])",
        "def outer(i):\n    def inner(): a[i, 0] = b[i, 0]\n    inner()\nouter(0)",
        "row = a[0, ...]; row[0] = b[0, 0]",
        "a[None, 0][0][0] = b[0, 0]",
        "a[None][0, 0][0] = b[0, 0]",
        "a[0, REST][0] = b[0, 0]",
        "a[0]['field'][0][0] = a[0].other[0][0] = b[0, 0]",
        "p = cuda.grid(2); s = b[p]; p = 0; a[p][0] = s",
        "put_second(0, b, a)",
        "put_second(*(0, b), a)",
        "pair = b, a; put_at(*pair)",
        "put_at(target=a, source=b)",
        "(b, a)[1:][0][0, 0] = 1",
        "pair = (b,); both = pair + (a,); both[-1][0, 0] = 1",
        "Pair(b, a).second[0, 0] = 1",
        "a.reshape(1, 1, 1)[0][0][0] = b.ravel()[0]",
        "for i, row in enumerate(b): a[i, 0] = row[0]",
        "for to, source in zip(a, b): to[0] = source[0]",
        "for each in literal_unroll((a, a.T)): each[0, 0] = b[0, 0]",
        "atomic.add(a, (0, 0), b[0, 0])",
        "p = cuda.grid(2); a[p] = math.sqrt(b[p])",
        "p = cuda.grid(2); a[p] = b[p].conjugate()",
        "p = grid(2); s = b[p]; s += 1; a[p] = foreign(b[p])",
        "i, j = cuda.grid(2); a[i, j] = foreign(b[i, j], b[0, 0], b[cuda.threadIdx.x, -1])",
        "p = b.shape; a[p] = cmath.exp(b[p]) + np.float32(b[p]) + float32(b[p]) + complex(b[p])",
        "a[0, 0] = b.sum() + b[0].max() + np.sum(b) + np.dot(b[0], b[1]) + b[0].dot(b[1])",
        "a[0, :] = b[0, :] + np.sin(b[1])",
        "local = cuda.local.array(2, float32); local[:] = b[0]; a[0, 0] = local[0]",
    ],
)
def test_a_write_is_followed_and_a_read_is_not_taken_for_one(body):
    writes = writes_of(body)
    assert writes.certain == writes.possible == {"a"}


@pytest.mark.parametrize(
    "body",
    [
        "[a][0][0, 0] = b[0, 0]",
        "{0: a}[0][0, 0] = b[0, 0]",
        "held = [None]; held[0] = a; held[0][0, 0] = b[0, 0]",
        "def put(): a[0, 0] = 1\nforeign(put)",
        "foreign(*a)",
        "a.fill(b[0, 0])",
        "foreign(a.ctypes.data)",
        "row = a[0]; row += b[0]",
        "np.add(b, b, a)",
        "b.sum(0, out=a[0])",
        "((a,) * 2)[1][0, 0] = 1",
        "(a, a)[b.ndim :][0][0, 0] = 1",
        "t = (a,)\nwhile b[0, 0]: t = (t,)",
        "t = (a,)\nwhile b[0, 0]: t += t",
        "yield a",
    ],
)
def test_what_cannot_be_followed_may_be_written(body):
    assert writes_of(body).possible == {"a"}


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
