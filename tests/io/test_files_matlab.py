import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from itersolve.io import limits, read_matrix, read_vector
from itersolve.sparse.structure import check_structure
from tests.io.test_files_market import dense
from tests.io.test_files_packed import written

pytestmark = pytest.mark.filterwarnings("error")
DENSE = np.array([[1.5, 0, 2], [0, -3, 4]])
SPARSE = sp.csc_array(DENSE)
VERSIONS = {"v4": {"format": "4"}, "v6": {}, "v7": {"do_compression": True}}


def mat(version="v6", **variables):
    return written(scipy.io.savemat, variables, **VERSIONS[version])


def element(type, content, order="<"):
    return struct.pack(f"{order}II", type, len(content)) + content + bytes(-len(content) % 8)


def by_hand(flags, shape, *parts, order="<"):
    """A file with one variable A. Its `parts` are pairs of a type and an array."""
    description = [(6, np.uint32([flags, 0])), (5, np.int32(shape)), (1, np.int8([ord("A")]))]
    body = b"".join(
        element(t, a.astype(a.dtype.newbyteorder(order)).tobytes(), order) for t, a in [*description, *parts]
    )
    return b"Any title".ljust(124) + struct.pack(f"{order}HH", 0x100, 0x4D49) + element(14, body, order)


def sparse_by_hand(shape=(2, 2), rows=(0, 1), pointers=(0, 1, 2), values=(3, 4), order="<"):
    return by_hand(5, shape, (5, np.int32(rows)), (5, np.int32(pointers)), (9, np.float64(values)), order=order)


def version_4_sparse(table):
    return struct.pack("<5i", 2, *np.shape(table), 0, 2) + b"A\0" + np.float64(table).tobytes("F")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("A", [SPARSE, SPARSE * (1 - 2j), DENSE, DENSE * (1 - 2j), DENSE.astype("f4")], ids=repr)
def test_the_only_matrix_and_the_only_vector_are_found(saved, version, A):
    path = saved(mat(version, note="wing", n=3.0, K=A, load=np.array([[5.0], [6.0]]), nothing=np.zeros((0, 0))))
    read = read_matrix(path)
    assert isinstance(read, sp.csr_array if sp.issparse(A) else np.ndarray)
    assert (read.dtype, dense(read).tolist()) == (A.dtype, dense(A).tolist())
    assert read_vector(path).tolist() == [5, 6]


@pytest.mark.parametrize("A", [SPARSE != 0, DENSE != 0, DENSE.astype("i2")], ids=repr)
def test_logical_and_integer_values_become_doubles(saved, A):
    read = read_matrix(saved(mat(A=A)))
    assert (read.dtype, dense(read).tolist()) == (np.float64, dense(A).tolist())


@pytest.mark.parametrize("order", "<>")
def test_matlabs_own_ways_of_storing(saved, order):
    """It keeps spare room in a sparse matrix, and stores whole numbers in a small type."""
    spare = sparse_by_hand(rows=(0, 1, 77), values=(3, 4, np.nan), order=order)
    assert read_matrix(saved(spare)).toarray().tolist() == [[3, 0], [0, 4]]
    mixed = by_hand(0x806, (2, 1), (5, np.int32([2**24 + 1, 0])), (9, np.float64([0.1, 0.2])), order=order)
    assert read_vector(saved(mixed)).tolist() == [2**24 + 1 + 0.1j, 0.2j]


def test_the_struct_of_the_suitesparse_collection(saved):
    problem = {"name": "x/y", "Zeros": SPARSE * 2, "A": SPARSE, "b": [[5.0], [6.0]], "x": [[1.0], [2.0], [3.0]]}
    path = saved(mat("v7", Problem=problem | {"aux": {"coord": np.ones((2, 3))}, "notes": np.array(["a", 1], object)}))
    assert read_matrix(path).toarray().tolist() == DENSE.tolist()
    assert read_vector(path).tolist() == [5, 6]


def test_a_field_of_any_struct_is_found(saved):
    assert read_matrix(saved(mat(model={"dt": 0.1, "parts": {"K": DENSE}}))).tolist() == DENSE.tolist()


def test_b_and_x0_are_known_among_several_vectors(saved):
    path = saved(mat(A=SPARSE, x0=[1.0, 2, 3], b=sp.csc_array([[5.0], [6.0]]), t=[7.0, 8]))
    assert read_matrix(path).shape == (2, 3)
    assert read_vector(path).tolist() == [5, 6]
    assert read_vector(path, guess=True).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=re.escape("several vectors (f: 1 x 2 dense, g: 1 x 2 dense); save the one")):
        read_vector(saved(mat(f=[1.0, 2], g=[3.0, 4])))


REFUSALS = [
    (mat(A=SPARSE, M=DENSE), "several matrices (A: 2 x 3 sparse, M: 2 x 3 dense); save the one you want"),
    (mat(Problem={"A": SPARSE}, M=DENSE), "several matrices (Problem.A: 2 x 3 sparse, M:"),
    (mat(note="hi", b=[1.0, 2]), "no matrix, only b: 1 x 2 dense, note: 1 x 2 text; save"),
    (mat(T=np.ones((2, 2, 2))), "no matrix, only T: 2 x 2 x 2 dense"),
    (mat(), "no matrix, nor any other variable"),
    (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(384) + b"\x89HDF", "version 7.3, which is HDF5"),
    (b"# Created by Octave 9.2.0\n# name: A\n# type: matrix\n 1 2\n 3 4\n", "Octave's own text format"),
    (b"\x89HDF\r\n\x1a\n" + bytes(99), "HDF5 and Octave's own binary files are not read"),
    (mat(A=DENSE * np.nan), "variable A: the value at index 0 is nan"),
    (mat("v4", A=SPARSE * np.inf), "variable A: the value at index 0 is inf"),
    (sparse_by_hand(values=(1, np.inf)), "the value at index 1 is inf"),
    (sparse_by_hand(rows=(0, 2)), "row index 2 is out of range"),
    (sparse_by_hand(pointers=(0, 9, 2)), "indptr decreases"),
    (sparse_by_hand(rows=(0, 0), pointers=(0, 2, 2), values=(1e308, 1e308)), "add up to a value that is not finite"),
    (sparse_by_hand(shape=(2**31 - 1, 2)), f"claims {2**31 - 1} rows but holds only 2"),
    (by_hand(6, (10**6, 10**6), (9, np.ones(4))), "damaged"),
    (by_hand(6, (2, 2), (14, np.ones(4))), "the numbers of a variable have an unknown type"),
    (by_hand(1, (2**31 - 1, 2**31 - 1)), "no matrix, only A: 2147483647 x 2147483647 cell"),
    (version_4_sparse([[3, 1, 5], [2, 2, 0]]), "row index 3 is out of range for 2 rows"),
    (version_4_sparse([[1, 1.5, 5], [2, 2, 0]]), "column index 1.5 is out of range"),
    (version_4_sparse([[1, 1, 5], [2, 1e9, 0]]), f"claims {10**9} columns"),
    (struct.pack("<5i", 0, 10**9, 10**9, 0, 2) + b"A\0" + bytes(64), "cut short"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_refusals_say_why(saved, content, cause):
    with pytest.raises(ValueError, match=r"file: .*" + re.escape(cause)):
        read_matrix(saved(content))


def test_compressed_variables_count_towards_the_limit(saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 20_000)
    assert read_matrix(saved(mat("v7", A=DENSE, u=np.zeros(2000)))).shape == (2, 3)
    with pytest.raises(ValueError, match="unpacks to more than the limit"):
        read_matrix(saved(mat("v7", A=DENSE, u=np.zeros(2000), v=np.zeros(2000))))
    endless = zlib.compress(mat(A=DENSE)[128:] + bytes(10**6))
    with pytest.raises(ValueError, match="does not have its stated size"):
        read_matrix(saved(mat() + struct.pack("<II", 15, len(endless)) + endless))


def test_the_number_of_variables_is_capped(saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OBJECTS", 2)
    with pytest.raises(ValueError, match="more than the limit of 2 variables"):
        read_matrix(saved(mat(A=DENSE, m=1, n=2)))


@pytest.mark.parametrize(
    "content",
    [mat("v4", A=SPARSE), mat("v4", A=DENSE * 1j), mat(s={"A": SPARSE * 1j}), mat(A=DENSE), mat("v7", A=SPARSE)],
    ids=["v4 sparse", "v4 dense", "struct", "dense", "compressed"],
)
def test_a_cut_file_is_refused_and_a_damaged_one_does_no_harm(saved, monkeypatch, content):
    monkeypatch.setattr(limits, "MAX_EMPTY_ROWS", 1000)
    for position in range(len(content)):
        with pytest.raises(ValueError, match="file: "):
            read_matrix(saved(content[:position]))
        for flipped in 0x04, 0x81:
            try:
                A = read_matrix(
                    saved(content[:position] + bytes([content[position] ^ flipped]) + content[position + 1 :])
                )
            except ValueError as error:
                assert str(error).isprintable()
                continue
            check_structure(sp.csr_array(A))
            assert np.isfinite(dense(A)).all()


def test_files_that_matlab_wrote_equal_what_scipy_reads():
    folder = Path(scipy.io.__file__).parent / "matlab" / "tests" / "data"
    paths = [path for name in ("testsparse*", "testmatrix*", "logical_sparse*") for path in folder.glob(f"{name}.mat")]
    if not paths:
        pytest.skip("SciPy is installed without its test files")
    for path in paths:
        (expected,) = (value for name, value in scipy.io.loadmat(path, spmatrix=False).items() if name[0] != "_")
        assert np.array_equal(dense(read_matrix(path)), dense(expected)), path.name
