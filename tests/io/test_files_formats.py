"""What holds for every format: published samples, compression, archives and the command line."""

import csv
import gzip

import numpy as np
import pytest
import scipy.sparse as sp

from itersolve.cli import main
from itersolve.io import read_matrix, read_vector
from tests.io.test_files_boeing import FORMATS, boeing
from tests.io.test_files_matlab import mat
from tests.io.test_files_packed import RHS, tarred, zipped
from tests.io.test_files_petsc import petsc
from tests.sparse.test_limits import check_refusals, on_linux

A, B = sp.csr_array([[4.0, 1], [1, 3]]), np.array([2.0, -5])
SYSTEMS = {
    "w.rsa": boeing("RSA", (2, 2, 3), FORMATS, "1 3 4/1 2 2/4. 1. 3./2. -5.", "F 1").encode(),
    "w.mat": mat("v7", A=A, b=B),
    "old.mat": mat("v4", A=A, b=B),
    "w": petsc(A, B),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_every_format_may_be_packed(saved, name):
    packed = gzip.compress(SYSTEMS[name])
    for content in packed, tarred({f"w/{name}": SYSTEMS[name]}), zipped({"w/": b"", f"w/{name}.gz": packed}):
        assert read_matrix(saved(content)).toarray().tolist() == A.toarray().tolist()
        assert read_vector(saved(content)).tolist() == B.tolist()
    with pytest.raises(ValueError, match="checksum"):
        read_matrix(saved(packed[:-8] + bytes(4) + packed[-4:]))
    with pytest.raises(ValueError, match="truncated"):
        read_matrix(saved(packed[:-12]))


def test_suitesparse_keeps_a_dense_right_hand_side_in_matrix_market(saved):
    path = saved(tarred({"w/w.rb": SYSTEMS["w.rsa"], "w/w.txt": b"notes", "w/w_b.mtx": RHS}))
    assert read_matrix(path).toarray().tolist() == A.toarray().tolist()
    assert read_vector(path).tolist() == [5, 6]


def test_only_a_spreadsheet_is_told_to_become_csv(saved):
    with pytest.raises(ValueError, match=r"spreadsheet .* CSV"):
        read_vector(saved(zipped({"[Content_Types].xml": b"", "xl/workbook.xml": b""})))
    for members in {"k.rua": b"", "m.rua": b""}, {"k.dat": b"", "m.dat": b""}:
        with pytest.raises(ValueError, match="unpack it and name the one you want") as refusal:
            read_matrix(saved(tarred(members)))
        assert "CSV" not in str(refusal.value)


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_command_solves_a_system_from_one_file(saved, tmp_path, uncompiled, name):
    path, out = str(saved(SYSTEMS[name])), str(tmp_path / "x.npy")
    assert main(["solve", path, "--rhs", path, "--out", out, "--device", "cpu", "--method", "cg"]) == 0
    assert np.load(out) == pytest.approx([1, -2])


@on_linux
def test_files_that_unpack_without_end_are_refused_under_a_cap(tmp_path):
    for name, content in SYSTEMS.items():
        endless = gzip.compress(b"1 1\n" * 2**18 if name == "w.rsa" else bytes(2**20)) * 1024
        (tmp_path / name).write_bytes(gzip.compress(content) + endless)
    (tmp_path / "w.mtx").write_text("%%MatrixMarket matrix coordinate real general\n9 9 4000000000\n1 1 1\n")
    causes = {
        "run('w.rsa')": "line 10: the file goes on after",
        "run('w.mat')": "a variable does not begin where the last one ends",
        "run('old.mat')": "a variable has no header",
        "run('w')": "the bytes that follow do not fit",
        "run('w.mtx')": "says 4000000000 entries, but the file holds 1",
    }
    check_refusals(tmp_path, causes)


def test_published_samples_have_their_checksums(data, saved):
    samples = list(csv.DictReader(data("formats/index.tsv").read_text().splitlines(), delimiter="\t"))
    assert samples
    for sample in samples:
        path = data(f"formats/{sample['name']}")
        if sample["name"] == "young3c.csa":  # it is not symmetric
            with pytest.raises(ValueError, match="do not match; if both are right, the header should say CUA"):
                read_matrix(path)
            path = saved(path.read_text().replace("\nCSA", "\nCUA"))
        read = read_matrix(path)
        assert (*read.shape, read.nnz) == tuple(int(sample[size]) for size in ("rows", "cols", "nonzeros"))
        assert read.sum() == pytest.approx(complex(sample["sum_of_entries"]), rel=1e-10)
        assert np.linalg.norm(read.data) == pytest.approx(float(sample["frobenius_norm"]), rel=1e-10)


def test_a_published_right_hand_side(data):
    b = read_vector(data("formats/illc1033.rra"))
    assert (len(b), b[-1]) == (1033, -2.917049148e01)
