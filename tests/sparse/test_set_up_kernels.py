"""What the set-up kernels work out from a matrix's values, against NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp

from itersolve.operators.linear_operator import MatrixOperator
from itersolve.sparse.blocks import _by_gauss_jordan, inverted_blocks
from itersolve.sparse.spectral_radius import SAFETY, radius_bound
from itersolve.sparse.symmetry import classify
from tests.judge import line, random_vector
from tests.matrices import canonical, dominant, scattered

both_kinds = pytest.mark.parametrize("dtype", [np.float64, np.complex64])
sparse_and_dense = pytest.mark.parametrize("is_dense", [False, True], ids=["sparse", "dense"])


def imported(site, A, is_dense):
    return site.imported(A.toarray() if is_dense else A)


def is_hermitian(site, A, is_dense=False):
    return bool(classify(imported(site, A, is_dense), tests_symmetry=True)[0][0])


def one_entry(A, row, column, value):
    return sp.coo_array(([value], ([row], [column])), A.shape, dtype=A.dtype)


@both_kinds
@sparse_and_dense
def test_the_inverse_of_the_diagonal(site, dtype, is_dense):
    n = site.dense_rows if is_dense else site.rows
    diagonal = random_vector(n, dtype)
    A = scattered(n, dtype)
    A = canonical(sp.triu(A, 1) + sp.tril(A, -1) + sp.diags_array(diagonal))
    operator = MatrixOperator(imported(site, A, is_dense))
    for absolute, expected in ((False, 1 / diagonal), (True, 1 / abs(diagonal))):
        inverse = operator.inverse_diagonal(np.dtype(dtype), "Jacobi", absolute=absolute)
        np.testing.assert_allclose(site.queue.read(inverse.values), expected, rtol=8 * np.finfo(dtype).eps)


def test_a_diagonal_entry_that_is_missing_zero_or_tiny_is_named_or_forgiven(site):
    n, dtype = site.rows, np.dtype(np.float64)
    kept, diagonal = np.delete(np.arange(n), 5), np.full(n, 4.0)
    diagonal[[40, n - 1]] = 0, 1e-320
    operator = MatrixOperator(site.imported(sp.coo_array((diagonal[kept], (kept, kept)), (n, n))))
    with pytest.raises(ValueError, match="in row 5 and 2 more"):
        operator.inverse_diagonal(dtype, "Jacobi")
    forgiven = site.queue.read(operator.inverse_diagonal(dtype, None).values)
    np.testing.assert_array_equal(forgiven, np.where(np.isin(np.arange(n), [5, 40, n - 1]), 1, 0.25))
    assert not operator.has_positive_diagonal


@both_kinds
@sparse_and_dense
def test_symmetry_bears_rounding_but_not_one_wrong_entry(site, dtype, is_dense):
    n = site.dense_rows if is_dense else site.rows
    A = dominant(scattered(n, dtype)).astype(dtype)
    hermitian, positive = classify(imported(site, A, is_dense), tests_symmetry=True)
    assert hermitian[0] and positive[0]
    rounded = A.copy()
    rounded.data *= 1 + np.finfo(dtype).eps * np.random.default_rng(0).integers(-4, 5, A.nnz)
    assert is_hermitian(site, rounded, is_dense)
    for triangle in (sp.tril(A, -1), sp.triu(A, 1)):
        assert not is_hermitian(site, A + one_entry(A, triangle.row[-1], triangle.col[-1], 9.0), is_dense)


def test_an_entry_with_no_mirror_breaks_the_symmetry_unless_it_is_zero(site):
    A, last = line(site.rows).tocoo(), site.rows - 1
    for row, column in ((0, last), (last, 0)):
        for value in (0.0, 1e-6):
            coordinates = np.append(A.row, row), np.append(A.col, column)
            assert is_hermitian(site, sp.coo_array((np.append(A.data, value), coordinates))) == (value == 0)


def test_a_complex_matrix_must_equal_its_conjugate_transpose(site):
    upper = sp.triu(scattered(site.rows, np.complex64), 1)
    assert is_hermitian(site, upper + upper.conj().T)
    assert not is_hermitian(site, upper + upper.T)
    assert not is_hermitian(site, upper + upper.conj().T + one_entry(upper, 3, 3, 1j))


def test_large_rows_do_not_hide_the_asymmetry_of_small_ones(site):
    n = site.rows
    scaling = sp.diags_array(np.logspace(100, -100, n))
    A = canonical(scaling @ line(n, 3.0) @ scaling)
    assert is_hermitian(site, A)
    assert not is_hermitian(site, A + one_entry(A, n - 1, n - 2, 1e-6 * A[n - 1, n - 2]))


def test_rounding_is_judged_by_a_rows_largest_entry_where_the_diagonal_is_zero(site):
    A = sp.diags_array([1.0, 1 + 1e-15], offsets=[-1, 1], shape=(site.rows, site.rows), format="csr")
    hermitian, positive = classify(site.imported(A), tests_symmetry=True)
    assert hermitian[0] and not positive[0]


def blocks_that_need_pivoting(count, size, dtype):
    """Well conditioned, with the large entries in any places, and often a zero on the diagonal."""
    generator = np.random.default_rng(0)
    blocks = random_vector(count * size**2, dtype).reshape(count, size, size) / size
    blocks *= generator.random(blocks.shape) < 0.5
    places = generator.permuted(np.tile(np.arange(size), (count, 1)), axis=1)
    return blocks + 20 * np.eye(size, dtype=dtype)[places]


@pytest.mark.parametrize(("size", "dtype"), [(1, np.float64), (4, np.float64), (7, np.complex64)])
@sparse_and_dense
def test_block_inverses_with_pivoting_and_a_last_partial_block(site, size, dtype, is_dense):
    n = site.dense_rows if is_dense else site.rows // 4 | 1
    count, left = divmod(n, size)
    assert left or size == 1
    blocks = blocks_that_need_pivoting(count + bool(left), size, dtype)
    if left:
        blocks[-1] = np.eye(size)
        blocks[-1, :left, :left] = blocks_that_need_pivoting(1, left, dtype)[0]
    inside = sp.bsr_array((blocks, np.arange(len(blocks)), np.arange(len(blocks) + 1))).tocsr()[:n, :n]
    inside.eliminate_zeros()
    outside = sp.diags_array([3, 5], offsets=[-size, size], shape=(n, n), dtype=dtype)
    inverses = site.queue.read(inverted_blocks(imported(site, inside + outside, is_dense), size))
    np.testing.assert_allclose(inverses.reshape(blocks.shape), np.linalg.inv(blocks.astype(complex)), atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_gauss_jordan_marks_the_singular_blocks_and_no_others(site, dtype):
    blocks = blocks_that_need_pivoting(site.rows // 8, 3, dtype)
    blocks[1], blocks[3, :, 2], blocks[4, 0], blocks[-1] = 0, 0, 0, [[1, 2, 4], [2, 4, 8], [0, 1, 1]]
    is_regular = ~np.isin(np.arange(len(blocks)), [1, 3, 4, len(blocks) - 1])
    inverses = _by_gauss_jordan(site.queue, site.queue.take(blocks, blocks.dtype), 3)
    inverses = site.queue.read(inverses).reshape(blocks.shape)
    np.testing.assert_array_equal(np.isfinite(inverses).all(axis=(1, 2)), is_regular)
    np.testing.assert_allclose(inverses[is_regular], np.linalg.inv(blocks[is_regular]), atol=1e-14)


@both_kinds
@sparse_and_dense
def test_chebyshevs_bound_is_just_above_the_spectrum_and_repeats(site, dtype, is_dense):
    """Copies of one block have its eigenvalues, which row sums overestimate by far."""
    factor = random_vector(11 * 11, dtype).reshape(11, 11) * np.logspace(0, 2, 11)[:, None]
    block = factor @ factor.conj().T
    radius = abs(np.linalg.eigvals(block / block.diagonal()[:, None])).max()
    copies = (site.dense_rows if is_dense else site.rows // 3) // 11
    A = canonical(sp.kron(sp.eye_array(copies), block)).astype(dtype)
    matrix = imported(site, A, is_dense)
    scaling = site.queue.take(1 / A.diagonal(), A.dtype)
    bound = radius_bound(matrix, scaling)
    assert bound == pytest.approx(SAFETY * radius, rel=1e-3)
    assert radius_bound(matrix, scaling) == bound


def test_chebyshevs_bound_never_exceeds_the_row_sums(site):
    scaling = site.queue.take(np.full(site.rows, 0.5), np.dtype(np.float64))
    assert radius_bound(site.imported(line(site.rows)), scaling) == 2
