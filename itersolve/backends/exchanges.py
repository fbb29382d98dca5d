"""What the engines for a distributed plan share."""

from itersolve.compiler.bindings import Bindings
from itersolve.compiler.halo import DistributedSpace
from itersolve.compiler.plan import Plan, Stage
from itersolve.support.ranks import Ranks


def ranks_in(plan: Plan, bindings: Bindings) -> Ranks:
    spaces = (bindings[buffer.space] for buffer in plan.buffers)
    return next(space for space in spaces if isinstance(space, DistributedSpace)).ranks


def interior_of(stage: Stage, bindings: Bindings) -> tuple[int, int]:
    """A range of rows that need no ghosts. It may be empty."""
    low, high = 0, bindings.length(stage.space)
    for exchange in stage.exchanges:
        first, end = bindings[exchange.halo].interior
        low, high = max(low, int(first)), min(high, int(end))
    return low, max(low, high)


def agree_on_collectives(plan: Plan, bindings: Bindings) -> None:
    """Ranks may store their rows differently, but a user's method must trace to the same exchanges and sums on all."""
    stages = [stage for stage in plan.stages if stage.exchanges or stage.is_reduced]
    steps = [f"{stage.name}: {len(stage.exchanges)} exchanges, {len(stage.sums)} sums" for stage in stages]
    ranks_in(plan, bindings).same_on_all(the_communication="; ".join(steps))
