"""Keeps the latest plans by signature, each with the source and the loaded kernels that were made from it."""

from abc import ABC, abstractmethod

from itersolve.compiler.bindings import Bindings, Component
from itersolve.compiler.plan import Plan
from itersolve.compiler.planner import make_plan, trace_with_aliases
from itersolve.compiler.state import Program
from itersolve.support.recent import Recent

MOST_PLANS = 128
plans = Recent[Plan](MOST_PLANS)


class Traceable(Component, ABC):
    """A component that is a whole program."""

    @abstractmethod
    def program(self) -> Program: ...

    @property
    def runs_users_code(self) -> bool:
        """Such code may read anything, so its signature does not tell what it will trace to."""
        return False


def planned(root: Traceable) -> tuple[Plan, Bindings]:
    bindings = Bindings(root)
    if root.runs_users_code or bindings.has_users_code:
        traced = trace_with_aliases(root.program(), bindings)
        return plans.get((bindings.signature, traced.signature), lambda: make_plan(traced)), bindings

    def from_outline() -> Plan:
        inputs = len(bindings.values)
        traced = trace_with_aliases(bindings.outline(root).program(), bindings)
        assert len(bindings.values) == inputs, "it has traced an array that is not among its fields"
        return make_plan(traced)

    return plans.get(bindings.signature, from_outline), bindings
