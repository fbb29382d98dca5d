import gzip
import re

import numpy as np
import pytest
import scipy.sparse as sp

from itersolve.io import limits, read_matrix, read_vector
from itersolve.sparse.structure import check_structure

pytestmark = pytest.mark.filterwarnings("error")
MAT, VEC, INDEX_SET, BAG = 1211216, 1211214, 1211218, 1211219
SPARSE = sp.csr_array([[0.1, 0, 2], [0, -3, 4]])


def record(integers, scalars=(), index_bytes=4):
    scalars = np.asarray(scalars)
    return np.array(integers, f">i{index_bytes}").tobytes() + scalars.astype(scalars.dtype.newbyteorder(">")).tobytes()


def petsc(*objects, index_bytes=4):
    def integers(A):
        if sp.issparse(A):
            return [MAT, *A.shape, A.nnz, *np.diff(A.indptr), *A.indices]
        return [VEC, len(A)] if A.ndim == 1 else [MAT, *A.shape, -1]

    return b"".join(record(integers(A), A.data if sp.issparse(A) else A, index_bytes) for A in objects)


@pytest.mark.parametrize("index_bytes", [4, 8])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
def test_every_build_of_petsc(saved, index_bytes, dtype):
    random = np.random.default_rng(0)
    full = random.standard_normal((7, 5, 2)) @ [1, 1j if "c" in dtype else 0]
    full = full.astype(dtype)
    A, b, x0 = sp.csr_array(np.triu(full, -2)), full[:, 0], full[0]
    path = saved(petsc(A, b, x0, index_bytes=index_bytes))
    read = read_matrix(path)
    assert isinstance(read, sp.csr_array)
    assert (read.dtype, read.indices.dtype, read.toarray().tolist()) == (dtype, np.int32, A.toarray().tolist())
    assert (read_vector(path).dtype, read_vector(path).tolist()) == (dtype, b.tolist())
    assert read_vector(path, guess=True).tolist() == x0.tolist()
    assert read_matrix(saved(petsc(full, index_bytes=index_bytes))).tolist() == full.tolist()
    assert read_vector(saved(petsc(full.ravel(), index_bytes=index_bytes))).tolist() == full.ravel().tolist()


def test_usual_values_are_never_taken_for_another_type(saved):
    random = np.random.default_rng(0)
    for length in [1, 2, 3, 5, 10, 30, 1000, 20_000]:
        noise, steps = random.standard_normal(length), np.arange(1.0, length + 1)
        doubles = [noise, noise * 1e12, noise * 1e-30, noise.astype("f4").astype("f8"), noise.round(2), steps]
        doubles += [
            1 / steps,
            steps * 10**7,
            np.exp(-(steps**2) / 1e3),
            np.resize([4, -1], length) * (length + 1.0) ** 2,
        ]
        others = [each.astype("f4") for each in doubles] + [each * (1 + 0.3j) for each in doubles]
        if length >= 30:
            others += [(noise + 1j * scale * noise[::-1]).astype("c8") for scale in (1, 1e-3)]
            others += [np.resize(values, length).astype("c8") for values in ([4 + 0.5j, -1 + 3j, 1 - 1j], [2j, -1])]
        for values in doubles + others:
            read = read_vector(saved(petsc(values)))
            assert (read.dtype, read.tobytes()) == (values.dtype, values.tobytes())


def test_index_sets_are_passed_over_and_rows_are_sorted(saved):
    unsorted = record([MAT, 1, 3, 3, 3, 2, 0, 2], [1.0, 2.0, 4.0])
    A = read_matrix(saved(record([INDEX_SET, 2, 1, 0]) + unsorted + petsc(np.ones(1))))
    assert (A.indices.tolist(), A.data.tolist()) == ([0, 2], [2, 5])


QUADRUPLE_THIRDS = record([MAT, 2, 1, -1]) + 2 * (b"\x3f\xfd" + 14 * b"\x55")
REFUSALS = [
    (petsc(SPARSE, np.eye(2)), "several matrices (a Mat of 2 x 3, a Mat of 2 x 2); write the one you want"),
    (petsc(np.ones(4)), "no matrix, only a Vec of 4"),
    (petsc(SPARSE) + record([BAG, 9, 9]), f"a PETSc object of class {BAG}"),
    (petsc(SPARSE * np.nan), "the value at index 0 is nan"),
    (petsc(SPARSE)[:-3], "a Mat of 2 x 3 with 4 values, but the bytes that follow do not fit"),
    (petsc(SPARSE, np.ones(2))[:-1], "a Vec of 2 with 2 values"),
    (petsc(SPARSE)[:10], "ends within the header"),
    (petsc(sp.csr_array(np.eye(4)))[:-16], "half of the double-precision values"),
    (petsc(sp.csr_array(np.random.default_rng(0).random((8, 8))))[:-256], "half of the double-precision values"),
    (petsc(np.complex64([[4 + 0.5j, -1], [-1, 4 + 0.5j]])), "real in double precision or complex in single"),
    (QUADRUPLE_THIRDS, "quadruple precision"),
    (record([MAT, 2, -2, 0]), "its sizes are [2, -2, 0]"),
    (record([MAT, 1, 2, 1, 1, 2], [1.0]), "column index 2 is out of range"),
    (record([MAT, 1, 2, 1, 1, 2**32], [1.0], 8), f"column index {2**32} is out of range"),
    (record([MAT, 2, 2, 1, -1, 2, 0], [1.0]), "row 0 claims -1 of the 1 entries"),
    (record([MAT, 2, 2, 1, 1, 1, 0], [1.0]), "says 1 entries, but the rows' lengths add up to 2"),
    (record([MAT, 1, 1, 2, 2, 0, 0], [1e308, 1e308]), "add up to a value that is not finite"),
    (record([MAT, 1, 10**9, 1, 1, 0], [1.0]), f"claims {10**9} columns"),
    (record([MAT, 2**31, 1, 1], [], 8), "rows; the limit is"),
    (record([MAT, 9, 9, 2**32], [], 8), "stored entries; the limit is"),
    (record([MAT, 10**6, 10**6, -1], [1.0]), "may be cut short"),
    (gzip.compress(record([MAT, 10**6, 10**6, -1], [1.0])), "unpacks to more than the limit"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_refusals_say_why(saved, content, cause):
    with pytest.raises(ValueError, match=r"file: .*" + re.escape(cause)):
        read_matrix(saved(content))


def test_a_vector_must_be_clear(saved, monkeypatch):
    with pytest.raises(ValueError, match=r"several vectors \(a Vec of 2, a Vec of 3\)"):
        read_vector(saved(petsc(np.ones(2), np.ones(3))))
    with pytest.raises(ValueError, match="no right-hand side, only a Mat of 2 x 3"):
        read_vector(saved(petsc(SPARSE)))
    with pytest.raises(ValueError, match="no starting guess"):
        read_vector(saved(petsc(SPARSE, np.ones(2))), guess=True)
    monkeypatch.setattr(limits, "MAX_OBJECTS", 2)
    with pytest.raises(ValueError, match="more than the limit of 2 objects"):
        read_vector(saved(petsc(SPARSE, np.ones(2), np.ones(3))))


@pytest.mark.parametrize("index_bytes", [4, 8])
def test_a_cut_file_is_refused_and_a_damaged_one_does_no_harm(saved, monkeypatch, index_bytes):
    monkeypatch.setattr(limits, "MAX_EMPTY_ROWS", 1000)
    content = petsc(SPARSE.ceil(), index_bytes=index_bytes)
    for position in range(len(content)):
        with pytest.raises(ValueError, match="file: "):
            read_matrix(saved(content[:position]))
        try:
            A = read_matrix(saved(content[:position] + bytes([content[position] ^ 0x81]) + content[position + 1 :]))
        except ValueError:
            continue
        check_structure(A)
        assert np.isfinite(A.data).all()
