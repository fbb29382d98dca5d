"""The driver's graphs, built node by node and instantiated. A graph does not keep its operands alive."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, Protocol

from itersolve.gpu import driver
from itersolve.gpu.device import Device, package_generation
from itersolve.gpu.driver import Resource, call
from itersolve.gpu.launch import CooperativeLaunch, Launch
from itersolve.gpu.stream import Event, Stream
from itersolve.support.interrupts import uninterrupted

HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
After = Sequence[Any]  # the driver's nodes

_ASSIGN_DEFAULT, _DEVICE_LAUNCH = 1, 4


class Subgraph(Protocol):
    """Several nodes that stand where a kernel could."""

    @property
    def name(self) -> str: ...

    @property
    def kernels(self) -> int: ...

    def add_to(self, builder: Builder, after: After) -> After: ...


Step = Launch | Subgraph


class Builder:
    """Adds nodes to a graph, or to the body of a conditional node."""

    def __init__(self, device: Device, handle: Any) -> None:
        self.device, self.handle = device, handle

    def add(self, what: str, function: str, after: After, *details: Any) -> Any:
        return call(f"adding {what} to a graph", function, self.handle, list(after), len(after), *details)

    def add_kernel(self, launch: Launch, after: After) -> Any:
        node = self.add(launch.name, "cuGraphAddKernelNode", after, launch.node_parameters)
        if isinstance(launch, CooperativeLaunch):
            cu = driver.api()
            (value := cu.CUkernelNodeAttrValue()).cooperative = 1
            attribute = cu.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            call(f"adding {launch.name} to a graph", "cuGraphKernelNodeSetAttribute", node, attribute, value)
        return node

    def add_chain(self, steps: Sequence[Step], after: After = ()) -> After:
        """Adds steps that run one after another, and returns what later nodes must follow."""
        for step in steps:
            after = [self.add_kernel(step, after)] if isinstance(step, Launch) else step.add_to(self, after)
        return after

    def add_copy(self, name: str, target: int, source: int, nbytes: int, after: After) -> Any:
        cu = driver.api()
        node = cu.CUDA_MEMCPY3D()
        node.srcMemoryType = node.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_UNIFIED
        node.srcDevice, node.dstDevice = source, target
        node.WidthInBytes, node.Height, node.Depth = nbytes, 1, 1
        return self.add(name, "cuGraphAddMemcpyNode", after, node, self.device.context.handle)

    def add_host(self, name: str, function: Any, after: After) -> Any:
        node = driver.api().CUDA_HOST_NODE_PARAMS()
        node.fn = ctypes.cast(function, ctypes.c_void_p).value
        return self.add(name, "cuGraphAddHostNode", after, node)

    def add_event(self, event: Event, after: After) -> Any:
        return self.add("an event", "cuGraphAddEventRecordNode", after, event.handle)

    def new_condition(self) -> Any:
        """It is true each time the graph is launched."""
        context = self.device.context.handle
        return call(
            "adding a loop to a graph", "cuGraphConditionalHandleCreate", self.handle, context, 1, _ASSIGN_DEFAULT
        )

    def add_conditional(self, kind: str, condition: Any, after: After) -> tuple[Builder, After]:
        """Returns the body of an IF or a WHILE node, and the node. A failed capture of one would crash the process."""
        cu = driver.api()
        node = cu.CUgraphNodeParams()
        node.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        node.conditional.type = getattr(cu.CUgraphConditionalNodeType, f"CU_GRAPH_COND_TYPE_{kind}")
        node.conditional.handle, node.conditional.ctx, node.conditional.size = condition, self.device.context.handle, 1
        edge_data = () if package_generation() == 12 else (None,)
        dependencies = list(after), *edge_data, len(after)
        added = call("adding a loop to a graph", "cuGraphAddNode", self.handle, *dependencies, node)
        return Builder(self.device, type(self.handle)(int(node.conditional.phGraph_out[0]))), [added]


class DriverGraph(Builder, Resource):
    @uninterrupted()
    def __init__(self, device: Device, handle: Any = None) -> None:
        handle = call("creating a graph", "cuGraphCreate", 0) if handle is None else handle
        super().__init__(device, handle)
        self._own(device.context, lambda cu: cu.cuGraphDestroy(handle))


class Executable(Resource):
    @uninterrupted()
    def __init__(self, graph: DriverGraph, stream: Stream, device_launch: bool = False) -> None:
        flags = _DEVICE_LAUNCH if device_launch else 0
        self.handle = handle = call("instantiating a graph", "cuGraphInstantiate", graph.handle, flags)
        self._own(graph.device.context, lambda cu: cu.cuGraphExecDestroy(handle), waits_for_device=True)
        call("uploading a graph", "cuGraphUpload", handle, stream.handle)

    def update(self, graph: DriverGraph) -> bool:
        """Takes over the arguments of a graph of the same shape, if the driver can."""
        return bool(driver.api().cuGraphExecUpdate(self.handle, graph.handle)[0] == driver.SUCCESS)

    def enqueue(self, stream: Stream) -> None:
        call("launching a graph", "cuGraphLaunch", self.handle, stream.handle)


def is_pageable(address: int) -> bool:
    attribute = driver.api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER
    return bool(driver.api().cuPointerGetAttribute(attribute, address)[0] != driver.SUCCESS)
