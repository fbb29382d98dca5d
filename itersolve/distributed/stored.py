"""A distributed matrix as a plan multiplies by it: its own columns in a serial format, and a halo."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn

from itersolve.compiler.bindings import Size, Space
from itersolve.compiler.halo import Halo
from itersolve.compiler.matrix import Matrix, RowWriter, Tiles
from itersolve.distributed.numbering import spread
from itersolve.distributed.parted import PartedRows
from itersolve.sparse.formats.blocks import as_rows
from itersolve.support.dtypes import INDEX, HostArray


@dataclass(eq=False)
class WithHalo(Matrix):
    own: Matrix
    ghosts: Halo

    @classmethod
    def of(cls, own: Matrix, matrix: PartedRows) -> WithHalo:
        """`own` is the matrix's own part, in any format and precision."""
        (wanted, routes), ghosts = matrix.columns.exchange, matrix.ghosts.astype(own.dtype)
        stored = as_rows(ghosts, f"{own.name}_halo", own.rows, Space(len(matrix.columns.ghosts) * ghosts.width))
        first, end = (Size(node * ghosts.height) for node in matrix.split.interior)
        sent = ghosts.queue.take(spread(wanted, ghosts.width), INDEX)
        halo = Halo(stored, (first, end), sent, routes.widened(ghosts.width))
        return cls(own.name, own.rows, own.columns, own.dtype, own, halo)

    def __str__(self) -> str:
        return f"{self.rows.total:,} rows in all; on this rank, {self.own}, and {self.halo.routes.sizes[1]:,} ghosts"

    @property
    def halo(self) -> Halo:
        return self.ghosts

    @property
    def nbytes(self) -> int:
        """The interior's rows never look at the halo's."""
        return self.own.nbytes + self.halo.matrix.nbytes - INDEX.itemsize * self._interior_nodes

    @property
    def _interior_nodes(self) -> int:
        first, end = self.halo.interior
        return (end - first) // getattr(self.halo.matrix, "height", 1)

    @property
    def row_lengths(self) -> tuple[float, int]:
        return self.own.row_lengths

    @property
    def tiles(self) -> Tiles | None:
        return self.own.tiles

    def write_row(self, row: RowWriter) -> None:
        self.own.write_row(row)

    def multiply(self, vector: HostArray) -> NoReturn:
        raise TypeError(f"{self.name} is distributed, so it multiplies only the vectors of a solve")


def with_halo(matrix: PartedRows, name: str, rows: Space, columns: Space) -> WithHalo:
    """In the one format that all levels of multigrid share."""
    return WithHalo.of(as_rows(matrix.own, name, rows, columns), matrix)
