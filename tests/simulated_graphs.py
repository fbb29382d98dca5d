"""The simulated driver's graphs, captures and control kernels."""

import ctypes
import threading
import time
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as bindings

from itersolve.gpu.signatures import Pointer

OK, RESULT = bindings.CUresult.CUDA_SUCCESS, bindings.CUresult
WORD = np.dtype(np.int64)
STRICT, RELAXED = 0, 2  # modes of capture


class UserObject:
    """Whatever can run a graph's nodes refers to it, so Python's count of references stands for the driver's."""

    def __init__(self, pointer, destructor):
        self._destroy = lambda: ctypes.CFUNCTYPE(None, ctypes.c_void_p)(destructor)(pointer)

    def __del__(self):
        self._destroy()


class SimulatedGraphs:
    _this_thread = threading.local()

    def control_code(self, name, capability):
        word = Pointer(WORD)

        def set_condition(condition, phase, cancel):
            self._conditions[int(condition)] = phase[0] != 0 and cancel[0] == 0

        def go_on_in(condition, phase, wanted, started, grace, cancel):
            is_cancelled = time.perf_counter_ns() - started[0] > grace and cancel[0]
            self._conditions[int(condition)] = (phase[0] == wanted if wanted else phase[0] != 0) and not is_cancelled

        if name == "go_on_in":
            return self._register(go_on_in, (WORD, word, WORD, word, WORD, word), threads=False)

        def launch(graph, failure):
            executable = self.objects[int(graph)] if graph else self._launched[-1].executable
            assert executable.device_launch
            self._launched[-1].later[name == "fire_and_forget"].append(executable)

        def go_on_with(graph, phase, cancel, failure):
            if phase[0] != 0 and cancel[0] == 0:
                launch(graph, failure)

        function = {"set_condition": set_condition, "go_on_with": go_on_with}.get(name, launch)
        return self._register(function, (WORD, *[word] * (function.__code__.co_argcount - 1)), threads=False)

    def cuGraphCreate(self, flags):
        return self._new([])

    def _add_node(self, graph, after, count, work, **notes):
        nodes = self.objects[int(graph)]
        assert count == len(after) == len(set(map(id, after)))
        assert all(any(earlier is node for node in nodes) for earlier in after)
        nodes.append(SimpleNamespace(run=work, after=list(after), **notes))
        return OK, nodes[-1]

    def cuGraphAddKernelNode(self, graph, after, count, node):
        grid, block = (node.gridDimX, node.gridDimY, node.gridDimZ), (node.blockDimX, node.blockDimY, node.blockDimZ)
        work = self._kernel(node.func, grid, block, node.sharedMemBytes, node.kernelParams)
        return self._add_node(graph, after, count, work)

    def cuGraphAddMemcpyNode(self, graph, after, count, node, context):
        target, source, nbytes = int(node.dstDevice), int(node.srcDevice), node.WidthInBytes
        host_only = not (self._allocation(target) and self._allocation(source))
        return self._add_node(graph, after, count, lambda: ctypes.memmove(target, source, nbytes), host_only=host_only)

    def cuGraphAddHostNode(self, graph, after, count, node):
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(int(node.fn))
        return self._add_node(graph, after, count, lambda: function(None), host_only=True)

    def cuGraphAddEventRecordNode(self, graph, after, count, event):
        def record():
            self.objects[event].time = time.perf_counter()

        return self._add_node(graph, after, count, record, host_only=True)

    def cuGraphConditionalHandleCreate(self, graph, context, default, flags):
        self._conditions[handle := next(self._handles)] = default
        return OK, handle

    def cuGraphAddNode(self, graph, after, edges, count, node):
        """Only conditional nodes are added in this way."""
        condition, repeats, body = int(node.conditional.handle), node.conditional.type.name.endswith("WHILE"), []

        def run():
            while self._conditions[condition]:
                self._run_nodes(body)
                if not repeats:
                    break

        _, handle = self._new(body)
        node.conditional.phGraph_out = [handle]
        return self._add_node(graph, after, count, run, host_only=True, body=handle)

    def CUgraphNodeParams(self):
        return SimpleNamespace(conditional=SimpleNamespace())

    def cuGraphDestroy(self, graph):
        for node in self.objects.pop(int(graph)):
            if hasattr(node, "body"):
                self.cuGraphDestroy(node.body)
        return (OK,)

    def cuGraphExecDestroy(self, executable):
        assert not self._capturing, "it waits for the device, which ends a capture"
        return self._destroy(executable)

    def cuStreamBeginCapture(self, stream, mode):
        self._capturing[int(stream)] = SimpleNamespace(graph=self._new([])[1], last=[], mode=mode)
        return (OK,)

    def cuStreamEndCapture(self, stream):
        return OK, self._capturing.pop(int(stream)).graph

    def cuStreamIsCapturing(self, stream):
        return OK, int(stream) in self._capturing

    def cuStreamGetCaptureInfo(self, stream):
        capture = self._capturing[int(stream)]
        return OK, 1, 0, capture.graph, capture.last, None, len(capture.last)

    def cuStreamUpdateCaptureDependencies(self, stream, nodes, edges, count, flags):
        self._capturing[int(stream)].last = nodes
        return (OK,)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        before, self._this_thread.mode = getattr(self._this_thread, "mode", STRICT), mode
        return OK, before

    def _check_allowed_beside_captures(self):
        if any(capture.mode == STRICT for capture in list(self._capturing.values())):
            assert getattr(self._this_thread, "mode", STRICT) == RELAXED, "it would end a strict capture"

    def cuUserObjectCreate(self, pointer, destructor, references, flags):
        return OK, UserObject(pointer, destructor)

    def cuGraphRetainUserObject(self, graph, owner, references, flags):
        self._add_node(graph, [], 0, lambda: None, owner=owner)
        return (OK,)

    def cuGraphInstantiate(self, graph, flags):
        nodes, self.instantiations = list(self.objects[int(graph)]), self.instantiations + 1
        if flags and any(getattr(node, "host_only", False) for node in nodes):
            return RESULT.CUDA_ERROR_INVALID_VALUE, 0
        return self._new(SimpleNamespace(nodes=nodes, device_launch=bool(flags)))

    def cuGraphExecUpdate(self, executable, graph):
        if len(self.objects[executable].nodes) != len(self.objects[graph]):
            return RESULT.CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, None
        self.objects[executable].nodes = list(self.objects[graph])
        return OK, None

    def cuGraphLaunch(self, handle, stream):
        executable = SimpleNamespace(**vars(self.objects[handle]))
        return self.queue(stream, lambda: self._run_executable(executable))

    def _run_executable(self, executable):
        """Then the graphs that it fired, and last those that it tail-launched."""
        pending = [executable]
        self._conditions = dict.fromkeys(self._conditions, 1)
        while pending:
            self._launched.append(run := SimpleNamespace(executable=pending.pop(0), later=([], [])))
            try:
                self._run_nodes(run.executable.nodes)
            finally:
                self._launched.pop()
            pending[:0] = run.later[True] + run.later[False]

    def _run_nodes(self, nodes):
        followers, waits = defaultdict(list), {id(node): len(node.after) for node in nodes}
        for node in nodes:
            for earlier in node.after:
                followers[id(earlier)].append(node)
        ready = [node for node in nodes if not node.after]
        while ready:
            (node := ready.pop(self._random.randrange(len(ready)))).run()
            for later in followers[id(node)]:
                waits[id(later)] -= 1
                ready += [later] * (waits[id(later)] == 0)
