"""What Python and the compiled code agree on: the places of words, and a few sizes."""

# A schedule: this heading, the address of each phase's first round, then the rounds.
# POSITION is the address of the next round, or 0 between sections. LEADER_TIME is that of room for a clock reading.
SCALARS, POOL, POSITION, ONE_STAGE, LEADER_TIME, PHASES = range(6)

# A round: some chunks of a stage, with a barrier after them. Most stages are one round.
FUNCTION, ARGUMENTS, FIRST_CHUNK, END_CHUNK, THREADS, COST, ENDS_STAGE, HAS_EPILOGUE, ROUND_WORDS = range(9)

# The arguments of a group's stage: this heading, then the address of each system's own arguments.
GROUP_WORDS, STRIDE, WIDTH, SECTIONS, STAGE, TABLES = range(6)

BLOCK_ROWS = 256  # rows of a product by diagonals that are made ahead of the rest of a stage

EPILOGUE = -1  # given to a stage in place of a chunk's number

# The pool: a heading and then the slots, each on cache lines of its own. Slot 0 is the solving thread's.
SLOT_WORDS = 16
TAKEN, RESTING, LEAVING, READ_CLOCK, YIELD_CPU, ACQUIRE_LOCK, RELEASE_LOCK, SHARE, DRAIN = range(9)

# A slot: the chunks that nobody has claimed, as `end << 32 | first`; how many are not finished; and their round.
UNCLAIMED, UNFINISHED, ROUND, SHARED_BY, ASLEEP, LOCK = range(6)
WORKER_TIME = 8  # two words, on the line that no other thread reads
