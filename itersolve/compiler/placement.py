"""Decides, by dependence alone, in which stage each value of a section is made.

A value's depth is the number of barriers before it. A product is one deeper than the vector it reads, and a sum's
users are one deeper than its terms. Element-wise work waits for its first user, so that it stays in registers.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from itersolve.compiler.bindings import Space
from itersolve.compiler.nodes import Node, ancestors
from itersolve.compiler.trace import Section


@dataclass
class Placement:
    spaces: list[Space | None]  # of each stage
    nodes: list[Node]
    stage_of: dict[Node, int]  # lacks what is in memory, and the scalars that any stage can work out for itself
    store_stage: dict[str, int]  # of each vector variable
    exit_stages: list[int]


def place(section: Section, stores: Mapping[str, Node], protected: set[str]) -> Placement:
    """Places a section. The `protected` variables must keep their old values if it is abandoned."""
    nodes = ancestors([*stores.values(), *section.effects()])
    ready = _earliest_depths(nodes)
    vectors = {name: node for name, node in stores.items() if node.is_vector}
    sums = [node for node in nodes if node.traits.reduces]
    deepest = max([0, *(ready[node] for node in vectors.values()), *(ready[node] - 1 for node in sums)])
    after_exits = min(deepest, max((max(ready[exit.when], 1) for exit in section.exits), default=0))

    # A store waits for the last read of the old value; that may delay other reads, so repeat until nothing moves.
    wanted = {name: max(ready[node], after_exits * (name in protected)) for name, node in vectors.items()}
    while True:
        depth, last_read = _latest_depths(nodes, ready, [(vectors[name], at) for name, at in wanted.items()])
        delayed = {name: max(at, last_read.get(name, 0)) for name, at in wanted.items()}
        if delayed == wanted:
            break
        wanted = delayed

    keys = {node: _stage_key(node, at) for node, at in depth.items() if not node.traits.is_stored}
    keys |= _separate_dots(sums, keys)
    keys |= {
        node: _StageKey(0, None)
        for node in nodes
        if node.traits.has_effects and not any(ready[arg] for arg in node.args)
    }
    store_keys = {
        name: _StageKey(wanted[name], node.space) if node.is_in_memory else keys[node] for name, node in vectors.items()
    }
    stages = sorted({*keys.values(), *store_keys.values()}, key=_StageKey.rank)
    index = {key: number for number, key in enumerate(stages)}
    stage_of = {node: index[key] for node, key in keys.items()}
    for node in nodes:
        if node not in stage_of and (known := [stage_of[arg] for arg in node.args if arg in stage_of]):
            stage_of[node] = max(known)

    exit_stages: list[int] = []
    for exit in section.exits:  # in the author's order, so that the first failure is the one reported
        exit_stages.append(max([stage_of.get(exit.when, 0), *exit_stages]))
    spaces = [key.space for key in stages] or [None]
    return Placement(spaces, nodes, stage_of, {name: index[key] for name, key in store_keys.items()}, exit_stages)


class _StageKey(NamedTuple):
    """Work at one depth on one space shares a stage, unless it must be apart."""

    depth: int
    space: Space | None
    apart: int = 0

    def rank(self) -> tuple[int, int, int]:
        return self.depth, -1 if self.space is None else self.space.number, self.apart


def _stage_key(node: Node, depth: int) -> _StageKey:
    if node.traits.has_own_stage:
        return _StageKey(depth, node.detail.couplings.rows if node.traits.scatters else node.space, 1 + node.order)
    return _StageKey(depth, node.args[0].space if node.traits.reduces else node.space)


def _separate_dots(sums: list[Node], keys: Mapping[Node, _StageKey]) -> dict[Node, _StageKey]:
    """Inner products with a basis fill all of a stage's partial sums, so beside other sums they get a later stage."""
    taken = {keys[node] for node in sums if not node.traits.fills_partial_sums}
    moved = {}
    for node in (node for node in sums if node.traits.fills_partial_sums):
        if keys[node] in taken:
            moved[node] = keys[node]._replace(apart=1 + node.order)
        taken.add(keys[node])
    return moved


def _ends_a_stage(node: Node) -> bool:
    return node.traits.reduces or node.traits.has_own_stage


def _earliest_depths(nodes: list[Node]) -> dict[Node, int]:
    ready: dict[Node, int] = {}
    for node in nodes:
        waits = (ready[arg] + (node.gathers(k) and not arg.is_in_memory) for k, arg in enumerate(node.args))
        ready[node] = max([int(node.traits.has_effects), *waits]) + _ends_a_stage(node)
    return ready


def _latest_depths(
    nodes: list[Node], ready: Mapping[Node, int], stores: list[tuple[Node, int]]
) -> tuple[dict[Node, int], dict[str, int]]:
    """The depth of each vector and sum, and of the last read of each variable's old value."""
    depth = {node: ready[node] - 1 for node in nodes if _ends_a_stage(node)}
    last_read: dict[str, int] = {}

    def read(node: Node, at: int, made_by: int) -> None:
        depth[node] = min(depth.get(node, made_by), made_by)
        if node.variable:
            last_read[node.variable] = max(last_read.get(node.variable, 0), at)

    for node, at in stores:
        read(node, at, at)
    for node in reversed(nodes):
        for position, arg in enumerate(node.args):
            if arg.is_vector:
                read(arg, depth[node], ready[arg] if node.gathers(position) else depth[node])
    return depth, last_read
