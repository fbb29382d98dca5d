"""The largest matrices that the kernels can index."""

# Indices are unsigned and have 32 bits. A row's number plus a diagonal's offset, or plus a grid of threads, must fit.
MAX_ROWS = 2**31 - 1
# The threads of a row step past its last entry.
MAX_ENTRIES = 2**32 - 2**16


def check_rows(rows: int, name: str) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"{name} has {rows:,} rows; the limit is {MAX_ROWS:,}")


def check_entries(entries: int, name: str) -> None:
    if entries > MAX_ENTRIES:
        raise ValueError(f"{name} has {entries:,} stored entries; the limit is {MAX_ENTRIES:,}")
