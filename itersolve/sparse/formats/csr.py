"""Compressed sparse rows."""

from dataclasses import dataclass
from typing import Self

from itersolve.compiler.bindings import Space
from itersolve.sparse.formats.spans import SpanMatrix, Spans
from itersolve.sparse.formats.stored import StoredMatrix
from itersolve.sparse.matrix import SparseMatrix
from itersolve.sparse.pattern import Pattern


@dataclass(eq=False)
class CsrMatrix(StoredMatrix, SpanMatrix):
    @classmethod
    def suits(cls, matrix: SparseMatrix) -> bool:
        return not matrix.pattern.is_dense

    @classmethod
    def of(cls, matrix: SparseMatrix, name: str, rows: Space, columns: Space) -> Self:
        pattern = matrix.pattern
        return cls(name, rows, columns, matrix.dtype, whole_rows(pattern), matrix.values, pattern.columns, matrix)

    def __str__(self) -> str:
        return f"{self.shape[0]:,} × {self.shape[1]:,} in CSR, {self.spans.entries:,} entries, {self.nbytes:,} bytes"


def whole_rows(pattern: Pattern) -> Spans:
    def make() -> Spans:
        return Spans(pattern.starts, None, pattern.queue, pattern.entries, pattern.longest_row)

    return pattern.derived(Spans, make)
