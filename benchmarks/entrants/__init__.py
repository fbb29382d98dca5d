"""The solvers that peers.py times. Each module's `prepare(case, A, b, ...)` is a context that gives a `Prepared`."""

import importlib
import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass, field

_THREAD_LIMITS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Prepared:
    first_solve: Callable
    """Not timed. Returns x on the host, and the number of iterations."""
    solve: Callable
    """The call that is timed. It returns when the device has finished."""
    describe: Callable = dict
    """Further figures, asked for after the solves."""


@dataclass(frozen=True)
class Entrant:
    title: str
    package: str
    module: str
    on_gpu: bool
    options: dict = field(default_factory=dict)
    one_thread: bool = False

    @property
    def is_peer(self):
        return self.package != "itersolve"

    @property
    def is_installed(self):
        return importlib.util.find_spec(self.package) is not None

    @property
    def compiles(self):
        return self.on_gpu or not self.is_peer

    def environment(self):
        """Limits on threads that the caller's shell has set would make the default figures something else."""
        unlimited = {name: value for name, value in os.environ.items() if name not in _THREAD_LIMITS}
        return unlimited | dict.fromkeys(_THREAD_LIMITS if self.one_thread else (), "1")

    def load(self):
        """Imports the library, and returns its `prepare`."""
        return importlib.import_module(f"{__name__}.{self.module}").prepare


def _ours(title, device, one_thread=False, **options):
    return Entrant(title, "itersolve", "with_solver", device != "cpu", {"device": device, **options}, one_thread)


ENTRANTS = {
    "itersolve": _ours("itersolve", "cuda"),
    "itersolve-pipelined": _ours("itersolve, pipelined_cg", "cuda", method="pipelined_cg"),
    "itersolve-auto": _ours("itersolve, Jacobi scaling", "cuda", method="auto", M="jacobi"),
    "warp": Entrant("NVIDIA Warp", "warp", "with_warp", True, {"device": "cuda"}),
    "jax": Entrant("JAX", "jax", "with_jax", True, {"device": "cuda"}),
    "cupy": Entrant("CuPy", "cupy", "with_cupy", True),
    "itersolve-cpu": _ours("itersolve, CPU", "cpu"),
    "itersolve-cpu-1": _ours("itersolve, CPU, one thread", "cpu", one_thread=True),
    "scipy": Entrant("SciPy", "scipy", "with_scipy", False),
    "scipy-1": Entrant("SciPy, one thread", "scipy", "with_scipy", False, one_thread=True),
    "pyamg": Entrant("PyAMG", "pyamg", "with_pyamg", False, one_thread=True),
}
