"""Bounds that keep a small damaged file from claiming the machine's memory or time."""

MAX_UNPACKED_BYTES = 16 << 30
MAX_TEXT_VECTOR_CHARACTERS = 2 << 30
MAX_LINE_CHARACTERS = 64 << 20
MAX_FILLER_CHARACTERS = 16 << 20  # blank lines and comments, with no entry between them
# CSR spends memory on every row. The allowance is for sparse right-hand sides, which are nearly all empty rows.
MAX_EMPTY_ROWS = 50_000_000
MAX_OBJECTS = 100_000  # MATLAB's variables and fields, or PETSc's objects, in one file


def check_unpacked_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB")


def check_objects(count: int, name: str) -> None:
    if count > MAX_OBJECTS:
        raise ValueError(f"it holds more than the limit of {MAX_OBJECTS:,} {name}")


def check_shape(shape: tuple[int, int], entries: int) -> None:
    """Refuses a stated shape that is out of all proportion to the entries that were found."""
    for size, axis in zip(shape, ("rows", "columns"), strict=True):
        if size > 2 * entries + MAX_EMPTY_ROWS:  # an entry of a symmetric matrix fills two rows
            raise ValueError(f"it claims {size} {axis} but holds only {entries} entries, so its size must be wrong")
