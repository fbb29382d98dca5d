"""Which engine runs a plan on a GPU. docs/performance.md has the measurements behind the automatic choice."""

from itersolve.backends.cuda.engine import CudaEngine
from itersolve.backends.cuda.persistent.engine import PersistentEngine, why_not_persistent
from itersolve.backends.cuda.staged import StagedEngine
from itersolve.compiler.plan import Plan, Stage
from itersolve.compiler.state import LaunchOrder
from itersolve.errors import UnsuitableMode
from itersolve.gpu.device import Device
from itersolve.modes.choice import resolve_mode, why_not_on

MOST_STAGES = 16  # in an iteration: they all go into one kernel, whose compilation grows with them
MOST_LOADS = 16_000  # in a stage, for each multiprocessor
LONGEST_BASIS = 64  # each block has its own copy of GMRES's triangle, which grows as the square of this


def cuda_engine(plan: Plan, order: LaunchOrder, device: Device, mode: str, unroll: int | None) -> CudaEngine:
    """An `unroll` asks for a graph."""
    if mode == "persistent" or (mode == "auto" and unroll is None and _persistent_wins(plan, order, device)):
        if (reason := why_not_persistent(plan, order, device)) is None:
            return PersistentEngine(plan, order, device)
        if mode == "persistent":
            raise UnsuitableMode(f"mode 'persistent' cannot run this solve: {reason}. Use mode='auto'")
    return StagedEngine(plan, order, device, resolve_mode(device, mode), unroll)


def _persistent_wins(plan: Plan, order: LaunchOrder, device: Device) -> bool:
    iteration = plan.sections[order.body]
    small = max(map(_loads, iteration)) <= MOST_LOADS * device.multiprocessors
    small &= all(node.detail.size <= LONGEST_BASIS for s in iteration for node in s.sums if node.op == "dots")
    return small and len(iteration) <= MOST_STAGES and why_not_on(device, "persistent") is None


def _loads(stage: Stage) -> float:
    """Its loops' entries, or its rows' worth of them. With too many, a block's few threads wait for memory."""
    mean, longest = stage.row_lengths
    reads_basis = any(node.op == "dots" for node in stage.sums)
    return stage.length * max(3 if reads_basis else 1.25, mean if mean > 1 else longest)
