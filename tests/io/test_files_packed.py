import gzip
import io
import os
import tarfile
import zipfile

import numpy as np
import pytest
import scipy.sparse as sp

from itersolve.io import limits, read_matrix, read_vector

MATRIX = b"%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 3\n2 1 4\n"
RHS = b"%%MatrixMarket matrix array real general\n2 1\n5\n6\n"
VALUES = [[3, 0], [4, 0]]
DENSE = np.array([[1.0, 0, 2, 0], [0, 3, 0, 4]])


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def written(save, *args, **kwargs):
    buffer = io.BytesIO()
    save(buffer, *args, **kwargs)
    return buffer.getvalue()


def csr_npz(**changes):
    arrays = {"format": b"csr", "shape": [2, 2], "data": [3.0, 4.0], "indices": [0, 0], "indptr": [0, 1, 2]} | changes
    return written(np.savez, **{name: array for name, array in arrays.items() if array is not None})


@pytest.mark.parametrize("module", ["gzip", "bz2", "lzma"])
def test_compression_is_found_by_content(saved, module):
    packed = pytest.importorskip(module).compress(MATRIX)
    assert read_matrix(saved(packed)).toarray().tolist() == VALUES
    assert read_matrix(saved(gzip.compress(packed))).toarray().tolist() == VALUES
    with pytest.raises(ValueError, match="truncated"):
        read_matrix(saved(packed[:-12]))
    with pytest.raises(ValueError, match=r"damaged|checksum"):
        read_matrix(saved(packed[:20] + bytes(8) + packed[28:]))


@pytest.mark.parametrize("pack", [tarred, zipped])
def test_an_archive_gives_its_matrix_and_its_right_hand_side(saved, tmp_path, pack):
    path = saved(pack({"w/._w.mtx": b"\0", "w/w_b.mtx": RHS, "w/w.mtx": MATRIX, "../notes.txt": b"hello"}))
    assert read_matrix(path).toarray().tolist() == VALUES
    assert read_vector(path).tolist() == [5, 6]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("pack", [tarred, zipped])
def test_an_archive_without_one_clear_matrix_is_refused(saved, pack):
    with pytest.raises(ValueError, match=r"holds 2 \.mtx files"):
        read_matrix(saved(pack({"mass.mtx": MATRIX, "stiffness.mtx": MATRIX})))
    with pytest.raises(ValueError, match=r"holds no \.mtx file"):
        read_matrix(saved(pack({"notes.txt": b"hello"})))


def test_the_checksum_after_an_archive_is_verified(saved):
    packed = tarred({"w.mtx": MATRIX})
    with pytest.raises(ValueError, match="checksum"):
        read_matrix(saved(packed[:-8] + bytes(4) + packed[-4:]))


@pytest.mark.parametrize("pack", [gzip.compress, lambda c: tarred({"w.mtx": c}), lambda c: zipped({"w.mtx": c})])
def test_unpacked_size_is_capped(saved, monkeypatch, pack):
    path = saved(pack(MATRIX + b"\n" * 50_000))
    assert read_matrix(path).toarray().tolist() == VALUES
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 20_000)
    with pytest.raises(ValueError, match="unpacks to more than the limit"):
        read_matrix(path)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_a_pipe_can_be_read():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(MATRIX))
    os.close(writing)
    assert read_matrix(f"/dev/fd/{reading}").toarray().tolist() == VALUES
    os.close(reading)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.parametrize(
    ("stored", "read"), [("float32", "float32"), ("int8", "float64"), ("complex128", "complex128")]
)
def test_npz_of_every_format(saved, format, stored, read):
    A = read_matrix(saved(written(sp.save_npz, sp.csr_array(DENSE.astype(stored)).asformat(format))))
    assert isinstance(A, sp.csr_array)
    assert A.dtype == read
    assert np.array_equal(A.toarray(), DENSE)


def test_a_far_diagonal_does_not_wrap_into_the_matrix(saved):
    content = written(np.savez, format="dia", shape=[2, 2], data=[[1.0, 2.0], [7.0, 7.0]], offsets=[0, 2**32 + 1])
    assert read_matrix(saved(content)).toarray().tolist() == [[1, 0], [0, 2]]


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_dense_numpy_files(saved, save):
    A = read_matrix(saved(written(save, np.asfortranarray(DENSE.astype(">f8")))))
    assert A.dtype == np.float64
    assert np.array_equal(A, DENSE)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"indices": [0, 2]}, "column index 2 is out of range"),
        ({"indices": [0, 0.5]}, "indices must hold integers"),
        ({"indptr": [0, 9, 2]}, "indptr decreases"),
        ({"indptr": None}, "lacks its array 'indptr'"),
        ({"data": [1.0, np.nan]}, "not finite"),
        ({"data": [1e308, 1e308], "indptr": [0, 2, 2]}, "add up to a value that is not finite"),
        ({"data": ["a", "b"]}, "not numbers"),
        ({"data": np.array([1, None])}, "pickled objects"),
        ({"shape": [2, 10**13]}, f"claims {10**13} columns"),
        ({"shape": [2.0, 2.0]}, "shape must be two whole numbers"),
        ({"format": "lil"}, "format 'lil' is unknown"),
        ({"format": None}, "not a matrix written by"),
    ],
)
def test_malformed_npz_is_refused(saved, changes, cause):
    with pytest.raises(ValueError, match=cause):
        read_matrix(saved(csr_npz(**changes)))


def test_an_npy_header_is_not_believed(saved):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
    with pytest.raises(ValueError, match="holds only 16"):
        read_vector(saved(written(np.lib.format.write_array_header_1_0, header) + bytes(16)))


@pytest.mark.parametrize(
    "content",
    [gzip.compress(MATRIX), tarred({"w.mtx": MATRIX}), zipped({"w.mtx": MATRIX}), csr_npz()],
    ids=["gzip", "tar", "zip", "npz"],
)
def test_any_damaged_byte_gives_the_right_matrix_or_a_value_error(saved, content):
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 0x81
        try:
            A = read_matrix(saved(damaged))
        except ValueError:
            continue
        assert A.toarray().tolist() == VALUES
