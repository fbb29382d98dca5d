"""The engine for a plan, on the device of a queue."""

from itersolve.backends.cpu.across_ranks import CpuEngineAcrossRanks
from itersolve.backends.cpu.engine import CpuEngine
from itersolve.backends.cuda.across_ranks.engine import CudaEngineAcrossRanks
from itersolve.backends.cuda.choice import cuda_engine
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.engine import Engine
from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Plan
from itersolve.compiler.state import LaunchOrder


def engine_for(
    plan: Plan, bindings: Bindings, order: LaunchOrder, queue: Queue, mode: str, unroll: int | None
) -> Engine:
    if isinstance(queue, GpuQueue):
        make = CudaEngineAcrossRanks if plan.is_distributed else cuda_engine
        return make(plan, bindings, order, queue, mode, unroll)
    return CpuEngineAcrossRanks(plan, bindings) if plan.is_distributed else CpuEngine(plan, bindings, mode)
