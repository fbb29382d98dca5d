"""Writes the parts of a stage's source that are the same on every device. A back end puts its frame round them."""

from __future__ import annotations

import hashlib
import inspect
import re
import textwrap
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from itersolve.compiler.bindings import Bindings, Input, Space
from itersolve.compiler.expressions import Names, bare, converted, emit, identifier, literal, type_name
from itersolve.compiler.halo import Halo
from itersolve.compiler.nodes import Node, ancestors
from itersolve.compiler.plan import PHASE_WORD, Buffer, Exchange, Place, Plan, Slot, Stage, Transfer
from itersolve.compiler.row_product import RowProduct
from itersolve.compiler.workspace import Workspace
from itersolve.gpu.signatures import load, stored_type
from itersolve.support.dtypes import BOOL, INDEX, INT, REAL, DType, widest


class Copy(NamedTuple):
    buffer: Buffer
    number: int


def copies_at(place: Place) -> tuple[Copy, Copy, int]:
    """For a kernel written by hand: the copy if a word of the scalars is 0, the one otherwise, and that word."""
    buffer, spare = place
    flip = PHASE_WORD if buffer.flip is None else buffer.flip.word  # with one copy, any word will do
    return Copy(buffer, int(spare)), Copy(buffer, (1 - spare) % buffer.copies), flip


@dataclass(frozen=True)
class Length:
    of: Workspace


# What is passed for a parameter. A string names something that the engine holds, such as "scalars".
Source = int | Space | Input | Copy | Workspace | Length | Exchange | str


class Parameter(NamedTuple):
    """A kernel's parameter: a 32-bit size, or the address of some memory."""

    name: str
    dtype: DType
    source: Source
    is_pointer: bool = True


def indent(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in lines)


def function(name: str, parameters: str, body: Iterable[str]) -> str:
    return "\n".join([f"def {name}({parameters}):", *indent(body), ""])


def unpacked(parameters: Iterable[Parameter], start: int = 0) -> Iterator[str]:
    """Lines that take the parameters from a table of words."""
    for k, parameter in enumerate(parameters, start):
        if parameter.is_pointer:
            yield f"{parameter.name} = pointer(arguments[{k}], {type_name(parameter.dtype)})"
        else:
            yield f"{parameter.name} = uint32(arguments[{k}])"


class StageWriter(ABC):
    shares_rows = False  # among several threads
    leave_epilogue = "return"
    callee: Input | None = None  # a user's function, which the source calls as `kernel`

    def __init__(self, plan: Plan, stage: Stage) -> None:
        self.plan, self.stage, self.names = plan, stage, Names()
        self.parameters = [
            Parameter("phase", INDEX, stage.phase, is_pointer=False),
            Parameter("n", INDEX, stage.space or 0, is_pointer=False),
            Parameter("integers", INT, "scalars"),
            Parameter("reals", REAL, "scalars"),
        ]
        self.setup: list[str] = []  # before the rows
        self.row_loads: list[str] = []  # come first, so that they are in flight together
        self.row_products: list[str] = []
        self.row_updates: list[str] = []
        self.after_rows: list[str] = []
        self.routines: list[str] = []  # functions that go above the stage's own
        self.late_loads: list[str] = []  # scalars that only the epilogue reads
        self.epilogue: list[str] = []
        self.accumulators: list[str] = []  # one real number each

        self._texts: dict[Node, str] = {}
        self._pointers: dict[Hashable, str] = {}
        self._in_rows = True
        transfers = stage.exits + (stage.jumps or [])
        roots = [*stage.writes.values(), *stage.sums, *stage.scalar_writes.values(), *(t.when for t in transfers)]
        roots += [node for entry in stage.entries for node in (entry.position, entry.value)]
        inputs = {*stage.reads, *stage.gathers, *stage.scalar_reads}
        computed = [node for node in ancestors(roots, stop_at=inputs) if node not in inputs]
        self._uses = Counter(roots + [arg for node in computed for arg in node.args])
        # A variable's old value keeps the plain name, and its new one gets a prefix.
        self._old_names = {node: self._name(node) for node in stage.scalar_reads if node.variable}
        self._write_rows()
        self._in_rows = False
        self._write_epilogue()

    @abstractmethod
    def source(self) -> str:
        """A function of the stage's `function_name`."""

    @abstractmethod
    def entry_loop(self, product: RowProduct, first: str, end: str, value: str, column: str) -> Iterable[str]:
        """Lines that add up this thread's share of a row."""

    @abstractmethod
    def combination(self, basis: str, capacity: str, coefficients: str, count: str) -> str:
        """The expression for row `i` of a combination of a basis."""

    @abstractmethod
    def write_dots(self, coefficients: Workspace, basis: str, vector: str, count: str) -> None:
        """Sets the coefficients to the inner products of a basis with a vector that the rows have written.

        The planner gives such a stage no other sums.
        """

    def combine_lanes(self, product: RowProduct) -> Iterable[str]:
        return ()

    def place(self, vector: str, row: str) -> str:
        """The index of a row in a vector or a basis."""
        return row

    def gathered(self, vector: str, column: str) -> str:
        return self._entry(vector, column)

    def _entry(self, vector: str, row: str) -> str:
        return f"{vector}[{self.place(vector, row)}]"

    def store_row(self, vector: str, value: str) -> str:
        return f"{self._entry(vector, 'own_row' if self.stage.scatters else 'i')} = {value}"

    def accumulate(self, total: str, term: str) -> str:
        return f"{total} += {term}"

    def announce(self, phase: int) -> list[str]:
        return [f"integers[{PHASE_WORD}] = {phase}  # {['halt', *self.plan.sections][phase]}"]

    def log_line(self, log: str, position: Node, value: Node) -> list[str]:
        ring = self.add_parameter(log, REAL, log)
        last = self.size(f"{log}_last", self.plan.logs[log] - 1)
        return [f"{ring}[{self._text(position)} & {last}] = {bare(self._text(value))}"]

    def add_parameter(self, preferred: str, dtype: DType, source: Source) -> str:
        self.parameters.append(Parameter(self.names.new(preferred), stored_type(dtype), source))
        return self.parameters[-1].name

    def partial_sums(self, bindings: Bindings) -> int:
        """The real numbers that each block or chunk of rows hands on to be added up."""
        dots = self.stage.dots
        return len(self.accumulators) if dots is None else bindings[dots.detail].nbytes // REAL.itemsize

    def module(self, parameters: str, body: list[str]) -> str:
        routines = ["from __future__ import annotations\n", *self.routines] if self.routines else []
        return "\n".join([*routines, function(self.stage.function_name, parameters, body)])

    def array(self, preferred: str, values: object) -> str:
        """Of an outline's array or workspace."""
        assert isinstance(values, Input | Workspace) and values.dtype is not None
        if values not in self._pointers:
            self._pointers[values] = self.add_parameter(preferred, values.dtype, values)
        return self._pointers[values]

    def size(self, preferred: str, source: Source) -> str:
        """Two products with one matrix share their sizes, so that the compiler can share their loads."""
        if (preferred, source) not in self._pointers:
            self.parameters.append(Parameter(self.names.new(preferred), INDEX, source, is_pointer=False))
            self._pointers[preferred, source] = self.parameters[-1].name
        return self._pointers[preferred, source]

    def _pointer(self, place: Place) -> str:
        buffer, current, spare = place.buffer, Place(place.buffer), Place(place.buffer, spare=True)
        if place in self._pointers:
            return self._pointers[place]
        if buffer.flip is None:
            self._pointers[current] = self.add_parameter(buffer.name, buffer.dtype, Copy(buffer, 0))
        else:
            first, second = (self.add_parameter(f"{buffer.name}_{k}", buffer.dtype, Copy(buffer, k)) for k in (0, 1))
            self._pointers |= {current: self.names.new(buffer.name), spare: self.names.new(f"next_{buffer.name}")}
            self.setup.append(f"{self._pointers[current]} = {second} if integers[{buffer.flip.word}] else {first}")
            self.setup.append(f"{self._pointers[spare]} = {first} if integers[{buffer.flip.word}] else {second}")
        return self._pointers[place]

    def _vector_pointer(self, node: Node, places: dict[Node, Place]) -> str:
        return self.array(node.name or "given", node.detail) if node.is_operand else self._pointer(places[node])

    def _text(self, node: Node) -> str:
        if node not in self._texts:
            self._texts[node] = self._evaluate(node)
        return self._texts[node]

    def _evaluate(self, node: Node) -> str:
        stage = self.stage
        if node in stage.reads or (node.is_operand and node.is_vector):
            pointer = self._vector_pointer(node, stage.reads)
            text = load(pointer, self.place(pointer, "i"), node.dtype)
            return self._assign(self.row_loads, self.names.new(f"{node.name or pointer}_i"), text)
        if node in stage.scalar_reads or node.is_operand:
            if node.is_operand:
                stored = node.detail.dtype
                text = converted(load(self.array("setting", node.detail), "0", stored), stored, node.dtype)
            else:
                text = _load(stage.scalar_reads[node])
            name = self._old_names.get(node) or self._name(node)
            return self._assign(self.setup if self._in_rows else self.late_loads, name, text)
        if node in stage.products:
            return self._product(node)
        if node.op in ("keep", "combination", "routine"):
            return self._use_workspace(node)
        text = emit(node, self._text)
        in_parts = node.dtype.kind == "c" and not node.is_vector  # its user may emit it twice
        if node.op in ("literal", "zeros") or (node.name is None and self._uses[node] == 1 and not in_parts):
            return text
        lines = self.row_updates if node.is_vector else self.setup if self._in_rows else self.epilogue
        return self._assign(lines, self._name(node), text)

    def _use_workspace(self, node: Node) -> str:
        self._uses.update(node.args)  # they get names, because they are emitted more than once
        *others, last = map(self._text, node.args)
        if node.op == "keep":
            kept = self._entry(self.array(node.detail.name, node.detail), f"{last} * int64(n) + i")
            self.row_updates.append(f"{kept} = {others[0]}")
            return others[0]
        if node.op == "combination":
            basis = node.detail.basis
            capacity = self.size(f"{basis.name}_capacity", basis.capacity)
            arrays = self.array(basis.name, basis), capacity, self.array(node.detail.name, node.detail)
            text = f"{type_name(node.dtype)}({self.combination(*arrays, last)})"
            return self._assign(self.row_updates, self.names.new("combined"), text)
        routine, definition = _routine_source(node.detail.function)
        self.routines.append(definition)
        arguments = [*(self.array(workspace.name, workspace) for workspace in node.detail.workspaces), *others, last]
        return self._assign(self.epilogue, self._name(node), f"{routine}({', '.join(arguments)})")

    def _name(self, node: Node) -> str:
        return self.names.new(node.name, f"new_{node.name}") if node.name else self.names.new("t")

    def _assign(self, lines: list[str], name: str, text: str) -> str:
        lines.append(f"{name} = {bare(text)}")
        return name

    def _product(self, node: Node) -> str:
        if node.traits.has_couplings:
            matrix, vector = node.detail.couplings, self._pointer(next(iter(self.stage.writes)))
        else:
            matrix, vector = node.detail, self._vector_pointer(node.args[0], self.stage.gathers)
        total = self.names.new(f"{matrix.name}_{vector}")
        low = self.names.new(f"{total}_low") if node.op == "residual" else None
        product = RowProduct(self, node, matrix, vector, total, low)
        self.row_products += [f"{name} = {literal(0, node.dtype)}" for name in (total, low) if name]
        matrix.write_row(product)
        if matrix.halo is not None:
            terms = self._ghost_terms(product)
            self.row_products += [f"if {self._is_outside(matrix.halo, 'i', 'i + 1')}:", *indent(terms)]
        self.row_products += self.combine_lanes(product)
        if node.traits.is_in_order:
            rhs = self._entry(self._vector_pointer(node.args[0], self.stage.gathers), "i")
            return f"{self._assign(self.row_loads, self.names.new('rhs_i'), rhs)} - {total}"
        if node.traits.scatters:
            source = self._entry(self._vector_pointer(node.args[0], self.stage.gathers), "own_row")
            self.row_loads.append(f"own_row = {self.array('rows', node.detail.rows)}[i]")
            self.row_loads.append(f"weighted = {self.array('weights', node.detail.weights)}[i] * {source}")
            return f"weighted - {total}"
        if low is None:
            return total
        b = converted(self._text(node.args[1]), node.args[1].dtype, node.dtype)
        return self._assign(self.row_updates, self._name(node), f"({b} - {total}) - {low}")

    def _is_outside(self, halo: Halo, first: str, end: str) -> str:
        """Whether any of those rows is outside the interior."""
        low, high = (
            self.size(name, size) for name, size in zip(("interior", "past_interior"), halo.interior, strict=True)
        )
        return f"{first} < {low} or {end} > {high}"

    def _ghost_terms(self, product: RowProduct) -> list[str]:
        """Lines that add them to row `i`."""
        exchange = next(exchange for exchange in self.stage.exchanges if exchange.product is product.node)
        ghosts, matrix = self.add_parameter(f"{product.vector}_ghosts", exchange.dtype, exchange), exchange.halo.matrix
        others, self.row_products = self.row_products, []
        matrix.write_row(replace(product, matrix=matrix, vector=ghosts))
        lines, self.row_products = self.row_products, others
        return lines

    def _write_rows(self) -> None:
        for place in [*self.stage.gathers.values(), *self.stage.reads.values(), *self.stage.writes]:
            self._pointer(place)  # buffers get the plain names
        stores = [self.store_row(self._pointer(to), bare(self._text(node))) for to, node in self.stage.writes.items()]
        self.row_updates += stores
        for node in self.stage.sums:
            if node is self.stage.dots:
                self._write_dots(node)
            else:
                self._write_sum(node)

    def _write_dots(self, node: Node) -> None:
        (vector, count), basis = node.args, node.detail.basis
        place = self.stage.reads.get(vector) or next(to for to, new in self.stage.writes.items() if new is vector)
        self._texts[node] = self._assign(self.setup, self.names.new("count"), self._text(count))
        self.write_dots(node.detail, self.array(basis.name, basis), self._pointer(place), self._texts[node])

    def _write_sum(self, node: Node) -> None:
        if node.op == "squares" and node.args[0].dtype.kind != "c":
            self._uses[node.args[0]] += 1  # written twice, so it needs a name
        factors = [converted(self._text(arg), arg.dtype, widest(arg.dtype)) for arg in node.args]
        is_complex = node.args[0].dtype.kind == "c"
        if node.op == "squares":
            term = f"abs_squared({bare(factors[0])})" if is_complex else f"{factors[0]} * {factors[0]}"
        else:
            term = f"{factors[0]}{'.conjugate()' if is_complex else ''} * {factors[1]}"
        name = node.name or "_dot_".join(arg.name or "t" for arg in (node.args[0], node.args[-1]))
        if node.dtype.kind == "c":
            term = self._assign(self.row_updates, self.names.new(f"{name}_term"), term)
            totals = {self.names.new(f"{name}_{part}"): f"{term}.{part}" for part in ("real", "imag")}
            self._texts[node] = f"complex({', '.join(totals)})"
        else:
            self._texts[node] = self.names.new(name, f"new_{name}")
            totals = {self._texts[node]: term}
        self.accumulators += totals
        self.row_updates += [self.accumulate(total, term) for total, term in totals.items()]

    def _write_epilogue(self) -> None:
        stage = self.stage
        for exit in stage.exits:
            condition = bare(self._text(exit.when))
            self.epilogue += [f"if {condition}:", *indent([*self._transfer(exit), self.leave_epilogue])]
        stores = [line for slot, node in stage.scalar_writes.items() for line in _store(slot, self._text(node))]
        for log, position, value in stage.entries:
            stores += self.log_line(log, position, value)
        stores += [f"integers[{slot.word}] ^= 1  # {slot.name}" for slot in stage.flips]
        branches: list[str] = []
        if stage.jumps is not None:
            default = next((jump for jump in stage.jumps if jump.when.is_literal and jump.when.detail), None)
            possible = stage.jumps[: stage.jumps.index(default) if default else None]
            for jump in (jump for jump in possible if not jump.when.is_literal):
                branches += [f"{'elif' if branches else 'if'} {bare(self._text(jump.when))}:"]
                branches += indent(self._transfer(jump) or ["pass"])
            if otherwise := self._transfer(default) if default else self.announce(0):
                branches += ["else:", *indent(otherwise)] if branches else otherwise
        self.epilogue += stores + branches

    def _transfer(self, transfer: Transfer) -> list[str]:
        stores = [line for slot, value in transfer.assign for line in _store(slot, literal(value, slot.dtype))]
        return stores + (self.announce(transfer.phase) if transfer.phase != self.stage.phase else [])


def _routine_source(routine: Callable[..., object]) -> tuple[str, str]:
    """A routine's name in the generated source, and its definition.

    No other name there starts with an underscore. The digest keeps apart two routines of one name, which the
    persistent kernel would otherwise confuse, because it puts all stages in one module.
    """
    source = textwrap.dedent(inspect.getsource(routine))
    name = f"_{identifier(routine.__name__)}_{hashlib.sha256(source.encode()).hexdigest()[:8]}"
    return name, "@jit\n" + re.sub(r"^def\s+\w+", f"def {name}", source, count=1, flags=re.MULTILINE)


def _load(slot: Slot) -> str:
    if slot.dtype.kind == "c":
        return f"complex(reals[{slot.word}], reals[{slot.word + 1}])"
    return {REAL: "reals[{}]", INT: "integers[{}]", BOOL: "integers[{}] != 0"}[slot.dtype].format(slot.word)


def _store(slot: Slot, text: str) -> list[str]:
    if slot.dtype.kind == "c":
        return [f"reals[{slot.word}], reals[{slot.word + 1}] = {text}.real, {text}.imag  # {slot.name}"]
    return [f"{'reals' if slot.dtype == REAL else 'integers'}[{slot.word}] = {bare(text)}  # {slot.name}"]
