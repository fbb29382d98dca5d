"""Products, adjoints and blocks against SciPy. The GPU's product runs on the CPU too, at sizes beyond the simulator."""

import numpy as np
import pytest
import scipy.sparse as sp

from itersolve.sparse import products, scan
from itersolve.sparse.block_matrix import BlockMatrix, in_blocks
from itersolve.sparse.products import Limits, product, product_pattern
from itersolve.support.dtypes import INDEX
from tests.judge import random_vector
from tests.matrices import canonical, scattered

NO_LIMITS = Limits(10**9, 10**9)


@pytest.fixture(params=["by rows", "by entries"])
def algorithm(request, site, monkeypatch):
    if request.param == "by rows" and site.queue.gpu is not None:
        pytest.skip("Gustavson's product is the CPU's")
    monkeypatch.setattr(products, "goes_by_rows", lambda queue: request.param == "by rows")


def with_blocks(site, nodes, height, width, dtype, seed):
    """Ours, and SciPy's. The values are whole numbers, so sums are exact."""
    pattern = canonical(scattered(nodes, seed=seed, per_row=3))
    theirs = sp.csr_array(sp.kron(pattern.astype(bool), np.ones((height, width)), "csr"), dtype=dtype).sorted_indices()
    theirs.data[:] = np.round(9 * random_vector(theirs.nnz, dtype, seed))
    values = site.queue.take(theirs.data, theirs.dtype)
    return BlockMatrix(site.imported(pattern).pattern, values, height, width), theirs


def to_scipy(matrix):
    starts, columns, values = map(matrix.queue.read, matrix.parts)
    nodes = sp.csr_array((np.ones(columns.size), columns.astype(int), starts.astype(int)), matrix.pattern.shape)
    assert nodes.has_canonical_format and np.diff(starts).max(initial=0) == matrix.pattern.longest_row
    result = sp.csr_array(sp.kron(nodes, np.ones((matrix.height, matrix.width)), "csr")).sorted_indices()
    return sp.csr_array((values, result.indices, result.indptr), result.shape)


def assert_equal(ours, theirs):
    assert (to_scipy(ours) != theirs).nnz == 0


@pytest.mark.parametrize(
    ("height", "inner", "width", "dtype"), [(1, 1, 1, float), (4, 3, 2, complex), (2, 1, 5, float)]
)
def test_a_product(site, algorithm, height, inner, width, dtype):
    nodes = site.rows if height == 1 else site.rows // 4
    left, A = with_blocks(site, nodes, height, inner, dtype, 0)
    right, B = with_blocks(site, nodes, inner, width, dtype, 1)
    pattern = product_pattern(left.pattern, right.pattern, NO_LIMITS)
    assert_equal(product(left, right, pattern), A @ B)


def test_a_short_row_that_meets_a_long_one_and_too_many_terms(site, algorithm, monkeypatch):
    monkeypatch.setattr(products.by_entries, "SMALL_TABLE", 0)
    n = site.dense_rows * 2
    A = canonical(sp.coo_array((np.ones(n), (np.arange(n), np.zeros(n, int))), (n, n)))
    left, right = (in_blocks(site.imported(matrix), 1) for matrix in (A, canonical(A.T)))
    assert_equal(product(left, right, product_pattern(left.pattern, right.pattern, Limits(n * n, n * n))), A @ A.T)
    for limits in (Limits(n * n - 1, n * n), Limits(n * n, n * n - 1)):
        assert product_pattern(left.pattern, right.pattern, limits) is None


def test_rows_that_are_too_long_count_as_empty(site, algorithm):
    ours, A = with_blocks(site, site.rows, 1, 1, float, 0)
    kept = sp.diags_array(1.0 * (np.diff(A.indptr) <= 3)) @ A
    assert 0 < kept.nnz < A.nnz
    assert_equal(product(ours, ours, product_pattern(ours.pattern, ours.pattern, NO_LIMITS, 3)), kept @ A)


@pytest.mark.parametrize(("height", "width", "dtype"), [(1, 1, float), (2, 3, complex)])
def test_an_adjoint(site, height, width, dtype):
    ours, A = with_blocks(site, site.rows // height, height, width, dtype, 0)
    assert_equal(ours.adjoint(), A.conj().T)


@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_matrix_in_blocks(site, has_gaps):
    _, A = with_blocks(site, site.rows // 3, 3, 3, float, 0)
    if has_gaps:
        A.data[-2] = 0
        A.eliminate_zeros()
    imported = site.imported(A)
    blocks = in_blocks(imported, 3)
    assert_equal(blocks, A)
    assert (blocks.values is imported.values) != has_gaps


def test_a_scan_of_many_runs_finds_the_total_and_the_largest(site, monkeypatch):
    monkeypatch.setattr(scan, "SHORTEST_RUN", 3)
    counts = np.random.default_rng(0).integers(1000, size=site.rows).astype(INDEX)
    scanned = site.queue.take(counts, INDEX)
    assert scan.exclusive_scan(site.queue, scanned) == (counts.sum(), counts.max(), False)
    np.testing.assert_array_equal(site.queue.read(scanned), np.cumsum(counts) - counts)
