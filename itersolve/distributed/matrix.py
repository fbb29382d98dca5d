"""The `DistributedMatrix` that users see."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from itersolve.distributed.importing import RawRows
from itersolve.distributed.numbering import Partition
from itersolve.gpu.transfer import as_host
from itersolve.sparse.importing import checked_matrix
from itersolve.sparse.inputs import checked_array
from itersolve.sparse.raw import RawMatrix, raw_matrix
from itersolve.support.checks import check_integer
from itersolve.support.dtypes import HostArray
from itersolve.support.ranks import Ranks, ranks_of

if TYPE_CHECKING:
    from itersolve.distributed.solver import DistributedSolver

_USUAL_NODES = 12  # a multiple of the unknowns at a node of most problems


class DistributedMatrix:
    """A square matrix of which each rank has consecutive rows. Making one, and all that takes one, is collective.

    Args:
        rows: This rank's, of shape `(n_local, n)` and with global columns, on the host or on a GPU. They follow
            those of the ranks before it, and may be none. They are not copied.
        comm: An mpi4py communicator; the world by default.
    """

    def __init__(self, rows: Any, comm: Any = None) -> None:
        with (ranks := ranks_of(comm)).together():
            raw = _compressed(raw_matrix(rows, "rows", any_shape=True))
            partition = Partition.of_shares(ranks, raw.shape[0])
            if raw.shape[1] != partition.total:
                raise ValueError(
                    f"rows has {raw.shape[1]:,} columns, but the ranks have {partition.total:,} rows in all: it needs "
                    "a column for each, in their global numbering"
                )
            kinds = ranks.gathered((raw.dtype, raw.blocksize, raw.shape[0]))
            dtypes, sizes, _ = zip(*([kind for kind in kinds if kind[2]] or kinds), strict=True)
            self._raw, self._ranks = RawRows.of(raw, partition, np.result_type(*dtypes), math.gcd(*sizes)), ranks

    @classmethod
    def scatter(cls, matrix: Any, comm: Any = None, root: int = 0) -> DistributedMatrix:
        """Shares out a matrix that the root has, in about equal parts. The other ranks pass None."""
        from scipy.sparse import csr_array

        with (ranks := ranks_of(comm)).together():
            _check_root(ranks, root)
            whole, bounds, blocksize = csr_array((0, 0)), np.zeros(ranks.size + 1, int), 1
            if ranks.rank == root:
                if matrix is None:
                    raise ValueError("scatter needs the matrix on its root")
                whole, blocksize = csr_array(checked_matrix(matrix, "matrix")), raw_matrix(matrix, "matrix").blocksize
                bounds = _equal_shares(whole, blocksize, ranks.size)
            total, blocksize = ranks.gathered((whole.shape[0], blocksize))[root]
            lengths = _scattered(ranks, np.diff(whole.indptr), bounds, root)
            columns, values = (
                _scattered(ranks, part, whole.indptr[bounds], root) for part in (whole.indices, whole.data)
            )
            rows = csr_array((values, columns, np.append(0, np.cumsum(lengths))), shape=(len(lengths), total))
            distributed = cls(rows, comm)
            distributed._raw.blocksize = blocksize
            return distributed

    @property
    def local_rows(self) -> range:
        """The global numbers of this rank's rows."""
        partition = self._raw.partition
        return range(partition.first, partition.first + partition.own)

    @property
    def shape(self) -> tuple[int, int]:
        return (self._raw.partition.total,) * 2

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._raw.dtype

    def scatter_vector(self, b: Any, root: int = 0) -> HostArray:
        """This rank's rows of a vector, or of columns, that the root has. What the other ranks pass is not read."""
        with (ranks := self._ranks).together():
            _check_root(ranks, root)
            whole = np.empty(0)
            if ranks.rank == root:
                whole = as_host(checked_array(b, "b"))
                _check_length(whole, "b", self.shape[0], "A")
            rest = ranks.gathered(whole.shape[1:])[root]
            own = _scattered(ranks, whole.reshape(-1), self._raw.partition.bounds * math.prod(rest), root)
            return own.reshape(len(self.local_rows), *rest)

    def gather_vector(self, x: Any, root: int | None = None) -> HostArray | None:
        """The whole of a vector, or of columns, on every rank. With a root, only there, and None elsewhere."""
        with (ranks := self._ranks).together():
            _check_root(ranks, root)
            own = as_host(checked_array(x, "x", may_be_non_finite=True))
            _check_length(own, "x", len(self.local_rows), "this rank")
            ranks.same_on_all(the_shape_of_a_row_of_x=own.shape[1:])
            dtypes = [dtype for dtype in ranks.gathered(own.dtype if len(own) else None) if dtype is not None]
            entries = own.astype(np.result_type(*dtypes or [own.dtype]), copy=False).reshape(-1)
            takers = np.arange(ranks.size) == root if root is not None else np.ones(ranks.size, bool)
            routes = ranks.routes(takers * len(entries))
            from_the_start = tuple(message._replace(first=0, end=len(entries)) for message in routes.sent)
            whole = ranks.trade(entries, routes._replace(sent=from_the_start))
            return whole.reshape(self.shape[0], *own.shape[1:]) if takers[ranks.rank] else None

    def __matmul__(self, x: object) -> NoReturn:
        raise TypeError("a DistributedMatrix has no product: this rank's share is rows @ A.gather_vector(x)")

    def __repr__(self) -> str:
        here = f"rows {self.local_rows.start:,} to {self.local_rows.stop:,} on rank {self._ranks.rank}"
        return (
            f"<DistributedMatrix: {self.shape[0]:,} × {self.shape[1]:,} of {self.dtype}; {here} of {self._ranks.size}>"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a DistributedMatrix cannot be pickled or copied, because it belongs to a communicator")

    @staticmethod
    def _solver_class() -> type[DistributedSolver]:
        from itersolve.distributed.solver import DistributedSolver

        return DistributedSolver


def _compressed(raw: RawMatrix) -> RawMatrix:
    """As CSR or COO, whose column indices can be renumbered. The other formats go through SciPy."""
    from scipy import sparse

    if raw.format in ("csr", "coo"):
        return raw
    values, *indices = map(as_host, raw.arrays)
    if raw.format == "csc":
        (given := sparse.csc_array((values, indices[1], indices[0]), raw.shape)).check_format()
        return raw_matrix(given.tocoo(), raw.name, any_shape=True)  # which keeps the order of the values
    if raw.format == "dense":
        given = values.astype(raw.dtype, copy=False)
    else:
        given = sparse.dia_array((values, indices[0]), raw.shape)
    return replace(raw_matrix(sparse.csr_array(given), raw.name, any_shape=True), values_shape=None)


def _equal_shares(matrix: Any, blocksize: int, ranks: int) -> HostArray:
    """Of the rows and entries together. They part no node, if its unknowns are as many as is usual."""
    rows = matrix.shape[0]
    node = math.lcm(blocksize, math.gcd(rows, _USUAL_NODES))
    work = matrix.indptr[::node] + np.arange(0, rows + 1, node)
    return np.asarray(node * np.searchsorted(work, np.arange(ranks + 1) * int(work[-1]) // ranks))


def _scattered(ranks: Ranks, whole: HostArray, bounds: HostArray, root: int) -> HostArray:
    """Both arrays count only on the root."""
    dtype = ranks.gathered(whole.dtype.newbyteorder("="))[root]
    routes = ranks.routes(np.diff(bounds) * (ranks.rank == root))
    return ranks.trade(whole.astype(dtype, copy=False), routes)


def _check_root(ranks: Ranks, root: int | None) -> None:
    ranks.same_on_all(root=None if root is None else check_integer("root", root, 0, ranks.size - 1))


def _check_length(array: HostArray, name: str, rows: int, owner: str) -> None:
    if array.shape[:1] != (rows,):
        raise ValueError(f"{name} has shape {array.shape}, but {owner} has {rows:,} rows")
