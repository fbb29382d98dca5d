"""The modes by name, and the automatic choices. docs/performance.md has the measurements behind those."""

import math
from functools import partial

from itersolve.gpu.control import why_no_while_nodes
from itersolve.gpu.device import Device
from itersolve.gpu.stream import Stream
from itersolve.modes.captured import Captured
from itersolve.modes.conditional import Conditional
from itersolve.modes.explicit import Explicit
from itersolve.modes.head_start import HeadStart
from itersolve.modes.mode import Mode
from itersolve.modes.nested import NestedSolve
from itersolve.modes.plain import Plain
from itersolve.modes.schedule import Schedule
from itersolve.modes.stepwise import Stepwise
from itersolve.modes.tail import Tail
from itersolve.support.checks import check_integer, check_name

GPU_MODES: dict[str, type[Mode]] = {mode.name: mode for mode in (Plain, Explicit, Captured, Conditional, Tail)}
MODES = (*GPU_MODES, "persistent")
MAX_UNROLL = 4096

_FASTEST_FIRST = ("conditional", "captured")
# A surplus kernel costs about a microsecond, and the end of a trip several. So trips start short and grow.
_KERNELS_PER_TRIP = (12, 36, 96)
# After this much work the end of a trip costs about 1%. Heavy iterations get one such trip, which is quick to build.
_LONG_TRIP_SECONDS = 1.5e-3
# Graphs for a heavy iteration gain little, and those for one of many kernels take milliseconds to build.
_MANY_KERNELS, _FEWEST_BY_HAND = 12, 4


def check_mode(mode: object) -> str:
    return check_name("mode", mode, ("auto", *MODES))


def check_unroll(unroll: object) -> int | None:
    if isinstance(unroll, str):
        check_name("unroll", unroll, ("auto",))
        return None
    return check_integer("unroll", unroll, 1, MAX_UNROLL)


def why_not_on(gpu: Device, mode: str) -> str | None:
    if mode in GPU_MODES:
        return gpu.why_unusable or GPU_MODES[mode].why_unavailable()
    return gpu.why_unusable or (None if gpu.launches_cooperatively else "the device has no cooperative launch")


def resolve_mode(gpu: Device, mode: str) -> str:
    if mode == "auto":
        mode = next((name for name in _FASTEST_FIRST if why_not_on(gpu, name) is None), _FASTEST_FIRST[-1])
    if reason := why_not_on(gpu, mode):
        raise ValueError(f"mode {mode!r} cannot run on {gpu}: {reason}")
    return mode


def why_not_round_a_while_node(mode: str) -> str | None:
    """For a loop in which a solve has one. The plain mode drives that from the host."""
    if mode == "tail":
        return "a graph that is launched from the device cannot hold its WHILE node"
    return None if mode == "plain" else why_no_while_nodes()


def build_mode(
    mode: str,
    schedule: Schedule,
    stream: Stream,
    unroll: int | None,
    seconds_each: float = 0.0,
    is_short_lived: bool = False,
) -> Mode:
    """The mode may be "auto". `seconds_each` is an estimate for an iteration, if there is one."""
    is_automatic, mode = mode == "auto" and unroll is None, resolve_mode(stream.device, mode)
    kernels = sum(step.kernels for step in schedule.phases[schedule.body])
    unrolls = [max(1, budget // kernels) for budget in _KERNELS_PER_TRIP]
    is_heavy = seconds_each * unrolls[-1] > _LONG_TRIP_SECONDS
    if is_heavy:
        unrolls = [math.ceil(_LONG_TRIP_SECONDS / seconds_each)]
    if schedule.period is not None:
        unrolls[-1] = math.ceil(schedule.period / max(1, round(schedule.period / unrolls[-1])))
    if schedule.before and mode in ("conditional", "tail") and not is_heavy:
        unrolls.insert(0, 0)  # a solve may be over before its first iteration, and here another trip is cheap
    growing = tuple(sorted({min(count, unrolls[-1]) for count in unrolls}))
    is_stepwise = mode == "plain" and any(isinstance(step, NestedSolve) for step in schedule.phases[schedule.body])
    build = partial(
        Stepwise if is_stepwise else GPU_MODES[mode], schedule, stream, growing if unroll is None else (unroll,)
    )
    if is_automatic and seconds_each and (is_heavy or is_short_lived or kernels > _MANY_KERNELS):
        return HeadStart(schedule, stream, growing, max(growing[-1], _FEWEST_BY_HAND), build)
    return build()
