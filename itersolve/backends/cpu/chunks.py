"""Cuts a stage's rows into chunks, and says how many threads are worth using on them."""

from collections import defaultdict
from typing import NamedTuple

from itersolve.backends.cpu.processors import thread_limit
from itersolve.compiler.nodes import ancestors
from itersolve.compiler.plan import Stage

# These three fix the order of every sum, so they must not depend on the machine.
CHUNK_ROWS = 1024
CHUNK_BYTES = 256_000  # heavy rows come in shorter chunks
MOST_CHUNKS = 512  # past this they grow, because one thread adds up their sums

THREADED_BYTES = 600_000  # a lighter stage takes little longer than a barrier
BYTES_A_THREAD = 150_000


class Chunks(NamedTuple):
    rows: int
    number: int


def cost_of(stage: Stage) -> int:
    """In bytes. A basis counts as half full."""
    nodes = ancestors(
        [*stage.writes.values(), *stage.sums], stop_at={*stage.reads, *stage.gathers, *stage.scalar_reads}
    )
    uses = [node for node in nodes if node.op in ("dots", "combination")]
    bases = [node.detail.basis for node in uses if node not in stage.reads and node not in stage.scalar_reads]
    return stage.bytes_moved + sum(basis.nbytes // 2 for basis in bases)


def chunks_of(stage: Stage) -> Chunks:
    """Their lengths are powers of two, so that a thread gets nearly the same rows in stages of one length."""
    rows, cost = CHUNK_ROWS, cost_of(stage)
    while rows > 1 and rows * cost > CHUNK_BYTES * stage.length:
        rows //= 2
    while rows * MOST_CHUNKS < stage.length:
        rows *= 2
    return Chunks(rows, -(-stage.length // rows))


def threads_of(stages: list[Stage]) -> dict[Stage, int]:
    """A section's stages of one length go by the heaviest, so that rows stay in the cache of one core."""
    heaviest: dict[tuple[int, int], int] = defaultdict(int)
    for stage in stages:
        heaviest[stage.phase, stage.length] = max(heaviest[stage.phase, stage.length], cost_of(stage))
    limit = thread_limit() if max(heaviest.values(), default=0) >= THREADED_BYTES else 1

    def threads(stage: Stage) -> int:
        cost = heaviest[stage.phase, stage.length]
        return 1 if cost < THREADED_BYTES else max(1, min(limit, cost // BYTES_A_THREAD, chunks_of(stage).number))

    return {stage: threads(stage) for stage in stages}
