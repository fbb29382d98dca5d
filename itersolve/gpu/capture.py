"""Records what is queued on a stream as a graph, and reads such a graph back node by node."""

from __future__ import annotations

import graphlib
import re
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

from itersolve.gpu import driver
from itersolve.gpu.deferred_frees import frees_deferred
from itersolve.gpu.device import Device
from itersolve.gpu.driver import call
from itersolve.gpu.graphs import After, Builder, DriverGraph, is_pageable

_READING = "reading a captured graph"
_KINDS = {"KERNEL": "kernel", "MEMCPY": "copy", "MEMSET": "fill", "HOST": "host", "GRAPH": "child", "EMPTY": "join"}
_DRIVER_NAMES = {"kernel": "Kernel", "copy": "Memcpy", "fill": "Memset", "host": "Host"}


class Capture:
    """Afterwards, `graph` holds what was recorded."""

    graph: DriverGraph

    def __init__(self, device: Device, stream: Any) -> None:
        self.device, self.stream = device, stream

    def __enter__(self) -> Self:
        with ExitStack() as calm:
            calm.callback(self.device.context.catch_up)
            calm.enter_context(frees_deferred(self.device.context))
            relaxed = driver.api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            call("starting a capture", "cuStreamBeginCapture", self.stream, relaxed)
            self._calm = calm.pop_all()
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        with self._calm:
            status, handle = driver.api().cuStreamEndCapture(self.stream)
        if status == driver.SUCCESS:
            self.graph = DriverGraph(self.device, handle)
        elif kind is None:
            raise driver.failure("ending a capture", "cuStreamEndCapture", status)


@dataclass(frozen=True, eq=False)
class Recorded:
    """A node of a captured graph, which can be added to another."""

    graph: DriverGraph  # owns the node's arguments
    handle: Any
    kind: str
    name: str
    after: tuple[Recorded, ...]

    def add_to(self, builder: Builder, after: After) -> Any:
        if self.kind == "join":
            return builder.add(self.name, "cuGraphAddEmptyNode", after)
        if self.kind == "child":
            child = call(_READING, "cuGraphChildGraphNodeGetGraph", self.handle)
            return builder.add(self.name, "cuGraphAddChildGraphNode", after, child)
        context = [builder.device.context.handle] * (self.kind in ("copy", "fill"))
        function = f"cuGraphAdd{_DRIVER_NAMES[self.kind]}Node"
        node = builder.add(self.name, function, after, _parameters(self.kind, self.handle), *context)
        if self.kind == "kernel":
            call(_READING, "cuGraphKernelNodeCopyAttributes", node, self.handle)
        return node

    @property
    def copies_pageable_memory(self) -> bool:
        if self.kind != "copy":
            return False
        copy, host = _parameters("copy", self.handle), driver.api().CUmemorytype.CU_MEMORYTYPE_HOST
        source = copy.srcHost if copy.srcMemoryType == host else copy.srcDevice
        target = copy.dstHost if copy.dstMemoryType == host else copy.dstDevice
        return is_pageable(int(source)) or is_pageable(int(target))


def recorded_nodes(graph: DriverGraph) -> list[Recorded]:
    """Each after those that it depends on."""
    handles = {int(handle): handle for handle in _listed("cuGraphGetNodes", graph.handle)}
    earlier = {key: [int(other) for other in _listed("cuGraphNodeGetDependencies", h)] for key, h in handles.items()}
    nodes: dict[int, Recorded] = {}
    for key in graphlib.TopologicalSorter(earlier).static_order():
        driver_kind = call(_READING, "cuGraphNodeGetType", handles[key]).name.removeprefix("CU_GRAPH_NODE_TYPE_")
        if (kind := _KINDS.get(driver_kind)) is None:
            raise ValueError(
                f"the capture recorded a {driver_kind} node. It can hold kernels, copies, fills and host functions: "
                "allocate memory and create events before it starts, and add a solve with graph.solve()"
            )
        name = _kernel_name(handles[key]) if kind == "kernel" else kind
        nodes[key] = Recorded(graph, handles[key], kind, name, tuple(nodes[other] for other in earlier[key]))
    return list(nodes.values())


def _listed(function: str, handle: Any) -> list[Any]:
    count = call(_READING, function, handle, 0)[-1]
    return list(call(_READING, function, handle, count)[0]) if count else []


def _parameters(kind: str, handle: Any) -> Any:
    return call(_READING, f"cuGraph{_DRIVER_NAMES[kind]}NodeGetParams", handle)


def _kernel_name(handle: Any) -> str:
    cu, node = driver.api(), _parameters("kernel", handle)
    try:
        status, symbol = cu.cuFuncGetName(node.func) if int(node.func) else cu.cuKernelGetName(node.kern)
    except RuntimeError:  # a driver before 12.3 cannot tell
        return "kernel"
    return plain_name(symbol.decode()) if status == driver.SUCCESS else "kernel"


def plain_name(symbol: str) -> str:
    """The function's own name in a symbol that Numba or C++ has mangled: the last of its length-prefixed parts."""
    name, rest = symbol, re.sub(r"^_ZN?", "", symbol)
    while rest != symbol and (length := re.match(r"[0-9]+", rest)):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:]
    return name
