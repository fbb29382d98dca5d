"""A graph that launches itself from the device, as its last act."""

from itersolve.gpu.control import control_launch, why_driver_lacks
from itersolve.gpu.graphs import DriverGraph, Executable
from itersolve.modes.mode import GraphMode
from itersolve.modes.schedule import CANCEL, FAILURE


class Tail(GraphMode):
    name = "tail"

    @classmethod
    def why_unavailable(cls) -> str | None:
        return why_driver_lacks("launches from the device", (12, 0))

    def build(self) -> list[Executable]:
        """Each trip launches the next, and the last one itself. The host launches only the first."""
        schedule, device = self.schedule, self.stream.device
        words = schedule.phase_address, schedule.signal_address(CANCEL), schedule.signal_address(FAILURE)
        trips: list[Executable] = []
        for unroll in reversed(self.unrolls):
            go_on = control_launch(device, "go_on_with", int(trips[0].handle) if trips else 0, *words)
            with DriverGraph(device) as graph:
                graph.add_chain([*schedule.trip(unroll), go_on])
                trips.insert(0, Executable(graph, self.stream, device_launch=True))
        return trips
