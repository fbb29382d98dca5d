"""A stand-in for the CUDA driver, so that the library's own driver calls, graphs and guards run without a GPU.

The card is tiny, because the simulator starts a Python thread for each CUDA thread. It is as unhelpful as CUDA
allows: work runs only when something waits for it, copies of pageable memory too,
 graph nodes run in any order that their edges permit, fresh
memory holds NaNs, and a pointer reaches only to the end of its allocation.
"""

import ctypes
import itertools
import random
import threading
import time
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as bindings

from itersolve.gpu.signatures import ArrayType, Pointer
from tests.simulated_kernels import WARP_SIZE, Simulator

OK, RESULT = bindings.CUresult.CUDA_SUCCESS, bindings.CUresult
WORD = np.dtype(np.int64)
DEVICE = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "MULTIPROCESSOR_COUNT": 3,
    "MAX_THREADS_PER_MULTIPROCESSOR": 8,
    "MAX_THREADS_PER_BLOCK": 4,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 1 << 17,
    "WARP_SIZE": WARP_SIZE,
}


class SimulatedArray:
    """Another library's device array."""

    def __init__(self, driver, entries, stream=None):
        self._driver, self.entries, self.stream, self.device = driver, entries, stream, None
        self.shape, self.dtype, self.size = entries.shape, entries.dtype, entries.size

    @property
    def __cuda_array_interface__(self):
        return self.entries.__array_interface__ | {"version": 3, "stream": self.stream}

    def __array_namespace__(self):
        return SimpleNamespace(empty=lambda shape, dtype, device: self._driver.to_device(np.full(shape, np.nan, dtype)))

    def __getitem__(self, index):
        return SimulatedArray(self._driver, self.entries[index], self.stream)

    def copy_to_host(self):
        return self.entries.copy()


class SimulatedDriver:
    def __init__(self):
        self.allocations = {}  # the library's device memory, by address
        self.other_memory = {}  # pinned blocks and callers' arrays
        self.objects = {}  # streams, events, graphs and executables that are alive, by handle
        self.capacity, self.version = 1 << 30, 13000
        self.instantiations = 0
        self.pooled = []  # the sizes of the freed blocks that the pool keeps, if there is one
        self.attributes = dict(DEVICE)  # with no cooperative launch, so that `auto` is a graph unless a test says so
        self.simulator = Simulator()
        self._queued, self._done, self._capturing = defaultdict(list), defaultdict(int), {}
        self._running = defaultdict(threading.RLock)
        self._functions, self._conditions, self._launched = [], {}, []
        self._handles, self._random, self._fault = itertools.count(100), random.Random(0), OK

    def __getattr__(self, name):
        if name.startswith("cu") and name[2].isupper():
            raise AttributeError(f"the simulated driver has no {name}")
        return getattr(bindings, name)

    def to_device(self, array):
        entries = np.array(array)
        self.other_memory[entries.ctypes.data] = entries.ravel("K").view(np.uint8)
        return SimulatedArray(self, entries)

    # In place of the compiler

    def kernel_code(self, source, capability, **callees):
        namespace = source.library.build(self.simulator) | callees
        namespace |= {f"Tuple{number}": kind for number, kind in enumerate(source.classes)}
        exec(compile(source.text, f"<kernel {source.function}>", "exec"), namespace)
        return self._register(namespace[source.function], source.signature, threads=True)

    def wrapper_code(self, source, kernel, capability):
        return self.kernel_code(source, capability, kernel=self.simulator.python_of(kernel)), None

    def control_code(self, name, capability):
        word = Pointer(WORD)

        def set_condition(condition, phase, cancel):
            self._conditions[int(condition)] = phase[0] != 0 and cancel[0] == 0

        def launch(graph, failure):
            executable = self.objects[int(graph)] if graph else self._launched[-1].executable
            assert executable.device_launch
            self._launched[-1].later[name == "fire_and_forget"].append(executable)

        def go_on_with(graph, phase, cancel, failure):
            if phase[0] != 0 and cancel[0] == 0:
                launch(graph, failure)

        function = {"set_condition": set_condition, "go_on_with": go_on_with}.get(name, launch)
        return self._register(function, (WORD, *[word] * (function.__code__.co_argcount - 1)), threads=False)

    def _register(self, function, signature, threads):
        self._functions.append(SimpleNamespace(function=function, signature=signature, threads=threads))
        return b"entry\0%d" % len(self._functions)

    def _new(self, thing):
        self.objects[handle := next(self._handles)] = thing
        return OK, handle

    def _destroy(self, handle):
        del self.objects[int(handle)]
        return (OK,)

    def _succeed(self, *args):
        return (OK,)

    cuInit = cuCtxPushCurrent = cuModuleUnload = cuFuncSetAttribute = cuGraphUpload = cuMemPoolSetAttribute = _succeed
    cuEventDestroy = _destroy

    def cuGraphExecDestroy(self, executable):
        assert not self._capturing, "it waits for the device, which ends a capture"
        return self._destroy(executable)

    # The device

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGetCount(self):
        return OK, 1

    def cuDeviceGet(self, index):
        return OK, index

    cuDevicePrimaryCtxRetain = cuDeviceGet

    def cuDeviceGetName(self, length, device):
        return OK, b"Simulated\0   "

    def cuDeviceTotalMem(self, device):
        return OK, self.capacity

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, self.attributes.get(attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_"), 0)

    def cuCtxPopCurrent(self):
        return OK, 0

    # Memory

    def cuMemGetInfo(self):
        used = sum(map(len, list(self.allocations.values()))) + sum(self.pooled)
        return OK, self.capacity - used, self.capacity

    def cuMemAlloc(self, nbytes):
        if nbytes > self.cuMemGetInfo()[1]:
            return RESULT.CUDA_ERROR_OUT_OF_MEMORY, 0
        memory = np.full(nbytes, 0xFF, np.uint8)
        self.allocations[memory.ctypes.data] = memory
        return OK, memory.ctypes.data

    def cuMemFree(self, address):
        for stream in list(self._queued):
            self.cuStreamSynchronize(stream)
        del self.allocations[address]
        return (OK,)

    def cuMemPoolCreate(self, properties):
        return OK, 1

    def cuMemAllocFromPoolAsync(self, nbytes, pool, stream):
        return self.cuMemAlloc(nbytes)

    def cuMemFreeAsync(self, address, stream):
        return self.queue(stream, lambda: self.pooled.append(len(self.allocations.pop(address))))

    def cuMemPoolTrimTo(self, pool, kept):
        self.pooled.clear()
        return (OK,)

    def cuMemHostAlloc(self, nbytes, flags):
        memory = np.full(nbytes, 0xFF, np.uint8)
        self.other_memory[memory.ctypes.data] = memory
        return OK, memory.ctypes.data

    def _allocation(self, address):
        for start, memory in (self.allocations | self.other_memory).items():
            if start <= address < start + len(memory):
                return memory, address - start
        return None

    def cuPointerGetAttribute(self, attribute, address):
        return OK if self._allocation(address) else RESULT.CUDA_ERROR_INVALID_VALUE, 0

    def cuMemcpyAsync(self, target, source, nbytes, stream):
        return self.queue(stream, lambda: ctypes.memmove(target, source, nbytes))

    def cuMemsetD8Async(self, target, value, nbytes, stream):
        return self.queue(stream, lambda: ctypes.memset(target, value, nbytes))

    # Streams and events

    def queue(self, stream, work):
        if int(stream) in self._capturing:
            nodes = self._capturing[int(stream)]
            nodes.append(SimpleNamespace(run=work, after=nodes[-1:]))
        else:
            self._queued[int(stream)].append(work)
        return (OK,)

    def cuStreamCreate(self, flags):
        assert flags == 1, "a blocking stream"
        return self._new("stream")

    def cuStreamGetFlags(self, stream):
        return OK, 1

    def cuStreamDestroy(self, stream):
        self.cuStreamSynchronize(stream)
        return self._destroy(stream)

    def cuStreamSynchronize(self, stream, count=None):
        stream = int(stream)
        assert stream not in self._capturing
        with self._running[stream]:
            while self._done[stream] < (len(self._queued[stream]) if count is None else count):
                work, self._queued[stream][self._done[stream]] = self._queued[stream][self._done[stream]], None
                self._done[stream] += 1
                try:
                    if self._fault == OK:
                        work()
                except IndexError:
                    self._fault = RESULT.CUDA_ERROR_ILLEGAL_ADDRESS
        return (self._fault,)

    cuStreamQuery = cuStreamSynchronize

    def cuEventCreate(self, flags):
        return self._new(SimpleNamespace())

    def cuEventRecord(self, event, stream):
        self.objects[event].place = int(stream), len(self._queued[int(stream)])
        return (OK,)

    def cuStreamWaitEvent(self, stream, event, flags):
        place = self.objects[event].place
        return self.queue(stream, lambda: self.cuStreamSynchronize(*place))

    def cuEventElapsedTime(self, start, end):
        return OK, 1e3 * (self.objects[end].time - self.objects[start].time)

    # Kernels

    def cuModuleLoadData(self, cubin):
        return OK, int(cubin)

    def cuModuleGetFunction(self, module, entry):
        return OK, module

    def cuFuncGetAttribute(self, attribute, function):
        return OK, {"MAX_THREADS_PER_BLOCK": 1024, "SHARED_SIZE_BYTES": 0}.get(attribute.name[18:], 48 << 10)

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, block, shared_bytes):
        return OK, 1

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments, extra):
        return self.queue(stream, self._kernel(function, (gx, gy, gz), (bx, by, bz), shared_bytes, arguments))

    def cuLaunchCooperativeKernel(self, function, *launch):
        assert launch[0] <= self.attributes["MULTIPROCESSOR_COUNT"]
        return self.cuLaunchKernel(function, *launch, extra=0)

    def _kernel(self, handle, grid, block, shared_bytes, arguments):
        """Reads the arguments now, as the driver does, and finds the memory that they point to when it runs."""
        kernel, places = self._functions[int(handle) - 1], itertools.count(arguments, 8)

        def take(dtype):
            return np.frombuffer(ctypes.string_at(ctypes.c_void_p.from_address(next(places)).value, 8), dtype)[0]

        def read(kind):
            if isinstance(kind, Pointer):
                address = int(take(WORD))
                return lambda: self._array(address, kind.to)
            if isinstance(kind, ArrayType):
                *_, address = (int(take(WORD)) for _ in range(5))
                shape, strides = ([int(take(WORD)) for _ in range(kind.ndim)] for _ in range(2))
                return lambda: self._array(address, kind.element, shape, strides)
            value = kind.type(complex(*(take(np.finfo(kind).dtype) for _ in "ri"))) if kind.kind == "c" else take(kind)
            return lambda: value

        parts = [read(kind) for kind in kernel.signature]

        def args():
            return [part() for part in parts]

        if kernel.function.__name__ == "persistent":
            shape = grid[0], block[0], shared_bytes
            return lambda: self.simulator.launch_together(kernel.function, *shape, args(), self._allocation)
        names = kernel.function.__globals__
        body = names.get(kernel.function.__name__.removesuffix("_kernel"))
        if "atomic_add" in names and ("barrier" in body.__code__.co_names or parts[2]()):  # or it has lanes
            return lambda: self.simulator.launch(kernel.function, grid, block, shared_bytes, args())
        if "atomic_add" in names:
            return lambda: self.simulator.launch_in_turn(kernel.function, grid[0], block[0], args())
        if kernel.threads:
            return lambda: self.simulator.launch(kernel.function, grid, block, shared_bytes, args())
        return lambda: kernel.function(*args())

    def _array(self, address, dtype, shape=None, strides=None):
        if shape is not None and 0 in shape:
            return np.empty(shape, dtype)
        assert self._allocation(address), f"a kernel was given {address:#x}, which is not allocated"
        memory, offset = self._allocation(address)
        return np.ndarray(
            (len(memory) - offset) // dtype.itemsize if shape is None else shape, dtype, memory, offset, strides
        )

    # Graphs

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

    def cuStreamBeginCapture(self, stream, mode):
        self._capturing[int(stream)] = []
        return (OK,)

    def cuStreamEndCapture(self, stream):
        return self._new(self._capturing.pop(int(stream)))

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
