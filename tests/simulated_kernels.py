"""Runs kernels in Numba's simulator: blocks in a shuffled order, on Python versions of the intrinsics."""

import contextlib
import math
import queue
import random
import sys
import threading
import time
import types
from collections import defaultdict
from fractions import Fraction
from functools import partial

import numpy as np
from numba import cuda
from numba.cuda.simulator.kernelapi import Dim3, FakeCUDAModule

from itersolve.backends import primitives
from tests.simulated_team import TeamPrimitives
from tests.simulated_threads import run_together

WARP_SIZE = 2


class RunningKernel:
    """The `cuda` that a kernel sees."""

    module = None

    def __getattr__(self, name):
        return getattr(Simulator.team if vars(Simulator.team) else self.module, name)


class SharedMemory:
    """One block's. Numba's own can hand two threads different arrays when they switch this often."""

    def __init__(self, dynamic_bytes):
        self._arrays, self._dynamic = {}, np.full(dynamic_bytes, 0xFF, np.uint8)

    def array(self, shape, dtype):
        caller, dtype = sys._getframe(1), np.dtype(getattr(dtype, "name", dtype))
        if shape == 0:
            return self._dynamic.view(dtype)
        fresh = np.empty(shape, dtype)
        fresh.view(np.uint8).fill(0xFF)
        return self._arrays.setdefault((caller.f_code, caller.f_lineno), fresh)


class Block:
    """Runs a thread for each of a block's. Numba's own spins at every barrier, which takes most of a test's time."""

    def __init__(self, index, shape):
        self.index, self.shape, self.failures = Dim3(*index), shape, []
        self._alive, self._votes = math.prod(shape), []
        self._barrier = threading.Condition()
        self.post = defaultdict(queue.SimpleQueue)  # by sender and receiver

    def run(self, function, args, order):
        positions = list(enumerate(np.ndindex(*self.shape[::-1])))
        order.shuffle(positions)
        run_together([partial(self._play, number, Dim3(*place[::-1]), function, args) for number, place in positions])
        if self.failures:
            raise self.failures[0]

    def meet(self, vote):
        """Returns everyone's votes. As on a card, a thread that has ended is not waited for."""
        with self._barrier:
            (votes := self._votes).append(vote)
            self._open_if_full()
            self._barrier.wait_for(lambda: self._votes is not votes)
        if self.failures:
            raise threading.BrokenBarrierError
        return votes

    def leave(self):
        with self._barrier:
            self._alive -= 1
            self._open_if_full()

    def _open_if_full(self):
        if len(self._votes) == self._alive:
            self._votes = []
            self._barrier.notify_all()

    def _play(self, number, position, function, args):
        """Numba's simulated `cuda` asks the current thread for these."""
        thread = threading.current_thread()
        thread.block, thread.blockIdx, thread.threadIdx, thread.thread_id = self, self.index, position, number
        thread.syncthreads = lambda: self.meet(None)
        thread.syncthreads_or = lambda value: int(any(self.meet(value)))
        try:
            with np.errstate(all="ignore"):
                function(*args)
        except BaseException as error:
            self.failures.append(error)
        finally:
            del thread.block, thread.syncthreads, thread.syncthreads_or
            self.leave()


def _indivisible(function):
    lock = threading.Lock()

    def call(*args):
        with lock:
            return function(*args)

    return call


class Simulator(TeamPrimitives):
    """Also the target that the library's kernel functions are built on."""

    warp_size, sqrt, nanoseconds = WARP_SIZE, np.sqrt, time.perf_counter_ns

    def __init__(self):
        names = "atomic_add", "atomic_max", "claim", "bits_of", "from_bits", "scramble"
        self.SET_UP = {name: _indivisible(getattr(primitives, name)) for name in names}
        self.cuda, self._random = RunningKernel(), random.Random(0)

    def jit(self, function):
        return function

    def as_array(self, pointer, shape):
        return pointer[: np.prod(shape)].reshape(shape)

    def select(self, condition, if_true, if_false):
        return if_true if condition else if_false

    def shift(self, pointer, entries):
        return pointer[entries:]

    def call_regardless(self, function, args):
        with contextlib.suppress(AssertionError):
            function(*args)

    def value_or_nan(self, function, args):
        try:
            return function(*args)
        except ValueError:
            return np.nan

    def shuffle(self, value, distance):
        if vars(self.team):
            return self.team.shuffle(value, distance, self.warp_size)
        return self.other_lane(value, distance, self.warp_size)

    def other_lane(self, value, distance, lanes):
        """Other groups of lanes may be on another branch, so there is no barrier."""
        assert distance < lanes <= self.warp_size
        thread, post = self.cuda.threadIdx.x, threading.current_thread().block.post
        with self._counting:
            outbox, inbox = post[thread, thread ^ distance], post[thread ^ distance, thread]
        outbox.put(value)
        return inbox.get(timeout=20)

    def take_ticket(self, counter, last):
        with self._counting:
            taken = counter[0]
            counter[0] = 0 if taken >= last else taken + 1
        return taken

    def load_afresh(self, vector, index):
        if (value := vector[index]).real == np.inf:
            time.sleep(1e-5)  # so that the thread that it waits for gets to run
        return value

    def store_at_once(self, vector, index, value):
        vector[index] = value

    def exact_product(self, a, b):
        product = np.float64(a) * b
        if not np.isfinite(product):
            return product, np.nan
        return product, np.float64(Fraction(float(a)) * Fraction(float(b)) - Fraction(float(product)))

    def python_of(self, kernel):
        """A `cuda.jit` function as Python that runs here, with the device functions that it calls."""
        function = getattr(kernel, "py_func", kernel)
        namespace = dict(function.__globals__)
        for name in set(function.__code__.co_names) & set(namespace):
            if namespace[name] is cuda:
                namespace[name] = self.cuda
            elif hasattr(namespace[name], "py_func"):
                namespace[name] = self.python_of(namespace[name])
        return types.FunctionType(function.__code__, namespace, closure=function.__closure__)

    _one_at_a_time = threading.Lock()

    def launch_in_turn(self, function, blocks, threads, args):
        """For set-up kernels that have no barriers: their threads run one after another, in a shuffled order."""
        places = list(np.ndindex(blocks, threads))
        self._random.shuffle(places)
        with self._one_at_a_time, np.errstate(all="ignore"):
            for block, thread in places:
                indices = {"blockIdx": block, "threadIdx": thread, "blockDim": threads}
                self.cuda.module = types.SimpleNamespace(**{name: Dim3(x, 0, 0) for name, x in indices.items()})
                function(*args)

    def launch(self, function, grid, block, shared_bytes, args):
        blocks = list(np.ndindex(*grid))
        self._random.shuffle(blocks)
        with self._one_at_a_time:
            for index in blocks:
                self.cuda.module = module = FakeCUDAModule(grid, block, 0)
                module._shared = SharedMemory(shared_bytes)
                Block(index, block).run(function, args, self._random)
