"""A report of what an engine runs."""

from collections import defaultdict
from collections.abc import Sequence

from itersolve.backends.engine import Engine
from itersolve.gpu.arrays import DeviceArray
from itersolve.gpu.memory import Array


def explain(engine: Engine, heading: list[str], iteration: str, given: Sequence[Array]) -> str:
    """`given` is the matrix as it was given, which the plan may or may not read."""
    plan, steps, bindings, emitted = engine.plan, engine.plan.sections[iteration], engine.bindings, engine.emitted
    vectors = sum(buffer.nbytes(bindings) * buffer.copies for buffer in plan.buffers)
    vectors += sum(map(engine.bytes_of, emitted.workspaces))
    read = {id(a): a.nbytes for a in map(bindings.array, emitted.arrays) if not isinstance(a, DeviceArray)}
    constants, kept = sum(read.values()), sum(array.nbytes for array in given if id(array) not in read)
    names = ", ".join(
        [*(b.name + " (two copies)" * (b.copies == 2) for b in plan.buffers), *(w.name for w in emitted.workspaces)]
    )
    unrolls = ", then ".join(str(unroll) for unroll in engine.unrolls if unroll)
    launches = {writer.stage: engine.describe_launch(writer) for writer in emitted.writers}
    moved = sum(stage.bytes_moved(bindings) for stage in steps)
    lines = [
        *heading,
        f"device: {engine.device}, mode: {engine.mode}" + (f", unroll: {unrolls}" if unrolls else ""),
        f"an iteration: {len(steps)} stage{'s' * (len(steps) > 1)}, {moved:,} bytes",
        f"memory held: {constants:,} bytes of matrices and constants, {vectors:,} bytes of vectors ({names})"
        + f", {kept:,} bytes kept for updates" * (kept > 0),
        "",
        *(f"{stage.describe(bindings)}; {launches.get(stage, 'a call of Python')}" for stage in plan.stages),
    ]
    sharing = defaultdict(list)
    for writer in emitted.writers:
        sharing[writer.source()].append(writer.stage.name)
    for source, stages in sharing.items():
        lines += ["", f"# {', '.join(stages)}", source.rstrip()]
    return "\n".join(lines)
