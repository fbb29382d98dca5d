"""A report of what an engine runs."""

from collections import defaultdict

from itersolve.backends.engine import Engine


def explain(engine: Engine, heading: list[str], iteration: str) -> str:
    plan, steps = engine.plan, engine.plan.sections[iteration]
    vectors = sum(buffer.nbytes * buffer.copies for buffer in plan.buffers)
    vectors += sum(map(engine.bytes_of, engine.workspaces()))
    constants = sum(array.nbytes for array in engine.operands())
    names = ", ".join(
        [*(b.name + " (two copies)" * (b.copies == 2) for b in plan.buffers), *(w.name for w in engine.workspaces())]
    )
    unrolls = ", then ".join(str(unroll) for unroll in engine.unrolls if unroll)
    launches = {writer.stage: engine.describe_launch(writer) for writer in engine.writers}
    lines = [
        *heading,
        f"device: {engine.device}, mode: {engine.mode}" + (f", unroll: {unrolls}" if unrolls else ""),
        f"an iteration: {len(steps)} stage{'s' * (len(steps) > 1)}, {sum(s.bytes_moved for s in steps):,} bytes",
        f"memory held: {constants:,} bytes of matrices and constants, {vectors:,} bytes of vectors ({names})",
        "",
        *(f"{stage}; {launches.get(stage, 'a call of Python')}" for stage in plan.stages),
    ]
    sharing = defaultdict(list)
    for writer in engine.writers:
        sharing[writer.source()].append(writer.stage.name)
    for source, stages in sharing.items():
        lines += ["", f"# {', '.join(stages)}", source.rstrip()]
    return "\n".join(lines)
