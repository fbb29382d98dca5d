"""Graph: a template of typed nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np

from itersolve.gpu.capture import Capture, Recorded, recorded_nodes
from itersolve.gpu.device import Device, get_device, gpu_index, why_no_gpu
from itersolve.gpu.graphs import is_pageable
from itersolve.gpu.stream import LEGACY_STREAM, stream_handle
from itersolve.loops import dot
from itersolve.loops.calls import Call, checked_name, elementwise_call, kernel_call
from itersolve.loops.graph_nodes import (
    LAUNCH_LIMITS,
    NEEDS_PINNED,
    GraphNode,
    check_launch_counts,
    check_launchable_from_device,
    draw,
    ends,
    walk,
)
from itersolve.loops.instance import Instance
from itersolve.loops.operands import Fixed, Word, leaves
from itersolve.loops.solves import solve_call
from itersolve.solving.embedded.operands import Operands
from itersolve.support.checks import check_name
from itersolve.support.interrupts import uninterrupted

After = GraphNode | Iterable[GraphNode] | None


class Graph:
    """Work for the GPU and the order that it must keep, described once and launched many times.

    Each method adds a node and returns it. `after` names the nodes that it waits for: by default all that are
    there already, and `()` for none. Wherever an array, a scalar, a grid or a block goes, a `Param` may stand.
    """

    def __init__(self, *, device: str = "auto") -> None:
        self._device_index = gpu_index(device, ("auto",))
        self._nodes: list[GraphNode] = []
        self._closed = False
        self._capture: Capture | None = None

    def kernel(
        self,
        kernel: object,
        grid: object,
        block: object,
        args: Sequence[object] = (),
        *,
        shared_bytes: int = 0,
        after: After = None,
        name: str | None = None,
    ) -> GraphNode:
        """Runs an unchanged `numba.cuda` kernel on device arrays."""
        with self._adding() as role:
            return self._add_call(kernel_call(role, kernel, grid, block, args, shared_bytes, name), after)

    def copy(self, dst: object, src: object, *, after: After = None, name: str | None = None) -> GraphNode:
        """Copies between two arrays of one shape, each on the host or the device."""
        with self._adding() as role:
            return self._add_call(elementwise_call(role, "copy", dst, src, name), after)

    def fill(self, array: object, value: object, *, after: After = None, name: str | None = None) -> GraphNode:
        """Sets every entry of a device array."""
        with self._adding() as role:
            return self._add_call(elementwise_call(role, "fill", array, value, name), after)

    def solve(
        self,
        solver: object,
        b: object,
        *,
        out: object,
        x0: object = None,
        values: object = None,
        rtol: object = None,
        after: After = None,
        name: str | None = None,
    ) -> GraphNode:
        """As `Loop.solve`, on device arrays. After a failure the later nodes still run, and the wait warns."""
        with self._adding() as role:
            return self._add_call(solve_call(role, solver, Operands(out, b, x0, values, rtol), name), after)

    def host(
        self,
        function: Callable[..., object],
        args: Sequence[object] = (),
        *,
        after: After = None,
        name: str | None = None,
    ) -> GraphNode:
        """Calls `function(*args)` on one of the driver's threads. It must not use CUDA."""
        if not callable(function):
            raise TypeError(f"a host node takes a function, not {type(function).__name__}")
        if not isinstance(args, tuple | list):
            raise TypeError(f"args must be a tuple, not {type(args).__name__}: write args=(x,)")
        with self._adding():
            name = checked_name(name, getattr(function, "__name__", "host"))
            return self._add("host", name, after, (function, tuple(args)))

    def child(self, graph: Graph, *, after: After = None, name: str | None = None) -> GraphNode:
        """Runs another graph, as it is now, as one node."""
        with self._adding():
            return self._add("child", checked_name(name, "child"), after, None, _nodes_of(graph))

    def device_launch(
        self, graph: Graph, kind: str = "fire_and_forget", *, after: After = None, name: str | None = None
    ) -> GraphNode:
        """Has the device launch another graph, as it is now.

        A "fire_and_forget" graph starts at once, and later nodes do not wait for it. A "tail" graph starts when
        this graph and those it fired have finished. The launch as a whole ends after both.
        """
        inner = _nodes_of(graph)
        check_name("kind", kind, LAUNCH_LIMITS)
        check_launchable_from_device(inner)
        for node in walk(inner):
            if isinstance(node._work, Call) and node.kind == "copy":
                _check_pinned(node._work)
        with self._adding():
            return self._add("device_launch", checked_name(name, kind), after, kind, inner)

    @classmethod
    @contextmanager
    def capture(cls, stream: object, *, device: str = "auto") -> Iterator[Graph]:
        """Records what is queued on the stream within the `with` block, instead of running it.

        A node that is added to the graph meanwhile takes its place in that order. The graph cannot see which
        arrays the recorded work uses: keep them alive for as long as it is launched.
        """
        graph, handle = cls(device=device), stream_handle(stream)
        if handle is None or handle == LEGACY_STREAM:
            raise ValueError("CUDA cannot capture the default stream: create one, such as numba.cuda.stream()")
        gpu = get_device(graph._device_index or 0)
        graph._device_index = gpu.index
        try:
            graph._begin_recording(gpu, handle)
            yield graph
        except BaseException as error:
            graph._end_recording(type(error))
            graph.close()
            raise
        graph._end_recording(None)

    def instantiate(self) -> Instance:
        """An executable copy of the graph as it is now. With placeholders, it is built at its first launch."""
        if self._capture is not None:
            raise ValueError("this Graph is still being captured: instantiate it after the with block")
        nodes = self._snapshot()
        check_launch_counts(nodes)
        return Instance(nodes, self._device_index)

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        return "\n".join(dot.block("digraph", draw(self._snapshot())))

    def close(self) -> None:
        """Lets go of its operands. Its instances go on working."""
        self._nodes, self._closed = [], True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _snapshot(self) -> tuple[GraphNode, ...]:
        self._check_open()
        return tuple(self._nodes)

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("this Graph is closed")

    @contextmanager
    def _adding(self) -> Iterator[str]:
        """Gives the next node's place, with a capture paused so that what it has recorded comes first."""
        self._check_open()
        if (capture := self._capture) is not None:
            self._end_recording(None)
        try:
            yield f"node {len(self._nodes) + 1}"
        finally:
            if capture is not None:
                self._begin_recording(capture.device, capture.stream)

    def _add_call(self, call: Call, after: After) -> GraphNode:
        for leaf in leaves(call.args):
            if isinstance(leaf, Word):
                raise TypeError(f"{leaf} belongs to a Loop, and cannot be used in a Graph")
        return self._add(call.operation, call.name, after, call)

    def _add(self, kind: str, name: str, after: After, work: object, inner: tuple[GraphNode, ...] = ()) -> GraphNode:
        if after is None:
            earlier = ends(self._nodes)
        else:
            earlier = list(dict.fromkeys(after if isinstance(after, Iterable) else [after]))
            for node in earlier:
                if node not in self._nodes:
                    raise ValueError(f"after= of {name} names {node!r}, which is not a node of this graph")
        self._nodes.append(GraphNode(kind, name, tuple(earlier), f"node {len(self._nodes) + 1} ({name})", work, inner))
        return self._nodes[-1]

    @uninterrupted()
    def _begin_recording(self, gpu: Device, stream: int) -> None:
        with gpu.context:
            self._capture = Capture(gpu, stream).__enter__()

    @uninterrupted()
    def _end_recording(self, failure: type | None) -> None:
        capture, self._capture = self._capture, None
        if capture is None:
            return
        with capture.device.context:
            capture.__exit__(failure)
            recorded = [] if failure else recorded_nodes(capture.graph)
        before, made = ends(self._nodes), dict[Recorded, GraphNode]()
        for node in recorded:
            made[node] = self._add(node.kind, node.name, [made[other] for other in node.after] or before, node)


def _nodes_of(graph: object) -> tuple[GraphNode, ...]:
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a Graph, not {type(graph).__name__}")
    return graph._snapshot()


def _check_pinned(copy: Call) -> None:
    for leaf in leaves(copy.args):
        if isinstance(leaf, Fixed) and isinstance(leaf.value, np.ndarray) and not why_no_gpu():
            with get_device(0).context:
                if is_pageable(leaf.value.ctypes.data):
                    raise ValueError(f"{copy.label} {NEEDS_PINNED}")
