"""Products of sparse matrices, in two phases: the pattern, and then any number of sets of values.

Each device has its own algorithm. Both add an entry's terms in the order of the left matrix's row.
"""

from itersolve.sparse.block_matrix import BlockMatrix
from itersolve.sparse.pattern import Pattern
from itersolve.sparse.products import by_entries, by_rows


def product_pattern(left: Pattern, right: Pattern, most_terms: int, longest_row: int | None = None) -> Pattern | None:
    """None if it is not worth making, because it has over `most_terms` terms and many are distinct.

    A row of `left` with more entries than `longest_row` counts as empty.
    """
    algorithm = by_rows if left.queue.gpu is None else by_entries
    return algorithm.pattern_of(left, right, most_terms, left.longest_row if longest_row is None else longest_row)


def product(left: BlockMatrix, right: BlockMatrix, pattern: Pattern) -> BlockMatrix:
    """In double precision."""
    algorithm = by_rows if left.queue.gpu is None else by_entries
    return BlockMatrix(pattern, algorithm.values_of(left, right, pattern), left.height, right.width)
