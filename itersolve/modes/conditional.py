"""One graph whose WHILE node holds the loop."""

from typing import Any

from itersolve.gpu.control import control_launch, why_no_while_nodes
from itersolve.gpu.graphs import After, Builder, DriverGraph, Executable
from itersolve.modes.mode import GraphMode
from itersolve.modes.schedule import CANCEL


class Conditional(GraphMode):
    name = "conditional"

    @classmethod
    def why_unavailable(cls) -> str | None:
        return why_no_while_nodes()

    def build(self) -> list[Executable]:
        """With three unrolls: trip; IF { trip; WHILE { trip } }."""
        *first, last = self.unrolls
        with DriverGraph(self.stream.device) as graph:
            body: Builder = graph
            after: After = ()
            condition = graph.new_condition()
            for number, unroll in enumerate(first):
                if number:
                    body, _ = body.add_conditional("IF", condition, after)
                    condition = body.new_condition()
                after = self._add_trip(body, unroll, condition)
            self._add_trip(body.add_conditional("WHILE", condition, after)[0], last, condition)
            return [Executable(graph, self.stream)]

    def _add_trip(self, body: Builder, unroll: int, condition: Any) -> After:
        schedule = self.schedule
        words = int(condition), schedule.phase_address, schedule.signal_address(CANCEL)
        return body.add_chain([*schedule.trip(unroll), control_launch(body.device, "set_condition", *words)])
