"""Turns a Graph's nodes and their values into the driver's graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from itersolve.gpu.capture import Recorded
from itersolve.gpu.control import control_launch, why_driver_lacks
from itersolve.gpu.elementwise import LIBRARY
from itersolve.gpu.graphs import After, Builder, DriverGraph, Executable, HostFunction, is_pageable
from itersolve.gpu.launch import Dimensions, Launch
from itersolve.gpu.signatures import View
from itersolve.gpu.stream import Event, Stream
from itersolve.gpu.transfer import is_plain_copy
from itersolve.gpu.values import Value, view_of
from itersolve.loops.calls import Call, Wrapper
from itersolve.loops.graph_nodes import NEEDS_PINNED, GraphNode, ends
from itersolve.loops.operands import Leaf, leaves
from itersolve.loops.solves import Embedded, SolveCall, why_not_round


@dataclass
class Build:
    """One binding of a graph. It holds all that the driver's graph points to."""

    stream: Stream
    values: Mapping[Leaf, Value]
    shapes: Mapping[Call, tuple[Dimensions, Dimensions] | None]
    host_call: Callable[[GraphNode], Callable[[object], None]]
    failure_address: int
    solves: Embedded
    timed: bool = False
    launches: dict[Call, Launch] = field(default_factory=dict)
    launched_by_device: list[Executable] = field(default_factory=list)
    host_functions: list[object] = field(default_factory=list)
    timers: list[tuple[str, Event, Event]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.placed = {leaf: v if isinstance(v, np.generic) else view_of(v) for leaf, v in self.values.items()}
        self._last_solves: dict[tuple[Builder, object], After] = {}  # of each solver

    def graph(self, nodes: Sequence[GraphNode], on_device: bool = False) -> DriverGraph:
        graph = DriverGraph(self.stream.device)
        self._add_all(graph, nodes, (), on_device)
        return graph

    def _add_all(self, builder: Builder, nodes: Sequence[GraphNode], after: After, on_device: bool) -> After:
        """A child's nodes go straight into its parent, which spares them CUDA's limits on child graphs."""
        done: dict[GraphNode, After] = {}
        for node in nodes:
            earlier = _joined([done[other] for other in node.after]) if node.after else after
            if node.kind == "child" and node._work is None:
                done[node] = self._add_all(builder, node._inner, earlier, on_device)
            elif self.timed and not on_device:
                start, end = (Event(builder.device, timed=True) for _ in range(2))
                work = self._add(builder, node, [builder.add_event(start, earlier)], on_device)
                done[node] = [builder.add_event(end, work)]
                self.timers.append((node.name, start, end))
            else:
                done[node] = self._add(builder, node, earlier, on_device)
        return _joined([done[node] for node in ends(nodes)]) if nodes else after

    def _add(self, builder: Builder, node: GraphNode, after: After, on_device: bool) -> After:
        if isinstance(node._work, Recorded):
            return [node._work.add_to(builder, after)]
        if isinstance(node._work, Call):
            return self._add_call(builder, node._work, after, on_device)
        if node.kind == "host":
            self.host_functions.append(HostFunction(self.host_call(node)))
            return [builder.add_host(node._label, self.host_functions[-1], after)]
        if reason := why_driver_lacks("launches from the device", (12, 0)):
            raise ValueError(f"{node._label} cannot run: {reason}")
        with self.graph(node._inner, on_device=True) as graph:
            self.launched_by_device.append(target := Executable(graph, self.stream, device_launch=True))
        launch = control_launch(builder.device, node._work, int(target.handle), self.failure_address)
        return [builder.add_kernel(launch, after)]

    def _add_call(self, builder: Builder, call: Call, after: After, on_device: bool) -> After:
        call.check(self.placed)
        on_host = [leaf for leaf in leaves(call.args) if isinstance(self.values[leaf], np.ndarray)]
        if call.operation == "copy":
            target, source = (self.placed[leaf] for leaf in leaves(call.args))
            assert isinstance(target, View) and isinstance(source, View)
            if target.size == 0:
                return after
            if on_device and on_host and (is_pageable(target.address) or is_pageable(source.address)):
                raise ValueError(f"{call.label} {NEEDS_PINNED}")
            if is_plain_copy(target, source):
                return [builder.add_copy(call.label, target.address, source.address, target.nbytes, after)]
            if on_host:
                raise ValueError(f"{call.label} copies host memory, so its arrays must be contiguous and of one type")
        if on_host:
            raise TypeError(f"{on_host[0]} is in host memory: put it on the device, with a copy node if it changes")
        if isinstance(call, SolveCall):
            return self._add_solve(builder, call, after, on_device)
        wrapper = Wrapper(LIBRARY)
        wrapper.write_call(call, lambda leaf: wrapper.by_value(self.placed[leaf]))
        self.launches[call] = launch = wrapper.launch(builder.device, call, self.placed, self.shapes[call])
        return [builder.add_kernel(launch, after)]

    def _add_solve(self, builder: Builder, call: SolveCall, after: After, on_device: bool) -> After:
        """A solver's solves may share its values, so they run in the order in which they were added."""
        solve, key = self.solves[call], (builder, call.solver)
        if reason := why_not_round({call: solve}, "tail" if on_device else "explicit"):
            raise ValueError(f'{reason}. Make its Solver with mode="persistent"')
        if solve.system.refresh and any(solver is call.solver and b is not builder for b, solver in self._last_solves):
            raise ValueError(
                f"the solver of {call.label} gets new values, and is also used in a graph that the device launches "
                "apart from this one: use a Solver for each"
            )
        nested = solve.unguarded(call.name, call.looked_up(self.placed))
        self._last_solves[key] = nested.add_to(builder, _joined([after, self._last_solves.get(key, ())]))
        return self._last_solves[key]


def _joined(groups: list[After]) -> After:
    """The driver refuses a dependency that is named twice."""
    return list({id(node): node for group in groups for node in group}.values())
