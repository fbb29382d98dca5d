import csv
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from itersolve.io import limits, read_matrix, text

BANNER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = BANNER + "2 3 3\n1 1 12.5\n2 1 -0.5\n2 3 7\n"
VALUES = [[12.5, 0, 0], [-0.5, 0, 7]]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content):
        (tmp_path / "a.mtx").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_matrix(tmp_path / "a.mtx")

    return write_and_read


def market(kind, body):
    return f"%%MatrixMarket matrix {kind}\n" + body.replace("/", "\n") + "\n"


def dense(A):
    return A.toarray() if sp.issparse(A) else A


def test_a_coordinate_file_gives_canonical_csr(read):
    A = read(BANNER + "2 2 4\n1 2 1\n1 1 0\n1 2 2\n2 1 5\n")
    assert isinstance(A, sp.csr_array)
    assert A.indices.dtype == np.int32
    assert (A.indptr.tolist(), A.indices.tolist(), A.data.tolist()) == ([0, 2, 3], [0, 1, 0], [0, 3, 5])


SPELLINGS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf16": CLEAN.encode("utf-16"),
    "utf32": CLEAN.encode("utf-32"),
    "latin1": CLEAN.replace("\n2 3 3", "\n% Müller\n2 3 3").encode("latin-1"),
    "crlf": CLEAN.replace("\n", "\r\n") + "\x1a",
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(" ", "\t"),
    "unterminated": CLEAN.rstrip() + " ",
    "title": "\nWing, case 2\n" + CLEAN.upper()[1:],
    "comments": CLEAN.replace("\n", "\n\n% note\n"),
    "fortran": CLEAN.replace("12.5", "0.125+002").replace("-0.5", "-5.0D-01"),
    "float indices": CLEAN.replace("2 3 7", "2.0 3.0e0 +7."),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_one_matrix(read, name):
    assert read(SPELLINGS[name]).toarray().tolist() == VALUES


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("coordinate real general", "2 1 0", [[0], [0]]),
        ("coordinate pattern symmetric", "2 2 2/1 1/2 1", [[1, 1], [1, 0]]),
        ("coordinate integer skew-symmetric", "2 2 1/2 1 3", [[0, -3], [3, 0]]),
        ("coordinate real skew-symmetric", "2 2 2/2 1 3/1 2 -3", [[0, -3], [3, 0]]),
        ("coordinate complex symmetric", "2 2 1/2 1 1 2", [[0, 1 + 2j], [1 + 2j, 0]]),
        ("coordinate complex hermitian", "2 2 1/1 2 1 2", [[0, 1 + 2j], [1 - 2j, 0]]),
        ("coordinate complex hermitian", "2 2 2/1 2 1 2/2 1 1 -2", [[0, 1 + 2j], [1 - 2j, 0]]),
        ("coordinate real symmetric", "2 2 3/2 1 1/2 1 2/1 2 3.0000000000000004", [[0, 3], [3, 0]]),
        ("coordinate real symmetric", "3 3 3/2 1 4/1 3 5/2 2 6", [[0, 4, 5], [4, 6, 0], [5, 0, 0]]),
        ("array real general", "2 3/1/2/3/4/5/6", [[1, 3, 5], [2, 4, 6]]),
        ("array real symmetric", "3 3/1/2/3/4/5/6", [[1, 2, 3], [2, 4, 5], [3, 5, 6]]),
        ("array integer skew-symmetric", "3 3/1/2/3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("array complex hermitian", "2 2/1 0/2 3/4 0", [[1, 2 - 3j], [2 + 3j, 4]]),
    ],
)
def test_fields_and_symmetries(read, kind, body, expected):
    A = read(market(kind, body))
    assert isinstance(A, np.ndarray if "array" in kind else sp.csr_array)
    assert A.dtype == (np.complex128 if "complex" in kind else np.float64)
    assert dense(A).tolist() == expected


REFUSALS = [
    (" \n", "the file is empty"),
    ("<html>Not found</html>", "HTML page"),
    (CLEAN.removeprefix(BANNER), "no %%MatrixMarket banner"),
    (BANNER + "% only a comment", "ends before"),
    (CLEAN.replace(" general", ""), "line 1: the banner needs four words"),
    (CLEAN.replace("real", "rational"), "line 1: the banner's field is 'rational'"),
    (CLEAN.replace("general", "symmetric"), "line 2: a symmetric matrix must be square"),
    (CLEAN.replace("2 3 3", "2 -3 3"), "line 2: expected the numbers of rows, columns and entries"),
    (CLEAN.replace("2 3 3", "2 3 2"), "says 2 entries, but the file holds 3"),
    (CLEAN.replace("2 3 3", f"2 3 {10**9}"), f"says {10**9} entries, but the file holds 3"),
    (CLEAN.replace("2 3 3", f"2 {10**15} 3"), f"claims {10**15} columns but holds only 3"),
    (CLEAN.replace("real", "integer"), "line 3: the header says integer, but the value is 12.5"),
    (CLEAN.replace("real", "pattern"), "line 3: the header says pattern"),
    (CLEAN.replace("real", "complex"), "line 3: 3 fields"),
    (CLEAN.replace("-0.5", "-0,5"), "line 4: '-0,5' has a decimal comma"),
    (CLEAN.replace("2 1 -0.5", "2, 1, -0.5"), "line 4: fields are separated by commas"),
    (CLEAN.replace("-0.5", "1_0"), "line 4: '1_0' is not a number"),
    (CLEAN.replace("-0.5", "\x1b[2J"), r"line 4: '\x1b[2J' is not a number"),
    (CLEAN.replace("-0.5", "1e400"), "line 4: 1e400 is not finite"),
    (CLEAN.replace("2 1 ", "2 0 "), "line 4: column index 0, but indices start at 1"),
    (CLEAN.replace("2 1 ", "1.5 1 "), "line 4: row index 1.5 is not a whole number"),
    (CLEAN.replace("2 3 7", "3 3 7"), "line 5: row 3, but the matrix has 2 rows"),
    (CLEAN.rstrip() + "e-", "line 5: '7e-' is not a number; the file may be cut short"),
    (CLEAN + "\0\0", "line 6: NUL bytes"),
    (market("coordinate real general", "1 1 2/1 1 1e308/1 1 1e308"), "add up to a value that is not finite"),
    (market("coordinate real symmetric", "3 3 2/3 2 1/2 3 2"), "entries (2,3) and (3,2) do not match"),
    (market("coordinate real skew-symmetric", "2 2 1/2 2 1"), "line 3: skew-symmetric, but row 2"),
    (market("array pattern general", "1 1"), "cannot be pattern"),
    (market("array real general", "1000000 1000000/1"), f"calls for {10**12} values"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_refusals_name_file_line_and_cause(read, content, cause):
    with pytest.raises(ValueError, match=r"a\.mtx: .*" + re.escape(cause)):
        read(content)


def test_values_and_line_numbers_hold_across_blocks(read, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 50)
    content = BANNER + "% padding\n" * 20 + "99 99 99\n" + "".join(f"{i} {i} {i}.5\r\n\n" for i in range(1, 100))
    assert np.array_equal(read(content).toarray(), np.diag(np.arange(1, 100) + 0.5))
    for wrong in "80 80 x", "80 100 1":
        with pytest.raises(ValueError, match="line 181: "):
            read(content.replace("80 80 80.5", wrong))


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 100)
    monkeypatch.setattr(limits, "MAX_LINE_CHARACTERS", 1000)
    with pytest.raises(ValueError, match="line 6: longer than the limit"):
        read(CLEAN + "1" * 2000)


def test_outside_files_are_read_or_refused_as_listed(data):
    clean = scipy.io.mmread(data("files/clean.mtx"), spmatrix=False).toarray()
    cases = list(csv.DictReader(data("files/expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert cases
    for case in cases:
        path = data("files") / case["name"]
        if case["expected"].startswith("same"):
            assert np.array_equal(dense(read_matrix(path)), clean), path.name
        else:
            line = re.search(r"line \d+:", case["expected"])
            with pytest.raises(ValueError, match=re.escape(f"{path.name}: {line[0] if line else ''}")):
                read_matrix(path)


def test_published_matrices_equal_what_scipy_reads(data):
    paths = list(data("matrices").rglob("*.mtx*"))
    assert paths
    for path in paths:
        # SciPy cannot read this one.
        expected = [[1.3, 3.4], [3.4, 7.7]] if path.name == "fullrsa.mtx" else scipy.io.mmread(path, spmatrix=False)
        assert abs(read_matrix(path) - expected).max() == 0, path.name
