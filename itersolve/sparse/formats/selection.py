"""A matrix with one entry in each row: it permutes, restricts or scales a vector."""

from dataclasses import dataclass
from typing import Self

from itersolve.backends.queue import Queue
from itersolve.compiler.bindings import Space
from itersolve.compiler.expressions import literal
from itersolve.compiler.matrix import Matrix, RowWriter
from itersolve.gpu.memory import Array, on_host
from itersolve.support.dtypes import INDEX, REAL, HostArray, single


@dataclass(eq=False)
class Selection(Matrix):
    """`(S @ v)[i] = factors[i] * v[sources[i]]`. With no factors they are ones, and float32 widens no vector."""

    sources: Array
    factors: Array | None

    @classmethod
    def of(
        cls, queue: Queue, sources: HostArray, factors: HostArray | None, name: str, rows: Space, columns: Space
    ) -> Self:
        taken = None if factors is None else queue.take(factors, factors.dtype, borrow=True)
        dtype = single(REAL) if factors is None else factors.dtype
        return cls(name, rows, columns, dtype, queue.take(sources, INDEX, borrow=True), taken)

    @property
    def nbytes(self) -> int:
        return self.sources.nbytes + (0 if self.factors is None else self.factors.nbytes)

    @property
    def row_lengths(self) -> tuple[float, int]:
        return 1, 1

    def write_row(self, row: RowWriter) -> None:
        factor = literal(1, self.dtype) if self.factors is None else f"{row.array('factors', self.factors)}[i]"
        row.add_terms([(factor, f"{row.array('sources', self.sources)}[i]")])

    def multiply(self, vector: HostArray) -> HostArray:
        selected: HostArray = vector[on_host(self.sources)]
        return selected if self.factors is None else on_host(self.factors) * selected
