"""A solve as a stage of a Loop or a node of a Graph: described first, and embedded once its values are known."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.device import Device
from itersolve.gpu.stream import Stream
from itersolve.gpu.values import Value
from itersolve.loops.calls import Call, Placed, checked_name
from itersolve.loops.operands import Leaf, Word, as_operand
from itersolve.modes.choice import why_not_round_a_while_node
from itersolve.solving.embedded.embedder import Embedder
from itersolve.solving.embedded.operands import Operands
from itersolve.solving.embedded.solve import EmbeddedSolve
from itersolve.solving.solver import Solver
from itersolve.support.interrupts import uninterrupted

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class SolveCall(Call):
    """Its `args` are the operands that are given. The first is written, as with a copy."""

    solver: Solver = field(kw_only=True)
    operands: Operands[Leaf] = field(kw_only=True)

    def looked_up(self, values: Mapping[Leaf, T]) -> Operands[T]:
        return Operands._make(None if leaf is None else values[leaf] for leaf in self.operands)

    def check(self, placed: Placed) -> None:
        """The solver does that."""

    def with_embedder(self, use: Callable[[Embedder], T]) -> T:
        """In the solver's turn. An error gets this call's label."""
        try:
            return self.solver._calls.call(lambda: use(self.solver._embedding))
        except (TypeError, ValueError) as error:
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{self.label}: {error}") from None


def solve_call(role: str, solver: object, given: Operands[object], name: object) -> SolveCall:
    name = checked_name(name, "solve")
    label = f"{role} ({name})"
    if not isinstance(solver, Solver):
        raise TypeError(f"{label} takes a Solver, not {type(solver).__name__}: make one with itersolve.Solver(A)")
    found: list[Leaf | None] = []
    for part, value in zip(Operands._fields, given, strict=True):
        operand = None if value is None and part not in ("b", "out") else as_operand(value, f"{part} of {label}")
        if isinstance(operand, tuple | Word):
            raise TypeError(f"{part} of {label} must be {'a number or ' * (part == 'rtol')}an array, not {value!r}")
        found.append(operand)
    args = tuple(leaf for leaf in found if leaf is not None)
    return SolveCall(name, label, "solve", args, solver=solver, operands=Operands._make(found))


def solve_calls(calls: Iterable[Call]) -> list[SolveCall]:
    return [call for call in calls if isinstance(call, SolveCall)]


Embedded = dict[SolveCall, EmbeddedSolve]


def embedded(calls: Iterable[Call], values: Mapping[Leaf, Value], gpu: Device, earlier: Embedded) -> Embedded:
    """Each has its solver's present matrix and method. It is the earlier one unless those have changed."""
    stages, solves = solve_calls(calls), Embedded()
    for call in sorted(stages, key=lambda call: call.operands.values is None):  # the others then share their matrix
        given, old = call.looked_up(values), earlier.get(call)
        solves[call] = solve = call.with_embedder(partial(Embedder.solve_for, given=given, old=old))
        if solve.gpu is not gpu:
            raise ValueError(f"the solver of {call.label} is on {solve.gpu}, but the work is on {gpu}")
    return {call: solves[call] for call in stages}


def arrays_read_by(solves: Embedded) -> list[DeviceArray]:
    """Beside their operands."""
    return [array for solve in solves.values() for array in solve.users_arrays]


@contextmanager
def in_turn(solves: Embedded, stream: Stream) -> Iterator[None]:
    """Graphs and loops that give one solver new values share its memory, so their launches follow each other."""
    refreshes = set(filter(None, (solve.system.refresh for solve in solves.values())))
    with uninterrupted() if refreshes else nullcontext(), ExitStack() as turns:
        for refresh in sorted(refreshes, key=id):  # every thread takes the locks in one order
            turns.enter_context(refresh.turn(stream))
        yield


def failure_in(call: SolveCall, finished: int) -> str:
    """How a loop's warning begins."""
    return f"{call.label} failed in iteration {finished + 1:,}, and the loop ended there: "


def why_not_round(solves: Embedded, mode: str) -> str | None:
    """The reason why a loop in that mode cannot hold them, if there is one."""
    for call, solve in solves.items():
        if solve.needs_while_nodes and (reason := why_not_round_a_while_node(mode)):
            return f"{call.label} is not one persistent kernel, and {reason}"
    return None
