"""One table of methods, preconditioners, types and storage, on each device, judged on the true residual."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp

from itersolve import gallery
from itersolve.preconditioners import AMG
from tests.devices import slow_but_for
from tests.judge import random_vector, solved

METHODS = ("jacobi", "chebyshev", "cg", "minres", "bicgstab", "gmres", "pipelined_cg", "fgmres")
PRECONDITIONERS = (None, "jacobi", "block_jacobi", "ssor", "chebyshev", "amg", "matrix")
DTYPES = ("float64", "float32", "complex128", "complex64")
TABLE = [
    *(
        (m, M, DTYPES[(i + j) % 4], ("sparse", "dense")[(i + j // 2) % 2])
        for i, m in enumerate(METHODS)
        for j, M in enumerate(PRECONDITIONERS)
    ),
    *((m, None, dtype, ("sparse", "dense")[j % 2]) for m in ("gauss_seidel", "sor") for j, dtype in enumerate(DTYPES)),
]
# For the slower routes: each method and each preconditioner, in real and complex.
SAMPLE = [
    ("jacobi", None, "float64", "sparse"),
    ("jacobi", "block_jacobi", "complex64", "dense"),
    ("gauss_seidel", None, "float32", "sparse"),
    ("sor", None, "complex128", "dense"),
    ("chebyshev", "jacobi", "complex64", "sparse"),
    ("cg", "amg", "float32", "sparse"),
    ("cg", "ssor", "complex128", "dense"),
    ("pipelined_cg", "jacobi", "complex128", "sparse"),
    ("minres", "chebyshev", "complex64", "sparse"),
    ("bicgstab", "matrix", "complex128", "sparse"),
    ("gmres", None, "float32", "dense"),
    ("gmres", "jacobi", "complex64", "sparse"),
    ("fgmres", "block_jacobi", "float64", "sparse"),
]
# The rows of the table that the quick tests compile for the CPU. The slow ones compile the rest.
COMPILED = [
    ("jacobi", None, "float64", "sparse"),
    ("chebyshev", "jacobi", "complex128", "dense"),
    ("cg", "amg", "complex64", "sparse"),
    ("cg", "matrix", "float64", "dense"),
    ("minres", "block_jacobi", "float32", "sparse"),
    ("bicgstab", "ssor", "complex64", "dense"),
    ("gmres", None, "float32", "dense"),
    ("pipelined_cg", "chebyshev", "complex128", "sparse"),
    ("fgmres", "jacobi", "float64", "dense"),
    ("gauss_seidel", None, "float64", "sparse"),
    ("sor", None, "float64", "sparse"),
]
HALF_SAMPLE = slow_but_for(SAMPLE, *SAMPLE[1::2])


def test_the_table_covers_every_pair():
    for left, right in itertools.combinations(range(4), 2):
        pairs = set(itertools.product({row[left] for row in TABLE}, {row[right] for row in TABLE}))
        refused = {(m, M) for m in ("gauss_seidel", "sor") for M in PRECONDITIONERS[1:]}
        assert pairs - {(row[left], row[right]) for row in TABLE} <= refused


def test_the_compiled_rows_cover_every_method_preconditioner_type_and_storage():
    assert set(COMPILED) <= set(TABLE)
    for column in range(4):
        assert {row[column] for row in COMPILED} == {row[column] for row in TABLE}


def preconditioner(name, A):
    if name == "matrix":
        return sp.diags_array(1 / A.diagonal())
    return AMG(max_coarse=A.shape[0] // 20 + 3) if name == "amg" else name


def system(method, dtype, storage, side):
    """Diagonally dominant and unevenly scaled; Hermitian for the methods that need it."""
    n = side * side
    upper = sp.triu(gallery.poisson2d(side), 1, format="csr").astype(dtype)
    upper.data *= random_vector(upper.nnz, dtype)
    off_diagonal = upper + upper.conj().T * (1 if method in ("cg", "pipelined_cg", "minres", "chebyshev") else 0.5)
    A = sp.csr_array(off_diagonal + sp.diags_array(abs(off_diagonal).sum(axis=1) * 1.3 + np.linspace(0.1, 3, n)))
    return (A.toarray() if storage == "dense" else A).astype(dtype), random_vector(n, dtype, seed=1)


def conforms(where, method, M, dtype, storage, side):
    A, b = system(method, dtype, storage, side)
    result = solved(A, b, method=method, M=preconditioner(M, A), device=where)
    assert result.x.dtype == dtype
    assert (result.method, result.preconditioner) == (method, M)
    assert result.device.startswith(where)
    assert 2 <= result.iterations <= 100


@pytest.mark.parametrize(("method", "M", "dtype", "storage"), slow_but_for(TABLE, *COMPILED))
def test_table(where, method, M, dtype, storage):
    conforms(where, method, M, dtype, storage, side=27)


@pytest.mark.parametrize(("method", "M", "dtype", "storage"), TABLE)
def test_table_uncompiled(uncompiled, method, M, dtype, storage):
    conforms("cpu", method, M, dtype, storage, side=9 if storage == "sparse" else 5)


@pytest.mark.parametrize(("method", "M", "dtype", "storage"), SAMPLE)
def test_table_in_the_simulator(simulated, method, M, dtype, storage):
    A, b = system(method, dtype, storage, side=4)
    assert solved(A, b, method=method, M=preconditioner(M, A), rtol=1e-3, device="cuda", unroll=4).x.dtype == dtype


@pytest.mark.gpu
@pytest.mark.parametrize("longest", [1, 5, 9, 20, 40, 90, 3000])
def test_rows_of_any_length_on_more_rows_than_threads(longest):
    n, generator = 300_001 if longest < 100 else 3001, np.random.default_rng(longest)
    rows = np.repeat(np.arange(n), generator.integers(0, longest, n, endpoint=True))
    A = sp.csr_array((generator.uniform(-1, 1, rows.size), (rows, generator.integers(0, n, rows.size))), (n, n))
    solved(A + sp.eye_array(n) * (longest + 2), random_vector(n), method="jacobi", device="cuda")
