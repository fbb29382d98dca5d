"""What a factorisation costs, in entries and in nominal seconds on one core. Both come from counts, never a clock."""

from typing import NamedTuple

from itersolve.support.processors import total_memory

_SHARE_OF_MEMORY = 0.6
_COPIES = 3  # SuperLU's own arrays, the room that they grow into, and SciPy's copy of them

SECONDS_PER_VISIT = 8e-9  # of one entry of a list, by the ordering or the matching


class Estimate(NamedTuple):
    """The entries of the factors, and the seconds still needed until they are ready to use."""

    entries: float
    seconds: float


class PricedOut(NamedTuple):
    """The estimate that was beyond the limits."""

    entries: float
    seconds: float


class Limits(NamedTuple):
    entries: float
    seconds: float

    def admit(self, estimate: Estimate) -> bool:
        return estimate.entries <= self.entries and estimate.seconds <= self.seconds


def first_estimate(rows: int, entries: int, is_dense: bool, is_complex: bool) -> Estimate:
    """From the sizes alone. For a sparse matrix it is optimistic: it expects little fill."""
    if is_dense:
        return dense_estimate(rows, is_complex)
    fill = entries + rows
    factoring = sparse_estimate(rows, fill, fill**2 / max(4 * rows, 1), is_complex)
    return Estimate(fill, factoring.seconds + ordering_seconds(rows, entries) / 2)


def ordering_seconds(rows: int, entries: int) -> float:
    """On a mesh. Graphs with hubs take much longer."""
    return 1e-3 + 4e-7 * rows + 3e-8 * entries


def sparse_estimate(rows: int, entries: float, products: float, is_complex: bool) -> Estimate:
    """For SuperLU, the conversion and the probe. Each of the `products` is a multiplication and an addition."""
    per_entry, per_product = (8e-8, 1e-9) if is_complex else (6e-8, 4e-10)
    return Estimate(entries, 1e-3 + 8e-7 * rows + per_entry * entries + per_product * products)


def dense_estimate(rows: int, is_complex: bool) -> Estimate:
    per_entry, per_product = (5e-8, 2e-10) if is_complex else (3e-8, 5e-11)
    return Estimate(float(rows) ** 2, 4e-4 + per_entry * rows**2 + per_product * rows**3 / 3)


def entries_that_fit(is_complex: bool) -> float:
    """By all the memory rather than what is free now, so that the same solve always takes the same course."""
    return _SHARE_OF_MEMORY * total_memory() / (_COPIES * (20 if is_complex else 12))
