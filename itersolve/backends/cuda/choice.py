"""Which engine runs a plan on a GPU. docs/performance.md has the measurements behind the automatic choice."""

from itersolve.backends.cuda.engine import CudaEngine
from itersolve.backends.cuda.persistent.engine import PersistentEngine, emit_persistent
from itersolve.backends.cuda.persistent.grid import choose_grid
from itersolve.backends.cuda.queue import GpuQueue
from itersolve.backends.cuda.staged import StagedEngine
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Plan, Stage
from itersolve.compiler.state import LaunchOrder
from itersolve.errors import UnsuitableMode
from itersolve.gpu.device import Device
from itersolve.modes.choice import why_not_on

MOST_STAGES = 16  # in an iteration: they all go into one kernel, whose compilation grows with them
MOST_LOADS = 16_000  # in a stage, for each multiprocessor
LONGEST_BASIS = 64  # each block has its own copy of GMRES's triangle, which grows as the square of this


def cuda_engine(
    plan: Plan, bindings: Bindings, order: LaunchOrder, queue: GpuQueue, mode: str, unroll: int | None
) -> CudaEngine:
    """An `unroll` asks for a graph."""
    iteration, gpu = plan.sections[order.body], queue.gpu
    if mode == "persistent" or (mode == "auto" and unroll is None and _persistent_wins(iteration, bindings, gpu)):
        grid = choose_grid(iteration, bindings, gpu)
        emitted = emit_persistent(plan, bindings, order.body, grid, gpu)
        if emitted.why_not is None:
            return PersistentEngine(plan, bindings, emitted, order, queue, grid)
        if mode == "persistent":
            raise UnsuitableMode(f"mode 'persistent' cannot run this solve: {emitted.why_not}. Use mode='auto'")
    return StagedEngine(plan, bindings, order, queue, mode, unroll)


def _persistent_wins(iteration: list[Stage], bindings: Bindings, device: Device) -> bool:
    return (
        len(iteration) <= MOST_STAGES
        and not any(stage.is_coarse for stage in iteration)  # each number of levels would be another compilation
        and not any(stage.is_in_order for stage in iteration)  # it is faster with all of the card's warps
        and all(_loads(stage, bindings) <= MOST_LOADS * device.multiprocessors for stage in iteration)
        and all(bindings[stage.dots.detail].size <= LONGEST_BASIS for stage in iteration if stage.dots)
        and why_not_on(device, "persistent") is None
    )


def _loads(stage: Stage, bindings: Bindings) -> float:
    """Its loops' entries, or its rows' worth of them. With too many, a block's few threads wait for memory."""
    mean, longest = stage.row_lengths(bindings)
    return bindings.length(stage.space) * max(3 if stage.dots else 1.25, mean if mean > 1 else longest)
