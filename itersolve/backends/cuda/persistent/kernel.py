"""The persistent kernel. It follows a table, so it depends only on which kinds of stage a plan has."""

import textwrap
from collections.abc import Sequence

from itersolve.backends.cuda.persistent.grid import most_threads
from itersolve.backends.cuda.persistent.library import ARRIVALS, GENERATION, LIBRARY
from itersolve.backends.cuda.persistent.table import COUNT, HEADER, KIND, MOVE_WORDS, NEXT, TIME
from itersolve.backends.cuda.persistent.writer import STAGE_PARAMETERS, PersistentWriter, padded
from itersolve.compiler.plan import PHASE_WORD
from itersolve.gpu.device import Device
from itersolve.gpu.kernels import KernelSource
from itersolve.support.dtypes import INT

PARAMETERS = (
    "tables",  # of all blocks, packed
    "table_words",
    "scalars",
    "scalar_words",
    "mirror",  # of the scalars, in mapped memory
    "flag",
    "barrier_memory",
    "body",  # the phase during which vectors stay in shared memory
    "slice_length",  # in nanoseconds
    "cancel",  # a mapped word, or 0. With one, the kernel goes on after its slice until that is set
    "report",  # where a profile's table goes, or 0
)

# The blocks need a barrier to agree that the slice is over, so they look at the clock seldom. The gaps between looks
# grow while the next is sure to come within the slice. Each thread votes, and one vote for "over" outweighs all others.
_FIRST_LOOK, _GROWTH, _OVER = 3, 8, 1 << 20
_FIRST_LOOK_IN_A_GRAPH = 24  # where the slice is six times as long, and most solves are short

_TEXT = f"""\
def persistent({", ".join(PARAMETERS)}):
    dynamic = cuda.shared.array(0, int64)
    memory, integers, reals = address_of(dynamic), in_shared(dynamic, int64), in_shared(dynamic, float64)
    table = shift(integers, scalar_words)
    sums = in_shared(cuda.shared.array({{sums}}, float64), float64)
    parts = in_shared(cuda.shared.array({{parts}}, float64), float64)
    barrier = in_shared(cuda.shared.array(2, int64), int64)
    k, given = int64(cuda.threadIdx.x), pointer(tables, int64)
    while k < table_words:
        table[k] = given[k] + given[table_words + k] * memory + given[given[2 * table_words + k] + cuda.blockIdx.x]
        k += cuda.blockDim.x
    copy_words(memory, scalars, 8 * scalar_words)
    if cuda.threadIdx.x == 0:
        barrier[{ARRIVALS}], barrier[{GENERATION}] = barrier_memory, arrivals(barrier_memory) // cuda.gridDim.x + 1
    cuda.syncthreads()
    started = before = nanoseconds()
    resident, sections, next_look, gap = False, 0, select(cancel == 0, {_FIRST_LOOK}, {_FIRST_LOOK_IN_A_GRAPH}), 1
    while True:
        phase = integers[{PHASE_WORD}]
        if sections == next_look:
            elapsed = nanoseconds() - started
            is_over = elapsed > slice_length
            if is_over & (cancel != 0):
                is_over = cuda.threadIdx.x + cuda.blockIdx.x == 0 and host_word(cancel) != 0
            vote = {_OVER} * is_over + ({_GROWTH} * elapsed > slice_length)
            give_sums(parts, 0, float64(vote), {{warp}})
            sum_grid(sums, parts, 1, barrier)
            phase = select(sums[0] >= {_OVER}, 0, phase)
            gap = select(sums[0] == 0, {_GROWTH - 1} * sections, gap)
            next_look += gap
        if resident != (phase == body):
            resident, at = not resident, table[0]
            while table[at] != 0:
                if resident:
                    fetch_words(table[at + 1], table[at], table[at + 2])
                else:
                    copy_words(table[at], table[at + 1], table[at + 3])
                at += {MOVE_WORDS}
            if resident:  # no other block reads what this one has fetched, or writes it
                cuda.syncthreads()
            else:
                grid_barrier(sums, 0, barrier)
        if phase == 0:
            break
        at = table[phase]
        while (at != 0) & (integers[{PHASE_WORD}] == phase):
            kind, arguments = table[at + {KIND}], shift(table, at + {HEADER})
{{calls}}
            cuda.syncthreads()
            if (report != 0) & (cuda.threadIdx.x == 0):
                now = nanoseconds()
                table[at + {COUNT}] += 1
                table[at + {TIME}] += now - before
                before = now
            at = table[at + {NEXT}]
        sections += 1
    if cuda.blockIdx.x == 0:
        cuda.syncthreads()
        copy_words(scalars, memory, 8 * scalar_words)
        copy_words(mirror, memory, 8 * scalar_words)
        copy_words(report, memory + 8 * scalar_words, 8 * table_words * (report != 0))
        if cuda.threadIdx.x == 0:
            pointer(flag, int64)[0] = integers[{PHASE_WORD}]
"""


def kinds_of_stage(writers: Sequence[PersistentWriter], body: int) -> dict[PersistentWriter, int]:
    """Stages with the same source share a number. Those of an iteration come first, and are found soonest."""
    sources = {writer: writer.definition("stage") for writer in writers}
    ordered = dict.fromkeys(sources[writer] for writer in sorted(writers, key=lambda w: w.stage.phase != body))
    numbers = {source: kind for kind, source in enumerate(ordered)}
    return {writer: numbers[source] for writer, source in sources.items()}


def _most_sums(writers: Sequence[PersistentWriter]) -> int:
    return padded(max(len(writer.accumulators) for writer in writers))


def static_shared_bytes(writers: Sequence[PersistentWriter], device: Device) -> int:
    """For `sums`, `parts` and `barrier`."""
    return 8 * (_most_sums(writers) * (1 + device.warp_size) + 2)


def kernel_source(kinds: dict[PersistentWriter, int], device: Device) -> KernelSource:
    writers, examples = list(kinds), {kind: writer for writer, kind in kinds.items()}
    functions = [f"@jit\n{examples[kind].definition(f'stage{kind}')}" for kind in sorted(examples)]
    calls = "\n".join(
        f"{'elif' if k else 'if'} kind == {k}:\n    stage{k}({STAGE_PARAMETERS})" for k in sorted(examples)
    )
    sums = _most_sums(writers)
    kernel = _TEXT.format(
        warp=device.warp_size, sums=sums, parts=sums * device.warp_size, calls=textwrap.indent(calls, " " * 12)
    )
    routines = dict.fromkeys(routine for writer in writers for routine in writer.routines)
    text = "\n".join(["from __future__ import annotations\n", *routines, *functions, kernel])
    return KernelSource("persistent", text, (INT,) * len(PARAMETERS), LIBRARY, (most_threads(device), 1))
