"""The most device memory that itersolve holds while it sets a solver up."""

import gc
from functools import partial

import numpy as np
from scipy import sparse

import gpu_tools
import itersolve
from entrants.with_solver import explained
from sections.bench import Row, Table, check_solution, upload


def unsorted_csr(A):
    """The same matrix with each row's entries in falling order."""
    mirror = np.repeat(A.indptr[:-1] + A.indptr[1:] - 1, np.diff(A.indptr)) - np.arange(A.nnz)
    return sparse.csr_array((A.data[mirror], A.indices[mirror], A.indptr), shape=A.shape)


def unsorted_coo(A):
    """The same matrix with all its entries in falling order."""
    A = A.tocoo()
    return sparse.coo_array((A.data[::-1].copy(), (A.row[::-1].copy(), A.col[::-1].copy())), shape=A.shape)


FORMS = {"canonical CSR": sparse.csr_array, "unsorted CSR": unsorted_csr, "unsorted COO": unsorted_coo}


def peaks(bench):
    title = (
        "## The peak of itersolve's memory pool over `Solver(A, M='jacobi')` and its first solve, from CuPy data, MB"
    )
    columns = ["problem", "matrix", "held before", "peak above that", "vectors", "peak ÷ matrix", "without the vectors"]
    rows = [
        Row(f"{name}, {form}", partial(_peak, convert=convert), bench.family(name))
        for name in ("heat3d", "network")
        for form, convert in FORMS.items()
    ]
    return [Table(title, columns, rows)]


def _peak(bench, A, b, convert):
    given = convert(A)
    indices = given.coords if given.format == "coo" else (given.indices, given.indptr)
    matrix = sum(array.nbytes for array in (given.data, *indices))
    device_A, device_b = upload(given), upload(b)
    gc.collect()  # earlier rows' arrays must not be freed during this one
    before = gpu_tools.pool_bytes()
    if before is None:
        return ["the driver has no memory pools"]
    gpu_tools.reset_pool_peak()
    with itersolve.Solver(device_A, M="jacobi") as solver:
        check_solution(A, b, solver.solve(device_b).x)
        peak, vectors = gpu_tools.pool_peak_bytes() - before, explained(solver.explain())["vector_bytes"]
    sizes = [f"{size / 1e6:,.1f}" for size in (matrix, before, peak, vectors)]
    return [*sizes, f"{peak / matrix:.2f}", f"{(peak - vectors) / matrix:.2f}"]
