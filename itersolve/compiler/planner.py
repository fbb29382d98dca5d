"""Turns a program into a plan: places its values in stages, and gives memory to those that cross between them."""

from collections.abc import Iterator

from itersolve.compiler.bindings import Bindings
from itersolve.compiler.liveness import Liveness, find_aliases, find_liveness
from itersolve.compiler.nodes import Node, ancestors
from itersolve.compiler.placement import Placement, place
from itersolve.compiler.plan import Buffer, Exchange, Place, Plan, Slot, Stage, Transfer
from itersolve.compiler.state import Program, short_name
from itersolve.compiler.trace import Branch, Section, Trace, trace
from itersolve.support.dtypes import INT, DType


def trace_with_aliases(program: Program, bindings: Bindings) -> Trace:
    """Variables that always hold the same vector become one, and assignments that nothing reads are dropped."""
    first = trace(program, bindings, {})
    aliases = find_aliases(first, liveness := find_liveness(first))
    traced = trace(program, bindings, aliases) if aliases else first
    for section in traced.sections:
        live = liveness.stores(section)
        section.assigned = {aliases.get(name, name): node for name, node in live.items()}
    return traced


def make_plan(traced: Trace) -> Plan:
    program, liveness = traced.program, find_liveness(traced)
    plan = Plan(program.dtype, dict(program.logs), {name: [] for name in program.sections})
    assigned_by_exits = (name for section in traced.sections for exit in section.exits for name in exit.assign)
    used = set(program.inputs).union(assigned_by_exits, *liveness.at_start.values())
    for name, (dtype, space) in traced.kinds.items():
        if name in used and space is not None:
            plan.vectors[name] = Buffer(short_name(name), dtype, space)
        elif name in used:
            plan.scalars[name] = _new_slot(plan, short_name(name), dtype)
    for section in traced.sections:
        plan.sections[section.name] = _SectionPlanner(plan, section, liveness).stages
    return plan


def _new_slot(plan: Plan, name: str, dtype: DType) -> Slot:
    slot = Slot(name if name.isprintable() else ascii(name), dtype, plan.words)  # the source has it in comments
    plan.words += 2 if dtype.kind == "c" else 1
    return slot


class _SectionPlanner:
    def __init__(self, plan: Plan, section: Section, liveness: Liveness) -> None:
        self.plan, self.section, self.protected = plan, section, liveness.at_exits(section)
        self.stores = {name: node for name, node in liveness.stores(section).items() if node.variable != name}
        self.placement: Placement = place(section, self.stores, self.protected)
        self.stages = [
            Stage(section.name, number, plan.phase(section.name), space)
            for number, space in enumerate(self.placement.spaces, 1)
        ]
        self.uses = list(self._find_uses())
        self.homes: dict[Node, Place] = {}
        self._store_vectors()
        self._spill_vectors()
        self._connect_vectors()
        self._connect_scalars()
        self._connect_ranks()

    def _find_uses(self) -> Iterator[tuple[Node, int, bool]]:
        """Each use of a vector: the stage, and whether it reads other rows than its own."""
        for name, number in self.placement.store_stage.items():
            yield self.stores[name], number, False
        for node in self.placement.nodes:
            for position, arg in enumerate(node.args):
                if arg.is_vector:
                    yield arg, self.placement.stage_of[node], node.gathers(position)

    def _store_vectors(self) -> None:
        for name, number in self.placement.store_stage.items():
            node, buffer = self.stores[name], self.plan.vectors[name]
            still_read = any(
                old.variable == name and (at > number or (gathered and at == number)) for old, at, gathered in self.uses
            )
            may_be_abandoned = name in self.protected and number <= max(self.placement.exit_stages)
            home = Place(buffer, spare=still_read or may_be_abandoned)
            if home.spare:
                buffer.flip = buffer.flip or _new_slot(self.plan, f"{buffer.name}_flipped", INT)
                self.stages[-1].flips.append(buffer.flip)
            self.stages[number].writes[home] = node
            if not node.is_in_memory:
                self.homes.setdefault(node, home)

    def _spill_vectors(self) -> None:
        """Gives a temporary to each other vector that a later stage reads, reusing those that are free by then."""
        last_use: dict[Node, int] = {}
        read_again = {
            node.args[0] for node in self.placement.nodes if node.traits.fills_partial_sums
        }  # once for each of a basis
        for node, number, _ in self.uses:
            if node.traits.is_stored or node in self.homes:
                continue
            if number > self.placement.stage_of[node] or node in read_again:
                last_use[node] = max(number, last_use.get(node, 0))
        busy_until: dict[Buffer, int] = {}
        for node in sorted(last_use, key=lambda node: (self.placement.stage_of[node], node.order)):
            born = self.placement.stage_of[node]
            free = (buffer for buffer in self.plan.temporaries if busy_until.get(buffer, -1) < born)
            buffer = next((buffer for buffer in free if (buffer.dtype, buffer.space) == node.kind), None)
            if node.traits.overwrites is not None and node.traits.overwrites < len(node.args):
                buffer = self.homes[node.args[node.traits.overwrites]].buffer
            elif buffer is None:
                assert node.space is not None
                buffer = Buffer(node.name or "work", node.dtype, node.space)
                self.plan.temporaries.append(buffer)
            busy_until[buffer] = last_use[node]
            self.homes[node] = Place(buffer)
            self.stages[born].writes[self.homes[node]] = node

    def _connect_vectors(self) -> None:
        for node, number, gathered in self.uses:
            stage = self.stages[number]
            if node.is_operand:
                stage.operands += [] if node in stage.operands else [node]
            elif self.placement.stage_of.get(node) != number:
                home = Place(self.plan.vectors[node.variable]) if node.variable else self.homes[node]
                (stage.gathers if gathered else stage.reads)[node] = home
        for node in self.placement.nodes:
            if node.traits.gathers or node.traits.reduces:
                stage = self.stages[self.placement.stage_of[node]]
                (stage.sums if node.traits.reduces else stage.products).append(node)

    def _connect_scalars(self) -> None:
        for exit, number in zip(self.section.exits, self.placement.exit_stages, strict=True):
            self.stages[number].exits.append(self._transfer(exit))
        # Scalar variables change only when the section ends, so every stage sees their old values.
        last = self.stages[-1]
        last.scalar_writes = {self.plan.scalars[name]: node for name, node in self.stores.items() if not node.is_vector}
        last.entries = self.section.entries
        last.jumps = [self._transfer(jump) for jump in self.section.jumps]

        slots: dict[Node, Slot] = {}
        for number, stage in reversed(list(enumerate(self.stages))):
            roots = [*stage.writes.values(), *stage.sums, *stage.scalar_writes.values()]
            roots += [transfer.when for transfer in stage.exits + (stage.jumps or [])]
            roots += [node for entry in stage.entries for node in (entry.position, entry.value)]
            earlier = {node for node, at in self.placement.stage_of.items() if at < number}
            for node in ancestors(roots, stop_at=earlier):
                if node.is_vector:
                    continue
                if node.variable:
                    stage.scalar_reads[node] = self.plan.scalars[node.variable]
                elif node in earlier:
                    if node not in slots:
                        slots[node] = _new_slot(self.plan, node.name or "scalar", node.dtype)
                        self.stages[self.placement.stage_of[node]].scalar_writes[slots[node]] = node
                    stage.scalar_reads[node] = slots[node]

    def _connect_ranks(self) -> None:
        for stage in self.stages:
            for product, matrix in zip(stage.products, stage.matrices, strict=True):
                if matrix.halo is not None:
                    stage.exchanges.append(Exchange(stage.section, product, stage.gathers.get(product.args[0])))
            stage.is_reduced = bool(stage.sums) and stage.space is not None and stage.space.is_distributed

    def _transfer(self, branch: Branch) -> Transfer:
        assign = tuple((self.plan.scalars[name], value) for name, value in branch.assign.items())
        return Transfer(branch.when, self.plan.phase(branch.target), assign)
