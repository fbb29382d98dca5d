"""Which variables are read later, and which always hold the same vector."""

from dataclasses import dataclass

from itersolve.compiler.nodes import Node, ancestors
from itersolve.compiler.state import HALT, short_name
from itersolve.compiler.trace import Section, Trace


@dataclass
class Liveness:
    at_start: dict[str, set[str]]  # by section

    def at_end(self, section: Section) -> set[str]:
        targets = [jump.target for jump in section.jumps]
        if not any(jump.when.is_literal and jump.when.detail for jump in section.jumps):
            targets.append(HALT)
        return set().union(*(self.at_start[target] for target in targets))

    def at_exits(self, section: Section) -> set[str]:
        return set().union(*(self.at_start[exit.target] - set(exit.assign) for exit in section.exits))

    def stores(self, section: Section) -> dict[str, Node]:
        """The assignments that something reads later."""
        live = self.at_end(section)
        return {name: node for name, node in section.assigned.items() if name in live}


def find_liveness(trace: Trace) -> Liveness:
    liveness = Liveness({section.name: set() for section in trace.sections} | {HALT: set(trace.program.outputs)})
    changed = True
    while changed:
        changed = False
        for section in reversed(trace.sections):
            needed = ancestors([*liveness.stores(section).values(), *section.effects()])
            live = {node.variable for node in needed if node.variable}
            live |= (liveness.at_end(section) - set(section.assigned)) | liveness.at_exits(section)
            changed |= live != liveness.at_start[section.name]
            liveness.at_start[section.name] = live
    if unset := liveness.at_start[trace.sections[0].name] - set(trace.program.inputs):
        raise TypeError(f"s.{short_name(min(unset))} can be read before it is set: give it a first value in start()")
    return liveness


def find_aliases(trace: Trace, liveness: Liveness) -> dict[str, str]:
    """Maps vector variables to another that holds the same value wherever both are read later."""
    stores = [liveness.stores(section) for section in trace.sections]
    live = [liveness.at_end(section) for section in trace.sections]

    def agree(left: str, right: str) -> bool:
        both_live = (stored for stored, names in zip(stores, live, strict=True) if left in names and right in names)
        values = [(stored.get(left), stored.get(right)) for stored in both_live]
        return any(a is not None for a, _ in values) and all(a is b for a, b in values)

    seen_by_host = {*trace.program.inputs, *trace.program.outputs}
    groups: list[list[str]] = []
    for name, kind in trace.kinds.items():
        if kind.space is not None and name not in seen_by_host:
            group = next((group for group in groups if all(agree(name, other) for other in group)), None)
            if group is None:
                groups.append([name])
            else:
                group.append(name)
    return {name: group[0] for group in groups for name in group[1:]}
