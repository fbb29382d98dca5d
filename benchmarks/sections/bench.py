"""What the sections share: the description of a table, the timing of a call, and the check of its answer."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse

import problem_files
from cases import RTOL
from itersolve import Result
from sections.families import Family

NO_GPU = "needs a GPU and CuPy"
# Successive calls take copies of a system at other addresses, whose matrices are scaled by these. So nothing can be
# remembered from the call before, yet each needs the same iterations.
SCALES = (1.0, 1.1, 1.2)
_MOST_CALLS, _BUDGET_SECONDS = 51, 0.2


@dataclass(frozen=True)
class Row:
    label: str
    measure: Callable
    """Takes the bench, then `A` and `b` if there is a family, and returns the cells. It must pickle."""
    family: Family | None = None
    needs_gpu: bool = True
    fills_cache: bool = True
    """Whether a brief run beforehand spares the timed run its compiling."""

    def run(self, bench):
        return self.measure(bench, *(problem_files.load(bench.folder, self.family) if self.family else ()))


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[Row]


@dataclass(frozen=True)
class Timing:
    seconds: float
    """The median."""
    set_up_seconds: float
    """The median too, of what itersolve's results report. The other fields are of the last call."""
    result: object
    scale: float

    @property
    def ms(self):
        return milliseconds(self.seconds)

    @property
    def set_up_ms(self):
        return milliseconds(self.set_up_seconds)


@dataclass(frozen=True)
class Bench:
    folder: Path
    """Where the families' matrices are."""
    gpu: str | None
    """The GPU's name for `device=`, if there is one and CuPy too."""
    tiny: bool = False
    brief: bool = False
    """Whether to make as few calls as compile every kernel."""
    patience: float = 60
    """The seconds after which a row is given up."""

    def can_run(self, row):
        return self.gpu is not None or not row.needs_gpu

    def family(self, name):
        return Family(name, self.tiny)

    def time_once(self, call, *arguments):
        """The seconds from an idle GPU to an idle GPU, and the call's result."""
        self._synchronize()
        started = time.perf_counter()
        result = call(*arguments)
        self._synchronize()
        return time.perf_counter() - started, result

    def time(self, call, copies):
        """Times `call(*copy)` on each of the copies in turn, after one call that is not timed."""
        call(*copies[0])
        fewest, most = (1, 1) if self.brief else (3, _MOST_CALLS)
        samples, set_ups = [], []
        while len(samples) < fewest or (len(samples) < most and sum(samples) < _BUDGET_SECONDS):
            turn = (len(samples) + 1) % len(copies)
            result = None  # returns the last x to CuPy's pool, so that this call need not wait for the driver
            seconds, result = self.time_once(call, *copies[turn])
            samples.append(seconds)
            set_ups.append(result.timings["setup"] if isinstance(result, Result) else 0.0)
        return Timing(statistics.median(samples), statistics.median(set_ups), result, SCALES[turn])

    def _synchronize(self):
        if self.gpu:
            import cupy

            cupy.cuda.Device().synchronize()


def upload(array):
    """A NumPy array, or a SciPy CSR or COO array, in CuPy. The entries keep their order."""
    import cupy
    from cupyx.scipy.sparse import coo_matrix, csr_matrix

    if not sparse.issparse(array):
        return cupy.asarray(array)
    if array.format == "coo":
        return coo_matrix((upload(array.data), (upload(array.row), upload(array.col))), shape=array.shape)
    return csr_matrix((upload(array.data), upload(array.indices), upload(array.indptr)), shape=array.shape)


def host_copies(A, b):
    return [(scale * A, b.copy()) for scale in SCALES]


def device_copies(A, b):
    return [(upload(scale * A), upload(b)) for scale in SCALES]


def relative_residual(A, b, x, scale=1.0):
    x = x.get() if hasattr(x, "get") else x
    return float(np.linalg.norm(b - scale * (A @ x)) / np.linalg.norm(b))


def check_solution(A, b, x, scale=1.0):
    """Raises unless x meets the tolerance, to within NumPy's own rounding."""
    if not (residual := relative_residual(A, b, x, scale)) <= 1.01 * RTOL:
        raise AssertionError(f"the true residual is {residual:.2e} of ‖b‖")


def check_result(A, b, result, scale=1.0):
    """For a solve that may stop early: raises unless it tells the truth. Returns the relative residual."""
    residual, reported = relative_residual(A, b, result.x, scale), result.residual / np.linalg.norm(b)
    if not abs(residual - reported) <= 0.01 * max(reported, RTOL) or (result.converged and residual > 1.01 * RTOL):
        raise AssertionError(f"the true residual is {residual:.2e} of ‖b‖, but the result is {result}")
    return residual


def milliseconds(seconds):
    return f"{1e3 * seconds:,.{2 if seconds < 0.01 else 1}f}"
