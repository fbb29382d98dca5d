"""Runs each phase as a graph with an event between every two kernels, and adds up their times."""

from itertools import pairwise

from itersolve.gpu.graphs import DriverGraph, Executable
from itersolve.gpu.stream import Event, Stream
from itersolve.modes.plain import Plain
from itersolve.modes.schedule import Schedule
from itersolve.support.profiles import Stopwatch


class Profiling(Plain):
    name = "profile"

    def __init__(self, schedule: Schedule, stream: Stream, stopwatch: Stopwatch) -> None:
        super().__init__(schedule, stream, (1,))
        self._stopwatch, self._unread = stopwatch, False
        self._graphs: dict[int, tuple[Executable, list[Event]]] = {}
        for phase, launches in schedule.phases.items():
            events = [Event(stream.device, timed=True) for _ in range(len(launches) + 1)]
            with DriverGraph(stream.device) as graph:
                node = graph.add_event(events[0], [])
                for launch, event in zip(launches, events[1:], strict=True):
                    node = graph.add_event(event, graph.add_chain([launch], [node]))
                    stopwatch.add(launch, launch.name, 0.0, count=0)
                self._graphs[phase] = Executable(graph, stream), events

    def advance(self, phase: int) -> None:
        self._phase, self._unread = phase, True
        self._graphs[phase][0].enqueue(self.stream)
        self.launches += 1

    def wait_for_phase(self) -> int:
        self.stream.wait("profiling the loop")
        if self._unread:
            self._unread, events = False, self._graphs[self._phase][1]
            for launch, (before, after) in zip(self.schedule.phases[self._phase], pairwise(events), strict=True):
                self._stopwatch.add(launch, launch.name, after.seconds_since(before))
        return super().wait_for_phase()
