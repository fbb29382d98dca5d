"""Products of sparse matrices, in two phases: the pattern, and then any number of sets of values.

Each device has its own algorithm. Both add an entry's terms in a fixed order.
"""

from itersolve.backends.queue import Queue
from itersolve.sparse.block_matrix import BlockMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.products import by_entries, by_rows
from itersolve.sparse.products.terms import Limits

__all__ = ["Limits", "product", "product_pattern"]


def goes_by_rows(queue: Queue) -> bool:
    return queue.gpu is None


def product_pattern(left: Pattern, right: Pattern, limits: Limits, longest_row: int | None = None) -> Pattern | None:
    """None if it is not worth making. It may have too many terms as long as few are distinct.

    A row of `left` with more entries than `longest_row` counts as empty.
    """
    pattern_of = by_rows.pattern_of if goes_by_rows(left.queue) else by_entries.pattern_of
    return pattern_of(left, right, limits, left.longest_row if longest_row is None else longest_row)


def product(left: BlockMatrix, right: BlockMatrix, pattern: Pattern) -> BlockMatrix:
    """In double precision."""
    values_of = by_rows.values_of if goes_by_rows(left.queue) else by_entries.values_of
    return BlockMatrix(pattern, values_of(left, right, pattern), left.height, right.width)
