"""The nodes of a Graph, and the rules that CUDA sets for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from itersolve.gpu.capture import Recorded
from itersolve.loops import dot

LAUNCH_LIMITS = {"fire_and_forget": 120, "tail": 255}  # from one run of a graph
NEEDS_PINNED = (
    "copies pageable host memory, and a graph that is launched from the device needs pinned, mapped memory: "
    "allocate it with numba.cuda.mapped_array or numba.cuda.pinned_array"
)


@dataclass(frozen=True, eq=False)
class GraphNode:
    """What `after=` takes."""

    kind: str
    name: str
    after: tuple[GraphNode, ...] = field(repr=False)
    _label: str = field(repr=False)
    _work: Any = field(repr=False)  # a Call, a Recorded, a host function with its arguments, or a way to launch
    _inner: tuple[GraphNode, ...] = field(default=(), repr=False)  # of a child, or of a graph that the device launches


def ends(nodes: Sequence[GraphNode]) -> list[GraphNode]:
    """The nodes that no other follows."""
    followed = {earlier for node in nodes for earlier in node.after}
    return [node for node in nodes if node not in followed]


def walk(nodes: Sequence[GraphNode], into: tuple[str, ...] = ("child", "device_launch")) -> Iterator[GraphNode]:
    for node in nodes:
        yield node
        if node.kind in into:
            yield from walk(node._inner, into)


def check_launch_counts(nodes: Sequence[GraphNode]) -> None:
    launches = [node for node in walk(nodes, ("child",)) if node.kind == "device_launch"]
    for way, most in LAUNCH_LIMITS.items():
        if sum(node._work == way for node in launches) > most:
            raise ValueError(f"CUDA allows at most {most} {way} launches from one graph")
    for node in launches:
        check_launch_counts(node._inner)


def check_launchable_from_device(nodes: Sequence[GraphNode]) -> None:
    if not any(node._work is not None for node in walk(nodes)):
        raise ValueError("an empty graph cannot be launched from the device")
    for node in walk(nodes):
        if node.kind == "host":
            raise ValueError(
                f"{node._label} runs on the host, and a graph that is launched from the device holds only kernels, "
                "copies, fills and child graphs: move it to the graph that the host launches"
            )
        if isinstance(node._work, Recorded):
            with node._work.graph.device.context:
                if node._work.copies_pageable_memory:
                    raise ValueError(f"{node._label} {NEEDS_PINNED}")


def draw(nodes: Sequence[GraphNode], prefix: str = "n") -> Iterator[str]:
    names = {node: f"{prefix}{number}" for number, node in enumerate(nodes)}
    for node, name in names.items():
        yield dot.node(name, node.name, node.kind)
        yield from (dot.edge(names[earlier], name) for earlier in node.after)
        if node._inner:
            yield from dot.block(f"subgraph cluster_{name}", draw(node._inner, f"{name}_"))
            roots = (number for number, inner in enumerate(node._inner) if not inner.after)
            yield from (dot.edge(name, f"{name}_{number}", node._work or "runs") for number in roots)
