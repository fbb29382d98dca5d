"""Whatever form a matrix comes in, the set-up kernels make of it what SciPy does."""

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve.sparse.coordinates import compressed
from itersolve.sparse.importing import import_matrix
from itersolve.sparse.raw import raw_matrix
from itersolve.sparse.scan import SHORTEST_RUN, exclusive_scan
from itersolve.support.dtypes import INDEX
from tests.judge import line, random_vector
from tests.matrices import LikeCupy, arrays_of, canonical, on_device, scattered


def assert_same(matrix, expected):
    found, expected = matrix.on_host, canonical(expected)
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), err_msg=name)
    assert matrix.pattern.longest_row == np.diff(expected.indptr).max(initial=0)


def unsorted(A, format):
    """CSR or CSC that keeps the repeats and the disorder of COO."""
    outer, inner = A.coords if format == "csr" else A.coords[::-1]
    order, starts = np.argsort(outer, kind="stable"), np.append(0, np.bincount(outer, minlength=A.shape[0]).cumsum())
    return getattr(sp, f"{format}_array")((A.data[order], inner[order], starts.astype(np.int32)), A.shape)


FORMS = {
    "coo": lambda A: A,
    "unsorted csr": lambda A: unsorted(A, "csr"),
    "unsorted csc": lambda A: unsorted(A, "csc"),
    "csr": canonical,
    "csc": lambda A: canonical(A).tocsc(),
}


@pytest.mark.parametrize(("dtype", "index"), [(np.float64, np.int32), (np.complex64, np.int64)])
@pytest.mark.parametrize("form", FORMS)
def test_unsorted_and_repeated_entries_and_empty_rows(site, form, dtype, index):
    A = FORMS[form](entries := scattered(site.rows, dtype))
    if form == "coo":
        A.coords = tuple(array.astype(index) for array in A.coords)
    else:
        A.indptr, A.indices = A.indptr.astype(index), A.indices.astype(index)
    assert_same(site.imported(A), entries)


def test_one_very_long_row_in_no_order(site):
    n, generator = site.rows, np.random.default_rng(0)
    columns = generator.permutation(3 * n + 1) % n
    A = sp.coo_array((1.0 + np.arange(columns.size), (np.full(columns.size, n // 2), columns)), (n, n))
    assert_same(site.imported(A), A)


@pytest.mark.parametrize("extra_length", [-9, 0, 4])
def test_diagonals_that_stick_out_of_the_matrix(site, extra_length):
    n = site.rows
    offsets = [3, -n, 0, n - 1, -5, n + 2, 1 - n]
    A = sp.dia_array((random_vector(7 * (n + extra_length)).reshape(7, -1), offsets), (n, n))
    assert_same(site.imported(A), A)


@pytest.mark.parametrize("rows", [0, 1, 70])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia"])
def test_a_matrix_with_no_entries(site, format, rows):
    A = getattr(sp, f"{format}_array")((rows, rows))
    assert_same(site.imported(A), A)


@pytest.mark.parametrize("order", "CF")
def test_a_dense_matrix_and_its_nonzeros(site, order):
    A = scattered(site.dense_rows).toarray(order)
    matrix = site.imported(A)
    np.testing.assert_array_equal(matrix.on_host, A)
    assert_same(compressed(matrix), A)


@pytest.mark.parametrize("kind", ["BCOO", "BCSR"])
def test_jaxs_padding_is_ignored_whatever_it_holds(site, kind):
    jax, sparse = pytest.importorskip("jax"), pytest.importorskip("jax.experimental.sparse")
    n, entries = site.rows, scattered(site.rows)
    A = entries if kind == "BCOO" else unsorted(entries, "csr")
    if kind == "BCOO":
        padding = np.array([[n, n], [n, 0], [0, n]], np.int32)
        parts = np.insert(A.data, 5, [np.nan, 7, 7]), np.insert(np.stack(A.coords, axis=1), 5, padding, axis=0)
    else:
        parts = np.append(A.data, [np.nan, 7]), np.append(A.indices, np.array([n, 0], np.int32)), A.indptr
    with jax.enable_x64(True), jax.default_device(jax.devices("cuda" if site.is_real_gpu else "cpu")[0]):
        raw = raw_matrix(getattr(sparse, kind)(tuple(map(jax.numpy.asarray, parts)), shape=(n, n)), "A")
        assert_same(import_matrix(raw, site.queue, raw.dtype)[0], entries)


def test_repeats_are_summed_in_the_order_given_so_every_run_has_the_same_bits(site):
    n, generator = site.rows, np.random.default_rng(0)
    row, column = generator.integers(min(n // 8, 300), size=(2, 6 * n))
    values = generator.standard_normal(6 * n) * 10.0 ** generator.integers(-8, 8, 6 * n)
    np.add.at(in_order := np.zeros((300, 300)), (row, column), values)
    for _ in range(2):
        found = site.imported(sp.coo_array((values, (row, column)), (n, n))).on_host[:300, :300].toarray()
        np.testing.assert_array_equal(found, in_order[:n, :n])


def test_the_scan(site):
    for size in (0, 1, 33, SHORTEST_RUN, SHORTEST_RUN + 1, 32 * site.rows + 5):
        counts = np.random.default_rng(size).integers(9, size=size)
        scanned = site.queue.take(counts, INDEX)
        assert exclusive_scan(site.queue, scanned).total == counts.sum()
        np.testing.assert_array_equal(site.queue.read(scanned), counts.cumsum() - counts)


def test_the_scan_counts_beyond_two_to_the_31(site):
    scanned = site.queue.take(np.full(70, 50_000_000), INDEX)
    assert exclusive_scan(site.queue, scanned).total == 3_500_000_000
    np.testing.assert_array_equal(site.queue.read(scanned), 50_000_000 * np.arange(70))


def test_values_move_to_a_pattern_that_has_room_for_them(site):
    A = canonical(scattered(site.rows))
    wider = canonical(abs(A) + abs(scattered(site.rows, seed=1)) + sp.csr_array((A.data * 0 + 1, A.indices, A.indptr)))
    matrix, pattern = site.imported(A), site.imported(wider).pattern
    moved = matrix.on_pattern(pattern)
    assert moved.pattern is pattern
    np.testing.assert_array_equal(moved.on_host.data, A[wider.tocoo().coords])
    assert site.imported(wider).on_pattern(matrix.pattern) is None

    last = A.tocoo().row[-1], A.tocoo().col[-1]
    wider[last] = 0
    wider.eliminate_zeros()
    assert matrix.on_pattern(site.imported(wider).pattern) is None


def test_values_move_to_a_dense_pattern(site):
    A = scattered(site.dense_rows)
    moved = site.imported(A).on_pattern(site.imported(np.ones(A.shape)).pattern)
    np.testing.assert_array_equal(moved.on_host, A.toarray())


def spoiled(format, name, place, value, index):
    A = line(70).asformat(format)
    arrays = {key: array if key == "data" else array.astype(index) for key, array in arrays_of(A).items()}
    if place is None:
        arrays[name] = arrays[name][:-1]
    else:
        arrays[name][place] = value
    if format == "coo":
        A.data, A.coords = arrays["data"], (arrays["row"], arrays["col"])
    else:
        vars(A).update(arrays)
    return A, arrays


@pytest.mark.parametrize(
    ("format", "name", "place", "value", "index", "words"),
    [
        ("csr", "indices", 9, 70, np.int32, "column index 70 is out of range"),
        ("csr", "indices", -1, -1, np.int32, "column index -1 is negative"),
        ("csr", "indices", 0, 2**32, np.int64, "column index 4294967296 is out of range"),
        ("csr", "indices", None, None, np.int32, "indices has length 207"),
        ("csr", "indptr", 0, 1, np.int32, "indptr starts at 1"),
        ("csr", "indptr", 30, 2**31 - 1, np.int32, "indptr decreases"),
        ("csr", "indptr", 30, -4, np.int64, "indptr decreases"),
        ("csr", "indptr", -1, 207, np.int32, "indptr ends at 207"),
        ("csr", "indptr", -1, 2**30, np.int32, "indptr ends at 1073741824"),
        ("csr", "indptr", -1, 2**32 + 208, np.int64, "indptr ends at 4294967504"),
        ("csr", "indptr", None, None, np.int32, "indptr has length 70"),
        ("csc", "indices", 9, 70, np.int32, "row index 70 is out of range"),
        ("coo", "row", 9, 70, np.int32, "row index 70 is out of range"),
        ("coo", "col", 9, -(2**32), np.int64, "column index -4294967296 is negative"),
        ("coo", "col", None, None, np.int32, "207 column indices"),
        ("dia", "offsets", 0, 0, np.int32, "names a diagonal twice"),
        ("csr", "data", 5, np.nan, np.int32, r"A\[2, 1\] is NaN"),
        ("csc", "data", 5, np.inf, np.int32, r"A\[1, 2\] is infinite"),
    ],
)
def test_malformed_device_input_is_refused_as_host_input_is(to_device, format, name, place, value, index, words):
    A, arrays = spoiled(format, name, place, value, index)
    from_device = LikeCupy(format, A.shape, **{key: to_device(array) for key, array in arrays.items()})
    messages = set()
    with itersolve.Solver(on_device(line(70), to_device), device="cuda") as solver:
        for refuse in (
            lambda: itersolve.Solver(A, device="cpu"),
            lambda: itersolve.Solver(A, device="cuda"),
            lambda: itersolve.Solver(from_device),
            lambda: itersolve.Solver(from_device, device="cpu"),
            lambda: solver.update(from_device),
        ):
            with pytest.raises(ValueError, match=words) as refusal:
                refuse()
            messages.add(str(refusal.value))
    assert len(messages) == 1
