"""A simulated GPU for each rank, with MPI in place of NCCL."""

import ctypes
import time
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
from mpi4py import MPI

from itersolve.gpu import control, driver, kernels, memory, nccl
from tests.simulated_driver import OK, SimulatedDriver


class ForkingDriver(SimulatedDriver):
    """A stream that waits for an event of a capture joins it. The branches are then recorded one after another."""

    def is_capturing(self, stream):
        return int(stream) in self._capturing

    def cuEventRecord(self, event, stream):
        self.objects[event].capture = self._capturing.get(int(stream))
        self.objects[event].stream = int(stream)
        if int(stream) in self._capturing:
            return (OK,)
        self.queue(stream, lambda noted=self.objects[event]: setattr(noted, "time", time.perf_counter()))
        return super().cuEventRecord(event, stream)

    def cuStreamWaitEvent(self, stream, event, flags):
        if (capture := self.objects[event].capture) is None:
            return super().cuStreamWaitEvent(stream, event, flags)
        if int(stream) in self._capturing:
            del self._capturing[self.objects[event].stream]
        else:
            self._capturing[int(stream)] = capture
        return (OK,)


def at(address, count, dtype=np.uint8):
    return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype)


class Library:
    """Both CuPy's module and its communicator."""

    NCCL_UINT8, NCCL_FLOAT64, NCCL_SUM = np.uint8, np.float64, MPI.SUM
    waiting_at_each_call: ClassVar = []  # how many earlier ones had not run yet. Captured ones don't count

    def __init__(self, fake):
        self._fake, self._comm, self._group = fake, MPI.COMM_WORLD.Dup(), []
        self._waiting = set()
        self.get_unique_id, self.NcclCommunicator, self.groupStart = bytes, lambda *given: self, self._group.clear

    def send(self, address, count, dtype, rank, stream):
        self._group.append((stream, lambda: self._comm.Isend(at(address, count, dtype), rank)))

    def recv(self, address, count, dtype, rank, stream):
        self._group.append((stream, lambda: self._comm.Irecv(at(address, count, dtype), rank)))

    def groupEnd(self):
        if calls := list(self._group):
            self._queue(calls[0][0], lambda: MPI.Request.Waitall([call() for _, call in calls]))

    def allReduce(self, own, totals, count, dtype, operation, stream):
        self._queue(stream, lambda: self._comm.Allreduce(at(own, count, dtype), at(totals, count, dtype), operation))

    def _queue(self, stream, work):
        if not self._fake.is_capturing(stream):
            self.waiting_at_each_call.append(len(self._waiting))
            self._waiting.add(work)
        self._fake.queue(stream, lambda: (work(), self._waiting.discard(work)))


class Card(nullcontext):
    pci_bus_id = "the only one"


@contextmanager
def simulated_gpu():
    fake = ForkingDriver()
    bindings = SimpleNamespace(cuda=SimpleNamespace(Device=Card)), Library(fake)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "api", lambda: fake)
        patch.setattr(kernels, "kernel_code", fake.kernel_code)
        patch.setattr(control, "control_code", fake.control_code)
        patch.setattr(memory, "SEPARATE_ALLOCATIONS", True)
        patch.setattr(nccl, "_bindings", lambda: bindings)
        yield
