"""A stand-in for the CUDA driver, so that the library's own driver calls, graphs and guards run without a GPU.

The card is tiny, because the simulator starts a Python thread for each CUDA thread. It is as unhelpful as CUDA
allows: work runs only when something waits for it, copies of pageable memory too, graph nodes run in any order that
their edges permit, fresh memory holds NaNs, and a pointer reaches only to the end of its allocation.
"""

import ctypes
import itertools
import random
import threading
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as bindings

from itersolve.gpu.kernels import callee_name
from itersolve.gpu.signatures import ArrayType, Pointer
from tests.simulated_graphs import OK, RESULT, WORD, SimulatedGraphs
from tests.simulated_kernels import WARP_SIZE, Simulator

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


class SimulatedDriver(SimulatedGraphs):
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

    def wrapper_code(self, source, kernel, capability, others=()):
        callees = {callee_name(k): self.simulator.python_of(other) for k, other in enumerate(others, 1)}
        return self.kernel_code(source, capability, kernel=self.simulator.python_of(kernel), **callees), None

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
    cuGraphKernelNodeSetAttribute = _succeed
    cuEventDestroy = _destroy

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
        self._check_allowed_beside_captures()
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
            capture = self._capturing[int(stream)]
            capture.last = [self._add_node(capture.graph, capture.last, len(capture.last), work)[1]]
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
        self._check_allowed_beside_captures()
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

    def cuCtxSynchronize(self):
        assert not self._capturing
        for stream in list(self._queued):
            self.cuStreamSynchronize(stream)
        return (self._fault,)

    def cuEventCreate(self, flags):
        return self._new(SimpleNamespace())

    def cuEventRecord(self, event, stream):
        assert int(stream) not in self._capturing, "it would draw another stream into the capture"
        self.objects[event].place = int(stream), len(self._queued[int(stream)])
        return (OK,)

    def cuStreamWaitEvent(self, stream, event, flags):
        place = self.objects[event].place
        return self.queue(stream, lambda: self._run_up_to(*place))

    def _run_up_to(self, stream, count):
        """Another thread may be running that stream further on, and be waiting there for this thread's."""
        while self._done[stream] <= count:
            if self._running[stream].acquire(timeout=0.01):
                try:
                    self.cuStreamSynchronize(stream, count)
                    return
                finally:
                    self._running[stream].release()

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
