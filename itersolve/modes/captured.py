"""A graph of `unroll` iterations, recorded by stream capture."""

from itersolve.gpu.capture import Capture
from itersolve.gpu.foreign_capture import add_to_capture
from itersolve.gpu.graphs import Executable
from itersolve.gpu.launch import Calls, Launch
from itersolve.gpu.stream import Stream
from itersolve.modes.mode import GraphMode
from itersolve.support.interrupts import uninterrupted


class Captured(GraphMode):
    name = "captured"

    def build(self) -> list[Executable]:
        # A stream of its own, so that nothing another thread queues or frees is recorded too.
        with Stream(self.stream.device) as recorder:
            return [self._trip(recorder, unroll) for unroll in self.unrolls]

    @uninterrupted()
    def _trip(self, recorder: Stream, unroll: int) -> Executable:
        with Capture(recorder.device, recorder.handle) as capture:
            for step in self.schedule.trip(unroll):
                if isinstance(step, Launch | Calls):
                    step.enqueue(recorder)
                else:
                    add_to_capture(recorder.device, recorder.handle, step.add_to)
        with capture.graph as graph:
            return Executable(graph, self.stream)
