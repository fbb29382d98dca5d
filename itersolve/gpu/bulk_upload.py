"""Uploads a large array with several threads. The driver alone stages it with one, at a fraction of the bus's speed."""

import threading
from contextlib import suppress

import numpy as np

from itersolve.gpu.foreign_capture import relaxed_capture_mode
from itersolve.gpu.memory import MappedWords
from itersolve.gpu.stream import Stream
from itersolve.support.dtypes import BYTE, HostArray
from itersolve.support.interrupts import uninterrupted
from itersolve.support.processors import threads_asked_for, usable_cpus

PIECE_BYTES = 4 << 20  # each thread pins as much
FEWEST_PIECES = 4
MOST_THREADS = 4


def upload(stream: Stream, address: int, array: HostArray) -> None:
    """As `stream.upload`, but for a large array it waits."""
    threads = (
        1 if array.nbytes < FEWEST_PIECES * PIECE_BYTES else min(threads_asked_for() or usable_cpus(), MOST_THREADS)
    )
    if threads == 1:
        stream.upload(address, array)
        return
    source = np.ascontiguousarray(array).reshape(-1).view(BYTE)
    starts, failures = iter(range(0, source.size, PIECE_BYTES)), list[Exception]()

    def take_pieces() -> None:
        device = stream.device
        try:
            with (
                device.context,
                relaxed_capture_mode(),  # it is each thread's own, and the caller may be `record`
                MappedWords(device, PIECE_BYTES // 8) as pinned,
                Stream(device) as own,
            ):
                for start in starts:
                    piece = source[start : start + PIECE_BYTES]
                    pinned.words.view(BYTE)[: piece.size] = piece
                    own.copy(address + start, pinned.address, piece.size)
                    own.wait("uploading an array")
        except Exception as error:
            failures.append(error)

    stream.wait("uploading an array")  # other streams may use its memory only once the allocation has happened
    with uninterrupted():  # or threads would go on writing to memory that has been freed
        helpers = []
        with suppress(RuntimeError):  # the system allows no more threads, or Python is shutting down
            for _ in range(threads - 1):
                (helper := threading.Thread(target=take_pieces, name="itersolve upload")).start()
                helpers.append(helper)
        take_pieces()
        for helper in helpers:
            helper.join()
    if failures:
        raise failures[0]
