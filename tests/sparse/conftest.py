from contextlib import closing
from typing import NamedTuple

import pytest

from itersolve.backends.cpu.queue import CHUNK_ITEMS, HOST
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.queue import Queue
from itersolve.gpu.device import get_device
from itersolve.sparse.importing import import_matrix
from itersolve.sparse.raw import raw_matrix
from tests.matrices import on_device


class Site(NamedTuple):
    """Where set-up kernels run, and the sizes that suit it."""

    queue: Queue
    rows: int
    dense_rows: int
    to_device: object = None
    is_real_gpu: bool = False

    def given(self, A):
        return A if self.to_device is None else on_device(A, self.to_device)

    def imported(self, A):
        raw = raw_matrix(self.given(A), "A")
        return import_matrix(raw, self.queue, raw.dtype)[0]


@pytest.fixture(params=["cpu", "cpu threads", "simulated", pytest.param("real", marks=pytest.mark.gpu)])
def site(request):
    if request.param.startswith("cpu"):
        yield Site(HOST, 75, 11) if request.param == "cpu" else Site(HOST, CHUNK_ITEMS + 1003, 263)
        return
    if request.param == "simulated":
        options = 75, 11, request.getfixturevalue("simulated").to_device
    else:
        from numba import cuda

        options = 150_003, 803, cuda.to_device, True  # enough that a thread takes several entries
    with closing(GpuQueue(get_device(0))) as queue:
        yield Site(queue, *options)
