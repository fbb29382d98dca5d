"""The compiled loops that run a schedule: the solving thread leads, and workers help. None of them holds the GIL.

The leader partitions each round's chunks among the threads' slots. A thread claims its own from the front, so that the
same rows stay in its cache, and then others' from the back. So only a chunk that has been claimed is ever waited for,
and the round cannot end under a thread that holds one.

Pools, slots and rounds are passed as addresses. `share` and `drain` are also called by address, so that each is
compiled once, and not at all for a serial solve.
"""

from typing import Any

from numpy import int32, int64

from itersolve.backends import lockstep
from itersolve.backends.cpu import layout as at
from itersolve.backends.cpu.intrinsics import call, exchange, fetch_add, jit, load, pause, pointer, publish
from itersolve.compiler.plan import PHASE_WORD

SLICE_NS = 25_000_000  # then the leader returns to Python, for Ctrl-C and cancel()
BYTES_PER_CLOCK_READING = 250_000
WORKER_SPINS = 200  # a few µs; then it helps the others, and yields its CPU between looks
LEADER_SPINS = 2_000  # longer, because all wait if it loses its CPU
IDLE_NS = 1_000_000  # then a worker sleeps. It outlasts the serial levels of a multigrid cycle

_SLOT_BYTES = 8 * at.SLOT_WORDS
_FIRST_MASK = 2**32 - 1
_FROM_FRONT, _FROM_BACK = 1, -(2**32)
_next_phase = jit(lockstep.next_phase)


@jit
def _now(pool: int, time: int) -> Any:
    """Nanoseconds, by C's `timespec_get`. That clock can be set back, so differences are taken as absolute."""
    call(load(pool, at.READ_CLOCK), time, 1)
    return load(time, 0) * 1_000_000_000 + pointer(time, int32)[2]


def drain(slot: int, claim: int) -> None:
    """Runs a slot's chunks until all are claimed."""
    finished = 0
    while True:
        seen = load(slot, at.UNCLAIMED)  # only looking leaves the cache line with its owner
        if seen & _FIRST_MASK >= seen >> 32:
            break
        claimed = fetch_add(slot, at.UNCLAIMED, claim)
        first, end = claimed & _FIRST_MASK, claimed >> 32
        if first < end:
            round_ = load(slot, at.ROUND)
            call(load(round_, at.FUNCTION), load(round_, at.ARGUMENTS), first if claim == _FROM_FRONT else end - 1)
            finished += 1
    if finished:
        fetch_add(slot, at.UNFINISHED, -finished)


def share(pool: int, round_: int) -> None:
    """Runs a round on several threads."""
    first, threads = load(round_, at.FIRST_CHUNK), load(round_, at.THREADS)
    chunks, slots = load(round_, at.END_CHUNK) - first, pool + _SLOT_BYTES
    for number in range(threads):
        slot = slots + number * _SLOT_BYTES
        start, end = first + chunks * number // threads, first + chunks * (number + 1) // threads
        publish(slot, at.ROUND, round_)
        publish(slot, at.SHARED_BY, threads)
        publish(slot, at.UNFINISHED, end - start)
        publish(slot, at.UNCLAIMED, end << 32 | start)
    for slot in range(slots, slots + threads * _SLOT_BYTES, _SLOT_BYTES):
        # One that is just falling asleep may be missed, which costs its help for this round only.
        if load(slot, at.ASLEEP) and exchange(slot, at.ASLEEP, 0):
            call(load(pool, at.RELEASE_LOCK), load(slot, at.LOCK), 0)
    for slot in range(slots, slots + threads * _SLOT_BYTES, _SLOT_BYTES):
        call(load(pool, at.DRAIN), slot, _FROM_FRONT if slot == slots else _FROM_BACK)
    spins = 0
    for slot in range(slots, slots + threads * _SLOT_BYTES, _SLOT_BYTES):
        while load(slot, at.UNFINISHED):
            spins += 1
            pause()
            if spins > LEADER_SPINS:
                call(load(pool, at.YIELD_CPU), 0, 0)


def lead(schedule: Any) -> None:
    """Goes on from the schedule's position until the program halts, the slice ends, or the one stage is done."""
    integers, pool, position = pointer(schedule[at.SCALARS], int64), schedule[at.POOL], schedule[at.POSITION]
    time = schedule[at.LEADER_TIME]
    started, unclocked, has_pool = _now(pool, time), 0, False
    while integers[PHASE_WORD]:
        phase = integers[PHASE_WORD]
        if position == 0:
            position = schedule[at.PHASES + phase - 1]
        round_ = pointer(position, int64)
        if round_[at.THREADS] > 1 and not has_pool:  # if another solve has it, this one goes on alone
            has_pool = not load(pool, at.TAKEN) and not exchange(pool, at.TAKEN, 1)
            if has_pool:
                publish(pool, at.RESTING, 0)
        if round_[at.THREADS] > 1 and has_pool:
            call(load(pool, at.SHARE), pool, position)
        else:
            for chunk in range(round_[at.FIRST_CHUNK], round_[at.END_CHUNK]):
                call(round_[at.FUNCTION], round_[at.ARGUMENTS], chunk)
        position += 8 * at.ROUND_WORDS
        if round_[at.ENDS_STAGE]:
            if round_[at.HAS_EPILOGUE]:
                call(round_[at.FUNCTION], round_[at.ARGUMENTS], at.EPILOGUE)
            if schedule[at.ONE_STAGE]:
                position = 0
                break
            if integers[PHASE_WORD] != phase or position == schedule[at.PHASES + phase]:
                position = 0
        unclocked += round_[at.COST]
        if unclocked >= BYTES_PER_CLOCK_READING:
            unclocked = 0
            if abs(_now(pool, time) - started) >= SLICE_NS:
                break
    schedule[at.POSITION] = position
    if has_pool:
        publish(pool, at.RESTING, int64(integers[PHASE_WORD] == 0))
        publish(pool, at.TAKEN, 0)


def in_turn(table: Any, chunk: int) -> None:
    """A group's stage: runs the chunk, or the epilogue, for each system that is in the group's phase."""
    words, stride, width = pointer(table[at.GROUP_WORDS], int64), table[at.STRIDE], table[at.WIDTH]
    phase = words[PHASE_WORD]
    for system in range(width):
        if words[(system + 1) * stride + PHASE_WORD] == phase:
            call(table[at.STAGE], table[at.TABLES + system], chunk)
    if chunk == at.EPILOGUE:
        words[PHASE_WORD] = _next_phase(words, stride, width, phase, table[at.SECTIONS])


def work(words: Any) -> None:
    """A worker's whole life. The words are the addresses of the pool and of its slot."""
    pool, slot = words[0], words[1]
    time, spins, idle_since, threads = slot + 8 * at.WORKER_TIME, 0, 0, 0
    while not load(pool, at.LEAVING):
        spins += 1
        seen = load(slot, at.UNCLAIMED)
        if seen & _FIRST_MASK < seen >> 32:
            call(load(pool, at.DRAIN), slot, _FROM_FRONT)
            spins, threads = 0, load(slot, at.SHARED_BY)
        elif spins < WORKER_SPINS:
            pause()
        elif spins == WORKER_SPINS:
            own = (slot - pool) // _SLOT_BYTES - 1
            for other in range(own + 1, own + threads):
                if load(slot, at.UNCLAIMED) == seen:  # no new round has begun
                    call(load(pool, at.DRAIN), pool + (1 + other % threads) * _SLOT_BYTES, _FROM_BACK)
            idle_since, threads = _now(pool, time), 0
        elif not load(pool, at.RESTING) and abs(_now(pool, time) - idle_since) < IDLE_NS:
            call(load(pool, at.YIELD_CPU), 0, 0)
        else:
            exchange(slot, at.ASLEEP, 1)
            # Whoever clears ASLEEP for it releases the lock, which must then be taken.
            if not (load(pool, at.LEAVING) and exchange(slot, at.ASLEEP, 0)):
                call(load(pool, at.ACQUIRE_LOCK), load(slot, at.LOCK), 1)
            spins = 0


def dismiss(words: Any) -> None:
    """Makes one worker return. It takes the same words as `work`."""
    pool, slot = words[0], words[1]
    exchange(pool, at.LEAVING, 1)
    if exchange(slot, at.ASLEEP, 0):
        call(load(pool, at.RELEASE_LOCK), load(slot, at.LOCK), 0)
