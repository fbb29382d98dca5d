"""Where and how a solve runs: the `device`, `mode` and `unroll` keywords, checked and resolved."""

import math
from dataclasses import dataclass
from typing import Any

from itersolve.backends.cpu.engine import CPU_MODES, CpuEngine
from itersolve.backends.cuda.choice import cuda_engine
from itersolve.backends.engine import Engine
from itersolve.compiler.plan import Plan
from itersolve.compiler.state import LaunchOrder
from itersolve.errors import UnsuitableMode
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.device import Device, get_device, gpu_index, warn_if_packages_conflict, why_no_gpu
from itersolve.modes.choice import MODES, check_mode, check_unroll, resolve_mode, why_not_on
from itersolve.operators.function import MatrixFreeOperator
from itersolve.operators.linear_operator import LinearOperator
from itersolve.sparse.foreign import matrix_device

ONE_OFF_CPU_WORK = 2e6  # below this, the CPU is done before the GPU is set up


@dataclass(frozen=True)
class Target:
    gpu: Device | None
    mode: str  # on a GPU, "auto" is settled for each plan
    unroll: int | None
    keeps_history: bool = False

    def engine(self, plan: Plan, order: LaunchOrder) -> Engine:
        if self.gpu is None:
            return CpuEngine(plan, self.mode)
        return cuda_engine(plan, order, self.gpu, self.mode, self.unroll)


def choose_target(device: Any, mode: Any, unroll: Any, host_takes_steps: bool = False) -> Target:
    mode, unroll, gpu = check_mode(mode), check_unroll(unroll), choose_gpu(device)
    if host_takes_steps:
        if mode not in ("auto", "plain"):
            raise UnsuitableMode(
                f"mode {mode!r} cannot call a Python matvec: use 'plain', or an Operator with a row function"
            )
        mode = "plain"
    if gpu is None and device == "auto":
        warn_if_packages_conflict()
    if gpu is not None:
        resolve_mode(gpu, mode)
        return Target(gpu, mode, unroll)
    if mode != "auto" and (reason := why_not(mode, None)):
        raise ValueError(f"mode {mode!r} cannot run on the CPU: {reason}")
    return Target(None, "persistent" if mode == "auto" else mode, unroll)


def where_the_data_is(A: Any, operators: list[LinearOperator], vectors: list[Vector], expects_b: bool) -> str:
    """The device that the data calls for, or "auto" if it calls for none."""
    arrays = [*vectors, *(array for operator in operators for array in operator.device_arrays)]
    indices = [array.device_index for array in arrays if isinstance(array, DeviceArray)] + [matrix_device(A)]
    if (index := next((index for index in indices if index is not None), None)) is not None:
        return f"cuda:{index}"
    # A matvec that takes NumPy arrays would fetch every vector from the GPU.
    libraries = {o.operator._library for o in operators if isinstance(o, MatrixFreeOperator) and o.is_opaque}
    return "cpu" if "numpy" in libraries or (None in libraries and expects_b) else "auto"


def cpu_answers_sooner(A: LinearOperator, mode: Any, unroll: Any) -> bool:
    """For one solve of host data. A Krylov method takes on the order of √n iterations."""
    asks_for_nothing = check_mode(mode) == "auto" and check_unroll(unroll) is None
    return asks_for_nothing and A.has_entries and (A.rows + A.values.size) * math.sqrt(A.rows) <= ONE_OFF_CPU_WORK


def choose_gpu(device: Any) -> Device | None:
    if (index := gpu_index(device, ("auto", "cpu"))) is not None:
        return get_device(index)
    return None if device == "cpu" or why_no_gpu() or get_device(0).why_unusable else get_device(0)


def why_not(mode: str, gpu: Device | None) -> str | None:
    """The reason why a mode cannot run there, if there is one."""
    if gpu is not None:
        return why_not_on(gpu, mode)
    if mode in CPU_MODES:
        return None
    return "it needs a GPU" + (f", but {why_no_gpu()}" if why_no_gpu() else "; the CPU has 'plain' and 'persistent'")


def available_modes(gpu: Device | None) -> list[str]:
    return [mode for mode in MODES if why_not(mode, gpu) is None]
