import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from itersolve.sparse.structure import check_structure

DENSE = np.array([[4.0, 1, 0, 0, 0, 2], [0, 3, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0], [1, 0, 0, 5, 0, 6]])


def matrix(format):
    return sp.bsr_array(DENSE, blocksize=(2, 2)) if format == "bsr" else sp.coo_array(DENSE).asformat(format)


@pytest.mark.parametrize("format", ["csr", "csc", "bsr", "coo", "dia", "lil", "dok"])
def test_well_formed_matrices_pass_untouched(format):
    for A in matrix(format), sp.csr_matrix(DENSE).asformat(format), sp.csr_array((3, 2)).asformat(format):
        before = pickle.dumps(A)
        check_structure(A)
        assert pickle.dumps(A) == before


def test_unsorted_and_duplicate_indices_pass_and_stay_as_they_are():
    A = sp.csr_array(([1.0, 2.0, 3.0], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    check_structure(A)
    assert A.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_one_dimensional_arrays_are_checked(format):
    vector = sp.coo_array(np.array([1.0, 0.0, 2.0])).asformat(format)
    check_structure(vector)
    (vector.indices if format == "csr" else vector.coords[0])[1] = 3
    with pytest.raises(ValueError, match="index 3 is out of range"):
        check_structure(vector)


@pytest.mark.parametrize(
    ("format", "attribute", "position", "value", "cause"),
    [
        ("csr", "indices", 2, 6, "column index 6 is out of range"),
        ("csr", "indices", 0, -1, "column index -1 is negative"),
        ("csr", "indptr", 0, 1, "indptr starts at 1"),
        ("csr", "indptr", 1, 5, "indptr decreases from 5 to 4 at row 1"),
        ("csr", "indptr", 2, -(2**31), "indptr decreases"),
        ("csr", "indptr", 4, 9, "indptr ends at 9, but indices has length 7"),
        ("csc", "indices", 0, 4, "row index 4 is out of range"),
        ("bsr", "indices", 0, 3, "block column index 3 is out of range"),
        ("coo", "row", 0, 4, "row index 4 is out of range"),
        ("coo", "col", 0, -2, "column index -2 is negative"),
        ("dia", "offsets", 0, 0, "names a diagonal twice"),
        ("lil", "rows", 1, [6], "column index 6 is out of range"),
        ("lil", "rows", 1, [1, 2], "row 1 has 2 indices, but 1 values"),
    ],
)
def test_a_bad_index_is_named(format, attribute, position, value, cause):
    A = matrix(format)
    getattr(A, attribute)[position] = value
    with pytest.raises(ValueError, match=f"^M is a malformed {format.upper()} matrix: .*{cause}"):
        check_structure(A, "M")


@pytest.mark.parametrize(
    ("format", "attribute", "change", "cause"),
    [
        ("csr", "indptr", lambda a: a[:-1], "indptr has length 4, but 4 rows need 5"),
        ("csc", "indptr", lambda a: a[:-1], "indptr has length 6, but 6 columns need 7"),
        ("csr", "data", lambda a: a[:-1], "indices has length 7, but data has length 6"),
        ("csr", "data", lambda a: a[:, None], "data must be 1-D"),
        ("csr", "indices", lambda a: a + 0.5, "indices must hold integers"),
        ("csr", "indices", lambda a: a[:, None], "indices must be 1-D"),
        ("bsr", "data", lambda a: np.ones((len(a), 3, 2)), "blocks of 3 x 2 do not tile 4 x 6"),
        ("coo", "data", lambda a: a[:-1], "7 row indices, but data has length 6"),
        ("coo", "coords", lambda a: a[:1], "coordinates for 1"),
        ("dia", "data", lambda a: a[:-1], "data holds 4 diagonals"),
        ("lil", "rows", lambda a: a[:-1], "3 lists of indices"),
    ],
)
def test_an_array_of_the_wrong_shape_or_type_is_named(format, attribute, change, cause):
    A = matrix(format)
    setattr(A, attribute, change(getattr(A, attribute)))
    with pytest.raises(ValueError, match=cause):
        check_structure(A)
