"""Seeded matrices for each storage format, and other libraries' views of them."""

import numpy as np
import scipy.sparse as sp

from tests.judge import line, random_vector


def scattered(rows, dtype=np.float64, seed=0, per_row=4):
    """COO in no order, in which a third of the entries come twice, and every seventh row is empty.

    The values are small whole numbers, so their sums are exact in any order.
    """
    generator = np.random.default_rng(seed)
    row, column = generator.integers(rows, size=(2, per_row * rows), dtype=np.int32)
    used = np.flatnonzero(row % 7 != 6)
    chosen = generator.permutation(np.concatenate([used, used[::3]]))
    values = np.round(100 * random_vector(chosen.size, dtype, seed))
    return sp.coo_array((values, (row[chosen], column[chosen])), (rows, rows))


def canonical(A):
    result = sp.csr_array(A.copy())
    result.sum_duplicates()
    return result


def dominant(couplings, dominance=4.0):
    """Hermitian positive definite, so that a few iterations solve it."""
    both = canonical(couplings + couplings.conj().T)
    return canonical(both + sp.diags_array(dominance * abs(both).sum(axis=1) + 1))


def shuffled(A, seed=0):
    """The same matrix as COO in no order, with each entry in two halves."""
    A, order = A.tocoo(), np.random.default_rng(seed).permutation(2 * A.nnz) // 2
    return sp.coo_array((A.data[order] / 2, (A.row[order], A.col[order])), A.shape)


def with_a_hub(rows):
    hub = sp.coo_array((random_vector(rows) / rows, (np.zeros(rows, int), np.arange(rows))), (rows, rows))
    return dominant(hub)


# For each: a Hermitian positive definite matrix of so many rows, and what `explain()` says of it.
STORAGES = {
    "table": (lambda rows: line(rows, 9.0), "as a table of"),
    "diagonals": (lambda rows: canonical(line(rows, 9.0) + sp.diags_array(random_vector(rows) / 4)), "as 3 diagonals"),
    "csr": (lambda rows: dominant(scattered(rows, per_row=2) / 100), "in CSR,"),
    "long rows": (with_a_hub, "1 long row"),
    "dense": (lambda rows: dominant(scattered(rows) / 100).toarray(), "dense"),
    "unsorted coo": (lambda rows: shuffled(dominant(scattered(rows, per_row=2) / 100)), "in CSR,"),
}
# Each storage, and each preconditioner that is set up on the device.
CASES = [*((storage, "jacobi") for storage in STORAGES), ("csr", "block_jacobi"), ("table", "chebyshev")]


def system(storage, more_rows=0):
    """Just large enough for that storage."""
    rows = {"dense": 8, "long rows": 260}.get(storage, 64) + more_rows
    return STORAGES[storage][0](rows), random_vector(rows)


def values_of(A):
    """As `update(values=...)` takes them."""
    return A if isinstance(A, np.ndarray) else A.data


def scaled(A, factor):
    """Its entries stay in their order, repeated or not."""
    result = A.copy()
    values_of(result)[...] *= factor
    return result


def arrays_of(A):
    if isinstance(A, np.ndarray):
        return {"data": A}
    names = {"coo": ("row", "col"), "dia": ("offsets",)}.get(A.format, ("indices", "indptr"))
    return {name: getattr(A, name) for name in ("data", *names)}


class LikeCupy:
    """A sparse matrix of any device's arrays. It has no methods, and checks nothing."""

    __module__ = "cupyx.scipy.sparse"

    def __init__(self, format, shape, **arrays):
        vars(self).update(arrays, format=format, shape=shape, dtype=arrays["data"].dtype, nnz=arrays["data"].size)


def on_device(A, to_device):
    if isinstance(A, np.ndarray):
        return to_device(A)
    return LikeCupy(A.format, A.shape, **{name: to_device(array) for name, array in arrays_of(A).items()})
