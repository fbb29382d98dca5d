"""NVIDIA Warp at its fastest: buffers allocated beforehand, and the whole solve captured once, as one launch."""

from contextlib import contextmanager

import warp
import warp.sparse
from warp.optim import linear

from cases import RTOL
from entrants import Prepared

warp.config.log_level = warp.LOG_WARNING


@contextmanager
def prepare(case, A, b, device):
    with warp.ScopedDevice(device):
        entries = A.tocoo(copy=False)
        rows, columns = (warp.array(indices, dtype=warp.int32) for indices in entries.coords)
        A = warp.sparse.bsr_from_triplets(*A.shape, rows, columns, warp.array(entries.data, dtype=warp.float64))
        b = warp.array(b, dtype=warp.float64)
        x = warp.zeros_like(b)
        M = linear.preconditioner(A, "diag") if case.M else None
        # check_every=0 leaves the test of convergence on the device, in a WHILE node.
        start = getattr(linear, case.method)(
            A, b, x, tol=RTOL, atol=0.0, maxiter=case.maxiter, M=M, check_every=0, run=False
        )
        start()  # compiles and loads the kernels, ahead of the capture
        with warp.ScopedCapture() as capture:
            x.zero_()
            iterations, _, _ = start()

        def solve():
            warp.capture_launch(capture.graph)
            warp.synchronize_device()

        def first_solve():
            solve()
            return x.numpy(), int(iterations.numpy()[0])

        yield Prepared(first_solve, solve)
