"""Finished factors on the host, in the form in which they are applied."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from itersolve.backends.cpu.queue import HOST
from itersolve.backends.kernel import SetUpKernel
from itersolve.backends.primitives import Indices, Values
from itersolve.preconditioners.lu.scaling import Scaled
from itersolve.support.dtypes import HostArray


class Triangle(NamedTuple):
    """The compressed rows of a strictly lower triangle, with their columns in any order."""

    starts: HostArray
    columns: HostArray
    values: HostArray

    def substitute(self, vector: HostArray) -> None:
        """Solves with this plus the identity, in place."""
        HOST.run(substitute_sparse, 1, vector.size, self.starts, self.columns, self.values, vector)


class FullTriangle(NamedTuple):
    """Row `i` has `i` entries, and follows row `i − 1`."""

    values: HostArray

    def substitute(self, vector: HostArray) -> None:
        HOST.run(substitute_full, 1, vector.size, self.values, vector)


class Decomposition(NamedTuple):
    """`K[rows][:, columns] = (I + L) diag(pivots) (I + U)`. U has its rows and columns reversed, so it is lower too."""

    rows: HostArray
    columns: HostArray
    lower: Triangle | FullTriangle
    pivots: HostArray
    reversed_upper: Triangle | FullTriangle


class Gather(NamedTuple):
    """Takes `v` to `factors * v[sources]`."""

    sources: HostArray
    factors: HostArray

    def __call__(self, vector: HostArray) -> HostArray:
        gathered: HostArray = self.factors * vector[self.sources]
        return gathered


@dataclass(frozen=True, eq=False)
class Factors:
    """A solve is its five steps in turn."""

    kind: str
    into_lower: Gather
    lower: Triangle | FullTriangle
    into_upper: Gather
    upper: Triangle | FullTriangle
    into_result: Gather
    recipe: object = None  # what a matrix with the same pattern can reuse

    @classmethod
    def of(cls, kind: str, scaled: Scaled, parts: Decomposition, recipe: object = None) -> Factors:
        """If K is larger than A, its first rows take the right-hand side, and its last columns give the result."""
        size, total = scaled.rows.size, parts.rows.size
        backwards = np.arange(total)[::-1]
        sources = parts.rows % max(size, 1)
        into_lower = Gather(sources, np.where(parts.rows < size, scaled.rows[sources], 0))
        with np.errstate(all="ignore"):  # the probe finds what is not finite
            into_upper = Gather(backwards, 1 / parts.pivots[::-1])
        into_result = Gather(inverse_of(parts.columns[::-1])[total - size :], scaled.columns)
        return cls(kind, into_lower, parts.lower, into_upper, parts.reversed_upper, into_result, recipe)

    @property
    def entries(self) -> int:
        return self.lower.values.size + self.upper.values.size + self.into_upper.factors.size

    @property
    def is_of_a_singular_matrix(self) -> bool:
        return self.is_damped or self.kind.endswith("singular")

    @property
    def is_damped(self) -> bool:
        return self.into_lower.sources.size > self.into_result.sources.size

    def solve(self, rhs: HostArray) -> HostArray:
        """For a vector that is real if the factors are."""
        self.lower.substitute(vector := self.into_lower(rhs).astype(self.lower.values.dtype, copy=False))
        self.upper.substitute(vector := self.into_upper(vector))
        return self.into_result(vector)


def inverse_of(permutation: HostArray) -> HostArray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(permutation.size)
    return inverse


@SetUpKernel
def substitute_sparse(
    first: int, end: int, step: int, size: int, starts: Indices, columns: Indices, values: Values, vector: Values
) -> None:
    for row in range(size):
        total = vector[row]
        for k in range(starts[row], starts[row + 1]):
            total -= values[k] * vector[columns[k]]
        vector[row] = total


@SetUpKernel
def substitute_full(first: int, end: int, step: int, size: int, values: Values, vector: Values) -> None:
    for row in range(size):
        total, start = vector[row], row * (row - 1) // 2
        for column in range(row):
            total -= values[start + column] * vector[column]
        vector[row] = total
