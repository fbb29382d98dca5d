"""The compiled loops that run a schedule: the solving thread leads, and workers help. None of them holds the GIL.

The leader deals each round's chunks to the seats. A thread claims its own from the front, so that the same rows stay
in its cache, and then others' from the back. So only a chunk that has been claimed is ever waited for, and the round
cannot end under a thread that holds one.

Teams, seats and rounds are passed as addresses. `share` and `drain` are also called by address, so that each is
compiled once, and not at all for a serial solve.
"""

from typing import Any

from numpy import int32, int64

from itersolve.backends.cpu import layout as at
from itersolve.backends.cpu.intrinsics import call, exchange, fetch_add, jit, load, pause, pointer, publish
from itersolve.compiler.plan import PHASE_WORD

SLICE_NS = 25_000_000  # then the leader returns to Python, for Ctrl-C and cancel()
BYTES_A_CLOCK_READING = 250_000
WORKER_SPINS = 200  # a few µs; then it helps the others, and yields its CPU between looks
LEADER_SPINS = 2_000  # longer, because all wait if it loses its CPU
IDLE_NS = 1_000_000  # then a worker sleeps. It outlasts the serial levels of a multigrid cycle

_SEAT_BYTES = 8 * at.SEAT_WORDS
_FIRST_MASK = 2**32 - 1
_FROM_FRONT, _FROM_BACK = 1, -(2**32)


@jit
def _now(team: int, time: int) -> Any:
    """Nanoseconds, by C's `timespec_get`. That clock can be set back, so differences are taken as absolute."""
    call(load(team, at.READ_CLOCK), time, 1)
    return load(time, 0) * 1_000_000_000 + pointer(time, int32)[2]


def drain(seat: int, claim: int) -> None:
    """Runs a seat's chunks until all are claimed."""
    finished = 0
    while True:
        seen = load(seat, at.UNCLAIMED)  # only looking leaves the cache line with its owner
        if seen & _FIRST_MASK >= seen >> 32:
            break
        claimed = fetch_add(seat, at.UNCLAIMED, claim)
        first, end = claimed & _FIRST_MASK, claimed >> 32
        if first < end:
            round_ = load(seat, at.ROUND)
            call(load(round_, at.FUNCTION), load(round_, at.ARGUMENTS), first if claim == _FROM_FRONT else end - 1)
            finished += 1
    if finished:
        fetch_add(seat, at.UNFINISHED, -finished)


def share(team: int, round_: int) -> None:
    """Runs a round on several threads."""
    first, threads = load(round_, at.FIRST_CHUNK), load(round_, at.THREADS)
    chunks, seats = load(round_, at.END_CHUNK) - first, team + _SEAT_BYTES
    for number in range(threads):
        seat = seats + number * _SEAT_BYTES
        start, end = first + chunks * number // threads, first + chunks * (number + 1) // threads
        publish(seat, at.ROUND, round_)
        publish(seat, at.SHARED_BY, threads)
        publish(seat, at.UNFINISHED, end - start)
        publish(seat, at.UNCLAIMED, end << 32 | start)
    for seat in range(seats, seats + threads * _SEAT_BYTES, _SEAT_BYTES):
        # One that is just falling asleep may be missed, which costs its help for this round only.
        if load(seat, at.ASLEEP) and exchange(seat, at.ASLEEP, 0):
            call(load(team, at.RELEASE_LOCK), load(seat, at.LOCK), 0)
    for seat in range(seats, seats + threads * _SEAT_BYTES, _SEAT_BYTES):
        call(load(team, at.DRAIN), seat, _FROM_FRONT if seat == seats else _FROM_BACK)
    spins = 0
    for seat in range(seats, seats + threads * _SEAT_BYTES, _SEAT_BYTES):
        while load(seat, at.UNFINISHED):
            spins += 1
            pause()
            if spins > LEADER_SPINS:
                call(load(team, at.YIELD_CPU), 0, 0)


def lead(schedule: Any) -> None:
    """Goes on from the schedule's position until the program halts, the slice ends, or the one stage is done."""
    whole, team, position = pointer(schedule[at.SCALARS], int64), schedule[at.TEAM], schedule[at.POSITION]
    time = schedule[at.LEADER_TIME]
    started, unclocked, has_team = _now(team, time), 0, False
    while whole[PHASE_WORD]:
        phase = whole[PHASE_WORD]
        if position == 0:
            position = schedule[at.PHASES + phase - 1]
        round_ = pointer(position, int64)
        if round_[at.THREADS] > 1 and not has_team:  # if another solve has it, this one goes on alone
            has_team = not load(team, at.TAKEN) and not exchange(team, at.TAKEN, 1)
            if has_team:
                publish(team, at.RESTING, 0)
        if round_[at.THREADS] > 1 and has_team:
            call(load(team, at.SHARE), team, position)
        else:
            for chunk in range(round_[at.FIRST_CHUNK], round_[at.END_CHUNK]):
                call(round_[at.FUNCTION], round_[at.ARGUMENTS], chunk)
        position += 8 * at.ROUND_WORDS
        if round_[at.ENDS_STAGE]:
            call(round_[at.FUNCTION], round_[at.ARGUMENTS], at.EPILOGUE)
            if schedule[at.ONE_STAGE]:
                position = 0
                break
            if whole[PHASE_WORD] != phase or position == schedule[at.PHASES + phase]:
                position = 0
        unclocked += round_[at.COST]
        if unclocked >= BYTES_A_CLOCK_READING:
            unclocked = 0
            if abs(_now(team, time) - started) >= SLICE_NS:
                break
    schedule[at.POSITION] = position
    if has_team:
        publish(team, at.RESTING, int64(whole[PHASE_WORD] == 0))
        publish(team, at.TAKEN, 0)


def work(words: Any) -> None:
    """A worker's whole life. The words are the addresses of the team and of its seat."""
    team, seat = words[0], words[1]
    time, spins, idle_since, threads = seat + 8 * at.WORKER_TIME, 0, 0, 0
    while not load(team, at.LEAVING):
        spins += 1
        seen = load(seat, at.UNCLAIMED)
        if seen & _FIRST_MASK < seen >> 32:
            call(load(team, at.DRAIN), seat, _FROM_FRONT)
            spins, threads = 0, load(seat, at.SHARED_BY)
        elif spins < WORKER_SPINS:
            pause()
        elif spins == WORKER_SPINS:
            own = (seat - team) // _SEAT_BYTES - 1
            for other in range(own + 1, own + threads):
                if load(seat, at.UNCLAIMED) == seen:  # no new round has begun
                    call(load(team, at.DRAIN), team + (1 + other % threads) * _SEAT_BYTES, _FROM_BACK)
            idle_since, threads = _now(team, time), 0
        elif not load(team, at.RESTING) and abs(_now(team, time) - idle_since) < IDLE_NS:
            call(load(team, at.YIELD_CPU), 0, 0)
        else:
            exchange(seat, at.ASLEEP, 1)
            # Whoever clears ASLEEP for it releases the lock, which must then be taken.
            if not (load(team, at.LEAVING) and exchange(seat, at.ASLEEP, 0)):
                call(load(team, at.ACQUIRE_LOCK), load(seat, at.LOCK), 1)
            spins = 0


def dismiss(words: Any) -> None:
    """Makes one worker return. It takes the same words as `work`."""
    team, seat = words[0], words[1]
    exchange(team, at.LEAVING, 1)
    if exchange(seat, at.ASLEEP, 0):
        call(load(team, at.RELEASE_LOCK), load(seat, at.LOCK), 0)
