"""An instance of a Graph: what is launched."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import numpy as np

from itersolve.errors import Error
from itersolve.gpu.arrays import DeviceArray, wait_for_producers
from itersolve.gpu.device import get_device
from itersolve.gpu.graphs import Executable
from itersolve.gpu.memory import MappedWords
from itersolve.gpu.ranges import labelled
from itersolve.gpu.stream import LEGACY_STREAM, Stream, stream_handle
from itersolve.gpu.values import Value, view_of
from itersolve.loops.calls import Call, raise_exception
from itersolve.loops.graph_build import Build
from itersolve.loops.graph_nodes import GraphNode, walk
from itersolve.loops.operands import Fixed, Leaf, Param, leaves
from itersolve.loops.placeholders import ParamTypes, PlaceholderValues
from itersolve.loops.solves import Embedded, arrays_read_by, embedded, in_turn
from itersolve.loops.targets import Targets
from itersolve.solving.embedded.solve import EmbeddedSolve
from itersolve.support.profiles import Profile, Stopwatch


@dataclass
class _Held:
    """All that queued work may still use."""

    stream: Stream
    failure: MappedWords
    solves: list[EmbeddedSolve] = field(default_factory=list)
    build: Build | None = None
    executable: Executable | None = None
    host_arguments: dict[GraphNode, tuple[object, ...]] = field(default_factory=dict)
    host_errors: list[tuple[GraphNode, BaseException]] = field(default_factory=list)

    def host_call(self, node: GraphNode) -> Callable[[object], None]:
        arguments, errors = self.host_arguments, self.host_errors

        def call(_: object) -> None:
            try:
                node._work[0](*arguments[node])
            except BaseException as error:
                errors.append((node, error))

        return call


def _finish(stream: Stream, failure: MappedWords, solves: list[EmbeddedSolve]) -> None:
    """Runs before the instance lets go of its operands. It holds none of them, since they may hold the instance.

    It does hold the solves, whose memory a garbage collection could otherwise free first.
    """
    with contextlib.suppress(Error), stream.device.context:
        stream.wait("finishing a graph")
    solves.clear()
    failure.close()
    stream.close()


class Instance:
    """Made by `Graph.instantiate()`. Its launches run one after another."""

    def __init__(self, nodes: tuple[GraphNode, ...], device_index: int | None) -> None:
        self._nodes, self._device_index, self._closed = nodes, device_index, False
        self._calls = list(dict.fromkeys(node._work for node in walk(nodes) if isinstance(node._work, Call)))
        self._host_nodes = [node for node in walk(nodes) if isinstance(node._work, tuple)]
        self._targets = Targets(self._calls)
        self._types: ParamTypes = {}
        self._held: _Held | None = None
        self._key: object = None
        self._lock = threading.RLock()
        if not any(map(_has_placeholders, self._calls)) and not any(
            isinstance(arg, Param) for node in self._host_nodes for arg in node._work[1]
        ):
            self._bind(None, timed=False)

    @property
    def memory_bytes(self) -> int:
        """The bytes of the device arrays that it keeps alive: its own, and those bound at the last launch."""
        self._check_open()
        fixed = [leaf.value for call in self._calls for leaf in leaves(call.args) if isinstance(leaf, Fixed)]
        bound = self._held.build.values.values() if self._held and self._held.build else ()
        arrays = [v for v in (*fixed, *bound) if isinstance(v, DeviceArray) and not isinstance(v.array, np.ndarray)]
        return sum(view.nbytes for view in {array.view for array in arrays})

    def launch(self, params: Mapping[Any, object] | None = None, *, stream: object = None) -> None:
        """Runs the graph and waits for it. With a stream it returns at once, and takes its place on that stream."""
        with self._lock:
            self._launch(params, stream_handle(stream), timed=False)
            if stream is None:
                self.wait()

    def wait(self) -> None:
        """Waits for every launch, and raises what went wrong in them."""
        with self._lock:
            self._check_open()
            if (held := self._held) is None or held.build is None:
                return
            with held.stream.device.context:
                names = ", ".join(call.label for call in self._calls if call.kernel is not None)
                held.stream.wait(f"running a graph{f' with {names}' if names else ''}")
                errors, status = list(held.host_errors), int(held.failure.words[0])
                held.host_errors.clear()
                held.failure.words[0] = 0
                for call, launch in held.build.launches.items():
                    raise_exception(launch, call.label, held.stream)
                _warn_of_solves(held.build.solves, held.stream)
            if errors:
                raise Error(f"{errors[0][0]._label} raised {errors[0][1]!r}") from errors[0][1]
            if status:
                raise Error(f"the device could not launch a graph (error {status})")

    def profile(self, params: Mapping[Any, object] | None = None) -> Profile:
        """Runs the graph once, with events round each node."""
        with self._lock:
            held = self._launch(params, None, timed=True)
            self.wait()
            assert held.build is not None
            stopwatch = Stopwatch()
            with held.stream.device.context:
                for name, start, end in held.build.timers:
                    stopwatch.add(start, name, end.seconds_since(start))
            return stopwatch.profile()

    def close(self) -> None:
        with self._lock:
            if self._held is not None:
                self._release()
            self._closed, self._held, self._nodes, self._calls, self._host_nodes = True, None, (), [], []
            self._targets, self._key = Targets(()), None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a graph's instance cannot be pickled or copied: call instantiate() for another")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("this graph instance is closed")

    def _launch(self, params: object, callers_stream: int | None, timed: bool) -> _Held:
        self._check_open()
        held = self._bind(params, timed)
        assert held.build is not None and held.executable is not None
        with held.stream.device.context, labelled("launch graph"):
            arrays = [value for value in held.build.values.values() if isinstance(value, DeviceArray)]
            # Captured work uses arrays that are not known here, so without a stream it follows the default one.
            wait_for_producers(
                held.stream, [*arrays, *arrays_read_by(held.build.solves)], callers_stream or LEGACY_STREAM
            )
            self._targets.note_writes(held.build.values)
            with in_turn(held.build.solves, held.stream):
                held.executable.enqueue(held.stream)
            if callers_stream is not None:
                held.stream.precede(callers_stream)
        return held

    def _bind(self, params: object, timed: bool) -> _Held:
        """The driver refuses null placeholders, so the graph is built, or updated, when its values change."""
        bindings = PlaceholderValues(params, self._types)
        operands = (leaf for call in self._calls for leaf in leaves(call.args))
        values: dict[Leaf, Value] = {leaf: bindings.value(leaf) for leaf in operands if isinstance(leaf, Param | Fixed)}
        shapes = {call: call.shape(bindings) for call in self._calls}
        arguments = {node: tuple(map(bindings.raw, node._work[1])) for node in self._host_nodes}
        bindings.check_all_used()
        self._targets.check(values)

        held = self._held or self._open([value for value in values.values() if isinstance(value, DeviceArray)])
        with held.stream.device.context:
            solves = embedded(self._calls, values, held.stream.device, held.build.solves if held.build else {})
        places = [v.tobytes() if isinstance(v, np.generic) else view_of(v) for v in values.values()]
        key = places, shapes, timed, solves
        rebound = {node: [*map(id, args)] for node, args in arguments.items()} != {
            node: [*map(id, args)] for node, args in held.host_arguments.items()
        }
        if key != self._key or rebound:
            self.wait()  # earlier launches still use the old values
        if key != self._key:
            with held.stream.device.context, labelled("build graph"):
                build = Build(held.stream, values, shapes, held.host_call, held.failure.address, solves, timed)
                self._rebuild(held, build)
        assert held.build is not None
        held.host_arguments.update(arguments)
        held.build.values, self._key, self._types = values, key, bindings.types
        return held

    def _open(self, arrays: list[DeviceArray]) -> _Held:
        indices = [self._device_index, *(array.device_index for array in arrays), 0]
        device = get_device(next(index for index in indices if index is not None))
        with device.context:
            self._held = _Held(Stream(device), MappedWords(device, 1))
        self._release = weakref.finalize(self, _finish, self._held.stream, self._held.failure, self._held.solves)
        return self._held

    def _rebuild(self, held: _Held, build: Build) -> None:
        for value in build.values.values():
            if isinstance(value, DeviceArray):
                value.check_on(held.stream.device.index)
        with build.graph(self._nodes) as graph:
            if held.executable is None or build.launched_by_device or build.solves or not held.executable.update(graph):
                held.executable = Executable(graph, held.stream)
        held.build, held.solves[:] = build, build.solves.values()


def _warn_of_solves(solves: Embedded, stream: Stream) -> None:
    """Once for all launches since the last wait."""
    for call, solve in solves.items():
        if (tally := solve.read_tally(stream)).solves:
            solve.clear_tally(stream)
            how_often = f" in {tally.failures:,} of {tally.solves:,} launches" * (tally.solves > 1)
            solve.warn(tally, call.label, f"{call.label} failed{how_often}: ")


def _has_placeholders(call: Call) -> bool:
    sizes = [part for given in (call.grid, call.block) for part in (given if isinstance(given, tuple) else (given,))]
    return any(isinstance(part, Param) or callable(part) for part in (*leaves(call.args), *sizes))
