"""Cuts a stage's rows into chunks, and says how many threads are worth using on them."""

from collections import defaultdict
from typing import NamedTuple

from itersolve.backends.cpu.processors import thread_limit
from itersolve.compiler.bindings import Bindings
from itersolve.compiler.plan import Stage

# These three fix the order of every sum, so they must not depend on the machine.
CHUNK_ROWS = 1024
CHUNK_BYTES = 256_000  # heavy rows come in shorter chunks
MOST_CHUNKS = 512  # past this they grow, because one thread adds up their sums

THREADED_BYTES = 600_000  # a lighter stage takes little longer than a barrier
BYTES_PER_THREAD = 150_000


class Chunks(NamedTuple):
    rows: int
    number: int
    cost: int  # of them all, in bytes. A basis counts as half full


def chunks_of(stage: Stage, bindings: Bindings) -> Chunks:
    """Their lengths are powers of two, so that a thread gets nearly the same rows in stages of one space."""
    cost = stage.bytes_moved(bindings) + sum(bindings[basis].nbytes // 2 for basis in stage.bases)
    rows, length = CHUNK_ROWS, bindings.length(stage.space)
    if stage.is_in_order:
        return Chunks(max(length, 1), min(length, 1), cost)
    while rows > 1 and rows * cost > CHUNK_BYTES * length:
        rows //= 2
    while rows * MOST_CHUNKS < length:
        rows *= 2
    return Chunks(rows, -(-length // rows), cost)


def threads_of(chunks: dict[Stage, Chunks]) -> dict[Stage, int]:
    """A section's stages of one space go by the heaviest, so that rows stay in the cache of one core."""
    heaviest: dict[object, int] = defaultdict(int)
    for stage, own in chunks.items():
        heaviest[stage.phase, stage.space] = max(heaviest[stage.phase, stage.space], own.cost)
    limit = thread_limit() if max(heaviest.values(), default=0) >= THREADED_BYTES else 1

    def threads(stage: Stage) -> int:
        cost = heaviest[stage.phase, stage.space]
        return 1 if cost < THREADED_BYTES else max(1, min(limit, cost // BYTES_PER_THREAD, chunks[stage].number))

    return {stage: threads(stage) for stage in chunks}
