import os
import re

import numpy as np
import pytest
import scipy.io

from itersolve.io import check_writable, limits, read_vector, write_vector

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        (tmp_path / "b.csv").write_bytes(content.encode())
        return read_vector(tmp_path / "b.csv")

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        "1.5\n-0.25\n30\n",
        "\ufeffLoad case 7\r\n\r\nforce, kN\r\n1.5\r\n\r\n-0.25\r\n3.0D+01",
        "# made by hand\n1.5\n% note\n−0.25\n30\n# end\n",
        "1.5 -0.25 30",
        "1.5, -0.25, 30,\n",
        "a;b;c\n1,5;-0,25;30\n",
        "1,5\n-0,25\n30\n",
        "Kraft\n1,5\n-0,25\n30,0\n",
        '"force"\n"1,5"\n"-0,25"\n"30"\n',
        "sep=;\nTitle;;\n;;\n;1,5;\n;-0,25;\n;;\n;30;\n",
        "node,force\n1,1.5\n2,-0.25\n3,30\n",
        "node\tforce\n1\t1,5\n2\t-0,25\n3\t30\n",
        "0.0e+00 1.5\n1.0e+00 -0.25\n2.0e+00 30\n",
        ",0\n0,1.5\n1,-0.25\n2,30\n",
        "%%MatrixMarket matrix array real general\n1 3\n1.5\n-0.25\n30\n",
        "%%MatrixMarket matrix coordinate real general\n3 1 3\n3 1 30\n1 1 1.5\n2 1 -0.25\n",
    ],
)
def test_spellings_of_one_vector(read, content):
    b = read(content)
    assert b.dtype == np.float64
    assert b.tolist() == [1.5, -0.25, 30]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("7", [7]),
        ("1,2,3", [1, 2, 3]),
        ("i,b\n1,5\n2,7\n", [5, 7]),
        (" (1.0e+00-2.0e+00j)\n3\n", [1 - 2j, 3]),
        ("1-2i\n3i\n", [1 - 2j, 3j]),
        ("# single precision\n0.1\n", [0.1]),
    ],
)
def test_other_vectors(read, content, expected):
    assert read(content).tolist() == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("force\n", "no line begins with a number"),
        ("1,5\n2,7\n", "line 1: '1,5' may be one number with a decimal comma, or two"),
        ("b\n12\n1,234\n", "line 3: the comma in '1,234' may mark decimals or thousands"),
        ("1,5;\n2.500;\n", "line 1: '1,5' has a comma, but line 2 has a point"),
        ("0.5 1\n0.7 2\n", "line 1: '0.5 1' has 2 fields"),
        ("node,force\n1,1.5\n2,2.5\nTotal,4\n", "line 4: 'Total,4' does not go on with the numbering"),
        ("1;2.5\n2;3.5\n4;1\n", "line 3: '4;1' does not go on with the numbering"),
        ("1;\n;2\n5;\n", "not all in the same column"),
        ("1;2.5\n2;\n", "line 2: a value is missing"),
        ("1.5,,2.5", "line 1: a value is missing"),
        ("node,force\n1,\n2,\n", "line 2: the rows are numbered, but their values are missing"),
        ("b\n#DIV/0!\n2\n", "line 2: '#DIV/0!' is not a number"),
        ("nan\n2\n", "line 1: 'nan' is not finite"),
        ("1.5 kN\n2 kN\n", "line 1: '1.5 kN' has 2 fields"),
        ("1\n2\nsum\n", "line 3: 'sum' is not a number"),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n3\n", "the shape is (2, 2)"),
    ],
)
def test_doubtful_vectors_are_refused(read, content, cause):
    with pytest.raises(ValueError, match=r"b\.csv: .*" + re.escape(cause)):
        read(content)


def test_text_size_is_capped(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_VECTOR_CHARACTERS", 10)
    with pytest.raises(ValueError, match="a text vector is limited"):
        read("1\n" * 6)


@pytest.mark.parametrize("suffix", [".mtx", ".npy", ".TXT"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_written_vectors_read_back_to_the_same_bits(tmp_path, suffix, dtype):
    info = np.finfo(dtype)
    random = np.frombuffer(np.random.default_rng(0).bytes(8000), info.dtype)
    edges = np.array([-0.0, -0.0, 0.0, -0.0, -0.0, 0.0, info.max, info.smallest_subnormal], info.dtype)
    x = np.concatenate([edges, random[np.isfinite(random)][:500]]).view(dtype)
    write_vector(tmp_path / f"x{suffix}", x)
    back = read_vector(tmp_path / f"x{suffix}")
    assert back.dtype == dtype
    assert back.tobytes() == x.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_and_scipy_read_what_is_written(tmp_path, dtype):
    x = np.array([0.1, -2e-20] if np.dtype(dtype).kind == "f" else [0.1 - 3j, 2e-20j], dtype)
    for name in "x.mtx", "x.npy", "x.txt":
        write_vector(tmp_path / name, x[:, None])
    assert np.array_equal(scipy.io.mmread(tmp_path / "x.mtx", spmatrix=False), x[:, None])
    assert np.array_equal(np.load(tmp_path / "x.npy"), x)
    assert np.array_equal(np.loadtxt(tmp_path / "x.txt", dtype), x)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    write_vector(tmp_path / "x.txt", [1.0])
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_vector(tmp_path / "x.txt", [2.0])
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("x.txt", "1.0\n")]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_replacing_keeps_links_and_permissions(tmp_path):
    (tmp_path / "x.txt").touch(mode=0o600)
    (tmp_path / "link.txt").symlink_to("x.txt")
    write_vector(tmp_path / "link.txt", [2.0])
    assert (tmp_path / "x.txt").read_text() == "2.0\n"
    assert (tmp_path / "x.txt").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("x", "cause"), [(np.eye(2), "shape"), ([], "shape"), ([np.inf], "not finite")])
def test_what_could_not_be_read_back_is_not_written(tmp_path, x, cause):
    with pytest.raises(ValueError, match=cause):
        write_vector(tmp_path / "x.txt", x)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "cause"), [("x.xlsx", "must end in"), ("absent/x.npy", "there is no folder"), ("d.npy", "it is a folder")]
)
def test_unwritable_paths_are_refused(tmp_path, name, cause):
    (tmp_path / "d.npy").mkdir()
    with pytest.raises(ValueError, match=cause):
        check_writable(tmp_path / name)
