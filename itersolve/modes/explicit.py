"""A graph of `unroll` iterations, built node by node."""

from itersolve.gpu.graphs import DriverGraph, Executable
from itersolve.modes.mode import GraphMode


class Explicit(GraphMode):
    name = "explicit"

    def build(self) -> list[Executable]:
        return [self._trip(unroll) for unroll in self.unrolls]

    def _trip(self, unroll: int) -> Executable:
        with DriverGraph(self.stream.device) as graph:
            graph.add_chain(self.schedule.trip(unroll))
            return Executable(graph, self.stream)
