"""Where and how a solve runs: the `device`, `mode` and `unroll` keywords, checked and resolved."""

import math
from dataclasses import dataclass

from itersolve.backends.choice import engine_for
from itersolve.backends.cpu.engine import CPU_MODES
from itersolve.backends.cpu.group import CpuGroup
from itersolve.backends.cpu.queue import HOST
from itersolve.backends.cuda.group.engine import CudaGroup
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.engine import Engine
from itersolve.backends.group import Group
from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Plan
from itersolve.compiler.state import LaunchOrder
from itersolve.errors import UnsuitableMode
from itersolve.gpu.arrays import DeviceArray, Vector
from itersolve.gpu.device import Device, get_device, gpu_index, warn_if_packages_conflict, why_no_gpu
from itersolve.modes.choice import MODES, check_mode, check_unroll, resolve_mode, why_not_on
from itersolve.operators.function import Operator
from itersolve.operators.given import Given, device_arrays, is_opaque

ONE_OFF_CPU_WORK = 2e6  # below this, the CPU is done before the GPU is set up


@dataclass(frozen=True)
class Target:
    gpu: Device | None
    mode: str  # on a GPU, "auto" is settled for each plan
    unroll: int | None
    keeps_history: bool = False

    def new_queue(self) -> Queue:
        return HOST if self.gpu is None else GpuQueue(self.gpu)

    def engine(self, plan: Plan, bindings: Bindings, order: LaunchOrder, queue: Queue) -> Engine:
        return engine_for(plan, bindings, order, queue, self.mode, self.unroll)

    def group(self, plan: Plan, bindings: Bindings, order: LaunchOrder, queue: Queue, width: int) -> Group:
        """On a GPU it is always a graph."""
        if isinstance(queue, GpuQueue):
            mode = "auto" if self.mode == "persistent" else self.mode
            return CudaGroup(plan, bindings, order, queue, mode, self.unroll, width)
        return CpuGroup(plan, bindings, width)


def choose_target(
    device: object, mode: object, unroll: object, host_takes_steps: bool = False, keeps_history: bool = False
) -> Target:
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
        return Target(gpu, mode, unroll, keeps_history)
    if mode != "auto" and (reason := why_not(mode, None)):
        raise ValueError(f"mode {mode!r} cannot run on the CPU: {reason}")
    return Target(None, "persistent" if mode == "auto" else mode, unroll, keeps_history)


def where_the_data_is(operators: list[Given], vectors: list[Vector], expects_b: bool) -> str:
    """The device that the data calls for, or "auto" if it calls for none."""
    for array in (*vectors, *(array for operator in operators for array in device_arrays(operator))):
        if isinstance(array, DeviceArray) and array.device_index is not None:
            return f"cuda:{array.device_index}"
    # A matvec that takes NumPy arrays would fetch every vector from the GPU.
    libraries = {o._library for o in operators if isinstance(o, Operator) and is_opaque(o)}
    return "cpu" if "numpy" in libraries or (None in libraries and expects_b) else "auto"


def cpu_answers_sooner(A: Given, mode: object, unroll: object, solves: int = 1) -> bool:
    """For one call of host data. A Krylov method takes on the order of √n iterations."""
    if isinstance(A, Operator) or check_mode(mode) != "auto" or check_unroll(unroll) is not None:
        return False
    return solves * (A.shape[0] + A.stored_values) * math.sqrt(A.shape[0]) <= ONE_OFF_CPU_WORK


def choose_gpu(device: object) -> Device | None:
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
