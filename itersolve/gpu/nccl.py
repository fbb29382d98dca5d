"""NCCL, through CuPy's binding."""

import ctypes
import os
from collections.abc import Iterable
from typing import Any

from itersolve.errors import Error
from itersolve.gpu.device import Device
from itersolve.gpu.stream import Stream
from itersolve.support.interrupts import Once
from itersolve.support.ranks import Ranks, Routes


class Nccl:
    """Every call only queues work, and can be captured once it has run outside a capture."""

    def __init__(self, ranks: Ranks, gpu: Device) -> None:
        """It is collective."""
        cupy, self._nccl = _bindings()
        cards = ranks.gathered((os.uname().nodename, cupy.cuda.Device(gpu.index).pci_bus_id))
        if len(set(cards)) < len(cards):
            _pose_as_a_machine(ranks)
        name = ranks.gathered(self._nccl.get_unique_id() if ranks.rank == 0 else None)[0]
        with cupy.cuda.Device(gpu.index):
            self._communicator = self._nccl.NcclCommunicator(ranks.size, name, ranks.rank)
        # Destroying it waits for every graph that uses it, and for the other ranks. At exit, that may be for ever.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._communicator))

    def trade(self, stream: Stream, exchanges: Iterable[tuple[int, int, Routes]]) -> None:
        """Each has the addresses of what is sent and received, and routes that count bytes."""
        communicator, byte, handle = self._communicator, self._nccl.NCCL_UINT8, int(stream.handle)
        self._nccl.groupStart()
        try:
            for sent, received, routes in exchanges:
                for rank, first, end in routes.sent:
                    communicator.send(sent + first, end - first, byte, rank, handle)
                for rank, first, end in routes.received:
                    communicator.recv(received + first, end - first, byte, rank, handle)
        finally:
            self._nccl.groupEnd()

    def add_up(self, stream: Stream, own: int, totals: int, count: int) -> None:
        """Of so many doubles, at these addresses."""
        self._communicator.allReduce(
            own, totals, count, self._nccl.NCCL_FLOAT64, self._nccl.NCCL_SUM, int(stream.handle)
        )


def nccl_for(ranks: Ranks, gpu: Device) -> Nccl:
    """It is collective. If any rank has moved to another card, all need another communicator."""
    return _nccl_on_cards(ranks, gpu, tuple(ranks.gathered(gpu.index)))


@Once
def _nccl_on_cards(ranks: Ranks, gpu: Device, cards: tuple[int, ...]) -> Nccl:
    return Nccl(ranks, gpu)


def _bindings() -> tuple[Any, Any]:
    advice = 'pip install cupy-cuda13x nvidia-nccl-cu13 (or their forms for CUDA 12), or pass device="cpu"'
    try:
        import cupy
        from cupy.cuda import nccl
    except ImportError as error:
        raise Error(f"a distributed solve on GPUs needs CuPy and NCCL: {advice}") from error
    if not nccl.available:
        raise Error(f"a distributed solve on GPUs needs NCCL, which CuPy does not find: {advice}")
    return cupy, nccl


def _pose_as_a_machine(ranks: Ranks) -> None:
    """NCCL refuses two ranks on one card, unless it takes them for two machines. They then talk through sockets."""
    os.environ.setdefault("NCCL_HOSTID", f"itersolve-{os.uname().nodename}-{os.getpid()}")
    if ranks.ranks_on_machine == ranks.size:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        os.environ.setdefault("NCCL_IB_DISABLE", "1")
