"""Runs a persistent kernel: all its blocks at once, on pointers that are checked at every access."""

import sys
import threading
import time
from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.simulated_threads import run_together


class Pointer:
    """It may point outside its memory, so long as the entries that are used lie inside."""

    def __init__(self, team, address, dtype):
        self._team, self._address, self._dtype = team, int(address), np.dtype(dtype)

    def _entries(self, index, count=1):
        address = self._address + int(index) * self._dtype.itemsize
        memory, offset = self._team.memory_at(address)
        if offset + count * self._dtype.itemsize > len(memory):
            raise IndexError(address)
        return np.ndarray(count, self._dtype, memory, offset)

    def __getitem__(self, index):
        if not isinstance(index, slice):
            return self._entries(index)[0]
        if index.start is None:
            return self._entries(0, int(index.stop))
        return Pointer(self._team, self._address + int(index.start) * self._dtype.itemsize, self._dtype)

    def __setitem__(self, index, value):
        self._entries(index)[0] = value


class Team(threading.local):
    """The `cuda` that each of its threads sees."""

    def join(self, block, thread):
        vars(self).update(vars(block), threadIdx=SimpleNamespace(x=thread), block=block, shared=self)

    def array(self, size, dtype):
        key = sys._getframe(1).f_lineno if size else 0
        return self.arrays.setdefault(key, np.full(size * np.dtype(dtype).itemsize, 0xFF, np.uint8))

    def syncthreads(self):
        self.barrier.wait()

    def shuffle(self, value, distance, warp_size):
        thread = self.threadIdx.x
        self.offered[thread] = value
        self.warps[thread // warp_size].wait()
        value = self.offered[thread ^ distance]
        self.warps[thread // warp_size].wait()
        return value

    def memory_at(self, address):
        for memory in list(self.arrays.values()):
            if 0 <= (offset := address - memory.__array_interface__["data"][0]) < len(memory):
                return memory, offset
        if (found := self.allocation(address)) is None:
            raise IndexError(address)
        return found

    def let_others_run(self):
        if self.failures:
            raise threading.BrokenBarrierError
        time.sleep(1e-5)


class TeamPrimitives:
    """The intrinsics that only a persistent kernel uses."""

    team = Team()
    _counting = threading.Lock()

    def pointer(self, address, dtype):
        return Pointer(self.team, address, dtype)

    def address_of(self, array):
        return array.ctypes.data

    def in_shared(self, array, dtype):
        return self.pointer(self.address_of(array), dtype)

    def arrive(self, counter):
        with self._counting:
            self.pointer(counter, np.int64)[0] += 1

    def arrivals(self, counter):
        self.team.let_others_run()
        return self.pointer(counter, np.int64)[0]

    host_word = arrivals

    def launch_together(self, function, grid, threads, shared_bytes, args, allocation):
        failures, barriers, tasks = [], [], []

        def work(block, thread):
            self.team.join(block, thread)
            try:
                with np.errstate(all="ignore"):
                    function(*args)
            except BaseException as error:
                failures.append(error)
                for barrier in barriers:
                    barrier.abort()
            finally:
                vars(self.team).clear()

        for index in range(grid):
            block = SimpleNamespace(
                **{
                    name: SimpleNamespace(x=x)
                    for name, x in (("gridDim", grid), ("blockDim", threads), ("blockIdx", index))
                },
                barrier=threading.Barrier(threads),
                warps=[threading.Barrier(self.warp_size) for _ in range(threads // self.warp_size)],
                arrays={0: np.full(shared_bytes, 0xFF, np.uint8)},
                offered={},
                failures=failures,
                allocation=allocation,
            )
            barriers += [block.barrier, *block.warps]
            tasks += [partial(work, block, thread) for thread in range(threads)]
        run_together(tasks)
        if failures:
            raise failures[0]
