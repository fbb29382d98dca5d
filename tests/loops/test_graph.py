"""Graph: typed nodes, dependencies, placeholders, capture and launches from the device."""

import gc
import weakref

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda

import itersolve
from itersolve import Graph, Param
from itersolve.gpu.capture import plain_name
from itersolve.support import cache
from tests import user_kernels as kernels


def adding(x, amount):
    graph = Graph()
    graph.kernel(kernels.add, 1, 4, args=(x, amount))
    return graph


def test_fork_and_join(card, to_device):
    source, result, seen = np.arange(4.0), np.zeros(4), []
    left, right = to_device(np.zeros(4)), to_device(np.zeros(4))
    with Graph() as graph:
        copied = graph.copy(left, source)
        filled = graph.fill(right, 10, after=())
        branches = [
            graph.kernel(kernels.add, 1, 4, args=(left, 1.0), after=copied),
            graph.kernel(kernels.add, 2, 2, args=(right, 100.0), after=[filled]),
        ]
        joined = graph.kernel(kernels.add_into, 1, 4, args=(left, right), after=branches)
        graph.copy(result, left)
        graph.host(lambda array, tag: seen.append((array.tolist(), tag)), args=(result, Param("tag")), name="report")
        assert [node.kind for node in graph._snapshot()] == [
            "copy",
            "fill",
            "kernel",
            "kernel",
            "kernel",
            "copy",
            "host",
        ]
        assert list(joined.after) == branches
        assert {"n2 -> n4;", "n3 -> n4;", 'n4 [label="add_into", shape=box];'} <= set(graph.to_dot().split("\n  "))
        assert "-> n1" not in graph.to_dot()
        instance = graph.instantiate()
    with instance:
        for tag in range(5):
            source += 1
            instance.launch({"tag": tag})
        assert seen == [([112 + tag + k for k in range(4)], tag) for tag in range(5)]
        assert instance.memory_bytes == 64
        profile = instance.profile({"tag": 9})
    assert [stage.name for stage in profile] == ["copy", "fill", "add", "add", "add_into", "copy", "report"]
    assert sum(stage.share for stage in profile) == pytest.approx(1)


def test_instances_bind_placeholders_apart_and_compile_once(card, to_device):
    graph, x = Graph(), Param("x")
    graph.fill(x, Param("start"))
    graph.kernel(kernels.add, lambda x: -(-x.size // 2), 2, args=(x, Param("amount")))
    graph.copy(Param("out"), x)
    with graph.instantiate() as first, graph.instantiate() as second:
        for number, (instance, n) in enumerate([(first, 3), (second, 5), (first, 8), (first, 1), (second, 5)]):
            out, before = np.zeros(n), cache.totals.compilations
            instance.launch({"x": to_device(np.zeros(n)), "start": n, "amount": number / 2, "out": out})
            assert (out == n + number / 2).all()
            assert instance.memory_bytes == 8 * n
            assert number == 0 or cache.totals.compilations == before
        with pytest.raises(ValueError, match=r"Param\('x'\) is not bound"):
            first.launch()


def test_a_child_is_one_node_and_a_snapshot(card, to_device):
    x = to_device(np.ones(4))
    inner, outer = adding(x, Param("amount")), Graph()
    inner.kernel(kernels.add_into, 1, 4, args=(x, x))
    outer.child(inner)
    outer.child(Graph())
    outer.child(inner)
    inner.fill(x, 0)
    with outer.instantiate() as instance:
        instance.launch({"amount": 2.0})
    assert x.copy_to_host().tolist() == [16] * 4
    assert outer.to_dot().count("add_into") == 2


def test_the_device_fires_graphs_and_runs_the_tail_last(card, to_device):
    x, y, z = (to_device(np.zeros(4)) for _ in range(3))
    last, graph, seen = Graph(), adding(x, 1.0), []
    last.kernel(kernels.add_into, 1, 4, args=(x, y))
    last.copy(z, x)
    graph.device_launch(last, "tail")
    graph.device_launch(adding(y, Param("amount")))
    graph.kernel(kernels.add, 1, 4, args=(x, 1.0))
    graph.host(seen.append, args=(1,))
    with graph.instantiate() as instance:
        instance.launch({"amount": 10.0})
        assert z.copy_to_host().tolist() == [12] * 4
        instance.launch({"amount": 20.0})
        assert z.copy_to_host().tolist() == [44] * 4
    assert seen == [1, 1]


def launching(build):
    def add(graph, x):
        build(inner := Graph(), x)
        graph.device_launch(inner)

    return add


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (launching(lambda g, x: g.copy(x, np.zeros(4))), ValueError, r"node 1 \(copy\).*needs pinned, mapped memory"),
        (launching(lambda g, x: g.copy(Param("host"), x)), ValueError, "needs pinned, mapped memory"),
        (launching(lambda g, x: g.host(print)), ValueError, r"node 1 \(print\) runs on the host"),
        (launching(lambda g, x: None), ValueError, "an empty graph"),
        (lambda g, x: [g.device_launch(adding(x, 1)) for _ in range(121)], ValueError, "at most 120 fire_and_forget"),
        (lambda g, x: g.device_launch(adding(x, 1), "sibling"), ValueError, "unknown kind 'sibling'"),
        (lambda g, x: g.fill(x, 0, after=adding(x, 1)._snapshot()), ValueError, "not a node of this graph"),
        (lambda g, x: g.fill(Param("host"), 0), TypeError, r"Param\('host'\) is in host memory"),
        (lambda g, x: g.copy(x, np.zeros(8)[::2]), ValueError, "must be contiguous and of one type"),
        (lambda g, x: g.copy(np.broadcast_to(0.0, 4), x), ValueError, "is read-only"),
        (lambda g, x: g.fill(itersolve.Loop().stop, 0), TypeError, "belongs to a Loop"),
        (lambda g, x: g.host(3), TypeError, "takes a function"),
        (lambda g, x: g.child(3), TypeError, "expected a Graph"),
        (lambda g, x: g.close(), ValueError, "this Graph is closed"),
        (lambda g, x: g.host(lambda: 1 / 0, name="divide"), itersolve.Error, r"node 1 \(divide\) raised ZeroDivision"),
        (lambda g, x: Graph.capture(0).__enter__(), ValueError, "cannot capture the default stream"),
    ],
)
def test_what_cuda_would_refuse_is_refused_in_words(card, to_device, build, error, words):
    with Graph() as graph, pytest.raises(error, match=words):
        build(graph, to_device(np.zeros(4)))
        with graph.instantiate() as instance:
            try:
                instance.launch()
            except ValueError as unbound:
                assert "not bound" in str(unbound)
                instance.launch({"host": np.zeros(4)})


def test_a_closed_instance_says_so(card, to_device):
    with adding(to_device(np.zeros(4)), 1.0).instantiate() as instance:
        pass
    with pytest.raises(ValueError, match="instance is closed"):
        instance.launch()


def test_a_dropped_instance_finishes_its_work_first(simulated):
    x = simulated.to_device(np.zeros(4))
    adding(x, 1.0).instantiate().launch(stream=7)
    assert x.copy_to_host().tolist() == [1] * 4


def test_an_instance_whose_host_node_refers_to_its_owner_is_freed(simulated):
    class Owner:
        def __init__(self):
            (graph := Graph()).host(lambda: self)
            self.instance = graph.instantiate()

    owner = weakref.ref(Owner())
    gc.collect()
    assert owner() is None


@pytest.mark.parametrize(
    ("symbol", "name"),
    [("_ZN12user_kernels3addB2v1B38cw51E5ArrayIdLi1E1C7mutableE", "add"), ("_Z5scalePfi", "scale"), ("axpy2", "axpy2")],
)
def test_mangled_names(symbol, name):
    assert plain_name(symbol) == name


@pytest.mark.gpu
def test_capture_records_numbas_own_launches_with_fork_join_and_added_nodes():
    stream, side, forked, joined = cuda.stream(), cuda.stream(), cuda.event(timing=False), cuda.event(timing=False)
    source, result, seen = cuda.pinned_array(4), cuda.pinned_array(4), []
    x, y = cuda.to_device(np.zeros(4)), cuda.to_device(np.zeros(4))
    with Graph.capture(stream) as graph:
        x.copy_to_device(source, stream)
        forked.record(stream)
        forked.wait(side)
        kernels.add[1, 4, stream](x, 1.0)
        kernels.add[1, 4, side](y, 10.0)
        joined.record(side)
        joined.wait(stream)
        kernels.add_into[1, 4, stream](x, y)
        graph.kernel(kernels.add, 1, 4, args=(x, Param("amount")))
        x.copy_to_host(result, stream)
        graph.host(lambda: seen.append(result[0]))
    assert y.copy_to_host()[0] == 0
    assert [(node.name, len(node.after)) for node in graph._snapshot()][:6] == [
        *[("copy", 0), ("add", 1), ("add", 1), ("add_into", 2), ("add", 1), ("copy", 1)]
    ]
    with graph.instantiate() as instance:
        for start in (100, 200):
            source[:] = start
            instance.launch({"amount": 0.5}, stream=stream)
            stream.synchronize()
        assert len(list(instance.profile({"amount": 0.0}))) == 7
    assert seen == [111.5, 221.5, 231]


@pytest.mark.gpu
def test_a_captured_graph_can_be_launched_from_the_device_with_pinned_memory_only():
    stream, x = cuda.stream(), cuda.to_device(np.ones(4))
    outer, pinned, mapped = Graph(), cuda.pinned_array(4), cuda.mapped_array(4)
    with Graph.capture(stream) as inner:
        kernels.add[1, 4, stream](x, 1.0)
        x.copy_to_host(pinned, stream)
        inner.copy(mapped, x)
    outer.device_launch(inner)
    with outer.instantiate() as instance:
        instance.launch()
    assert pinned.tolist() == mapped.tolist() == [2] * 4
    pageable = np.zeros(4)
    with Graph.capture(stream) as inner:
        x.copy_to_host(pageable, stream)
    with pytest.raises(ValueError, match="needs pinned, mapped memory"):
        outer.device_launch(inner)


@pytest.mark.gpu
def test_an_exception_during_capture_leaves_the_stream_usable():
    stream, x = cuda.stream(), cuda.to_device(np.zeros(4))
    with pytest.raises(KeyError), Graph.capture(stream):
        kernels.add[1, 4, stream](x, 1.0)
        raise KeyError
    kernels.add[1, 4, stream](x, 2.0)
    stream.synchronize()
    assert x.copy_to_host()[0] == 2
