"""A solve that was added to a caller's capture."""

import threading
from numbers import Integral

from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.control import why_no_while_nodes
from itersolve.gpu.device import Device
from itersolve.gpu.driver import call
from itersolve.gpu.foreign_capture import Lease, add_to_capture, capturing_stream
from itersolve.gpu.graphs import After, Builder
from itersolve.gpu.stream import LEGACY_STREAM, Stream, stream_handle
from itersolve.gpu.values import as_value
from itersolve.result import Result
from itersolve.solving.embedded.operands import Operands
from itersolve.solving.embedded.solve import EmbeddedSolve


def refuse_during_capture(gpu: Device | None, stream: int | None, array: object, what: str) -> None:
    """It leaves the capture as it was."""
    if gpu is not None and capturing_stream(gpu, stream, array) is not None:
        raise ValueError(
            f"{what} waits for the GPU, which cannot be done while a stream is being captured. Make the Solver before "
            "the capture, and call solver.record(b, out=x) inside it"
        )


def stream_to_record_on(gpu: Device, given: int | None, array: object) -> int:
    stream = capturing_stream(gpu, given, array)
    if stream in (None, LEGACY_STREAM) or given not in (None, stream):
        which = "the current stream is not: pass the one that is as stream=" if given is None else "that stream is not"
        raise ValueError(f"record() adds a solve to a stream that is being captured, and {which}. Or call solve()")
    assert stream is not None
    return stream


def device_operands(out: object, b: object, x0: object, values: object) -> Operands[DeviceArray]:
    def on_device(given: object, name: str) -> DeviceArray:
        if not isinstance(value := as_value(given, name), DeviceArray):
            raise TypeError(f"{name} must be an array on the GPU, because each replay uses it again")
        if value.is_lazy_view:
            raise TypeError(f"{name} is a conjugated or negated view, whose memory does not hold its entries")
        return value

    optional = [None if given is None else on_device(given, name) for given, name in ((x0, "x0"), (values, "values"))]
    return Operands(on_device(out, "out"), on_device(b, "b"), optional[0], optional[1], None)


class Recording:
    """What `Solver.record` returns. The graph works without it."""

    def __init__(self, solve: EmbeddedSolve, given: Operands[DeviceArray], stream: object, handle: int) -> None:
        if solve.needs_while_nodes and (reason := why_no_while_nodes()):
            raise ValueError(f'this solve cannot be recorded: {reason}. Make the Solver with mode="persistent"')
        self._solve, self._out, self._lock = solve, given.out.array, threading.Lock()
        self._stream = None if isinstance(stream, Integral) else stream  # a bare handle may be destroyed
        nested = solve.unguarded("solve", Operands._make(None if array is None else array.view for array in given))

        def add(graph: Builder, after: After) -> After:
            self._lease = Lease(graph, (solve, given))
            return nested.add_to(graph, after)

        add_to_capture(solve.gpu, handle, add)

    def result(self) -> Result:
        """Of the latest replay. That may be on any stream, so this waits for all work on the GPU."""
        gpu = self._solve.gpu
        if capturing_stream(gpu, stream_handle(self._stream), self._out) is not None:
            raise ValueError("result() waits for the GPU, so call it after the capture has ended")
        with self._lock, gpu.context, Stream(gpu) as stream:
            call("waiting for a replay", "cuCtxSynchronize")
            if not self._solve.read_tally(stream).solves:
                raise ValueError("there is no result yet: replay the graph first")
            return self._solve.result(self._out)
