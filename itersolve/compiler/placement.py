"""Decides, by dependence alone, in which stage each value of a section is made.

A value's depth is the number of barriers before it. A product is one deeper than the vector it reads, and a sum's
users are one deeper than its terms. Element-wise work waits for its first user, so that it stays in registers.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from itersolve.compiler.nodes import IN_MEMORY, OWN_STAGE, REDUCTIONS, STORED, Node, ancestors
from itersolve.compiler.trace import Section


@dataclass
class Placement:
    lengths: list[int]  # of each stage
    nodes: list[Node]
    stage_of: dict[Node, int]  # lacks what is in memory, and the scalars that any stage can work out for itself
    store_stage: dict[str, int]  # of each vector variable
    exit_stages: list[int]


def place(section: Section, stores: Mapping[str, Node], protected: set[str]) -> Placement:
    """Places a section. The `protected` variables must keep their old values if it is abandoned."""
    nodes = ancestors([*stores.values(), *section.effects()])
    ready = _earliest_depths(nodes)
    vectors = {name: node for name, node in stores.items() if node.is_vector}
    sums = [node for node in nodes if node.op in REDUCTIONS]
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

    keys = {node: _stage_key(node, at) for node, at in depth.items() if node.op not in STORED}
    keys |= _separate_dots(sums, keys)
    # A routine has effects, so unlike other scalar work it needs a stage even if it waits for none.
    keys |= {node: (0, 0, 0) for node in nodes if node.op == "routine" and not any(ready[arg] for arg in node.args)}
    store_keys = {
        name: (wanted[name], node.length or 0, 0) if node.op in IN_MEMORY else keys[node]
        for name, node in vectors.items()
    }
    stages = sorted({*keys.values(), *store_keys.values()})
    index = {key: number for number, key in enumerate(stages)}
    stage_of = {node: index[key] for node, key in keys.items()}
    for node in nodes:
        if node not in stage_of and (known := [stage_of[arg] for arg in node.args if arg in stage_of]):
            stage_of[node] = max(known)

    exit_stages: list[int] = []
    for exit in section.exits:  # in the author's order, so that the first failure is the one reported
        exit_stages.append(max([stage_of.get(exit.when, 0), *exit_stages]))
    lengths = [length for _, length, _ in stages] or [0]
    return Placement(lengths, nodes, stage_of, {name: index[key] for name, key in store_keys.items()}, exit_stages)


def _stage_key(node: Node, depth: int) -> tuple[int, int, int]:
    """Work at one depth on one number of rows shares a stage."""
    if node.op in OWN_STAGE:
        return depth, len(node.detail.rows) if node.op == "sweep" else node.length or 0, 1 + node.order
    return depth, (node.args[0].length if node.op in REDUCTIONS else node.length) or 0, 0


def _separate_dots(sums: list[Node], keys: Mapping[Node, tuple[int, int, int]]) -> dict[Node, tuple[int, int, int]]:
    """Inner products with a basis fill all of a stage's partial sums, so beside other sums they get a later stage."""
    taken = {keys[node] for node in sums if node.op != "dots"}
    moved = {}
    for node in (node for node in sums if node.op == "dots"):
        depth, length, _ = key = keys[node]
        if key in taken:
            moved[node] = depth, length, 1 + node.order
        taken.add(key)
    return moved


def _ends_a_stage(node: Node) -> bool:
    return node.op in REDUCTIONS or node.op in OWN_STAGE


def _earliest_depths(nodes: list[Node]) -> dict[Node, int]:
    ready: dict[Node, int] = {}
    for node in nodes:
        waits = (ready[arg] + (node.gathers(k) and arg.op not in IN_MEMORY) for k, arg in enumerate(node.args))
        ready[node] = max([int(node.op == "routine"), *waits]) + _ends_a_stage(node)
    return ready


def _latest_depths(
    nodes: list[Node], ready: Mapping[Node, int], stores: list[tuple[Node, int]]
) -> tuple[dict[Node, int], dict[str, int]]:
    """The depth of each vector and sum, and of the last read of each variable's old value."""
    depth = {node: ready[node] - 1 for node in nodes if _ends_a_stage(node)}
    last_read: dict[str, int] = {}

    def read(node: Node, at: int, made_by: int) -> None:
        depth[node] = min(depth.get(node, made_by), made_by)
        if node.op == "variable":
            last_read[node.detail] = max(last_read.get(node.detail, 0), at)

    for node, at in stores:
        read(node, at, at)
    for node in reversed(nodes):
        for position, arg in enumerate(node.args):
            if arg.is_vector:
                read(arg, depth[node], ready[arg] if node.gathers(position) else depth[node])
    return depth, last_read
