import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from itersolve.io import fortran_numbers, read_matrix, read_vector, text

pytestmark = pytest.mark.filterwarnings("error")


def boeing(type, sizes, formats, body, sides=None):
    """Slashes in `body` end its lines. The line counts are wrong, as they often are."""
    counts = "".join(f"{count:14}" for count in (3, 1, 1, 1, int(sides is not None)))
    header = [f"{'A title':72}KEY", counts, f"{type:14}" + "".join(f"{size:14}" for size in sizes), formats]
    return "\n".join(header + [sides] * (sides is not None) + body.split("/")) + "\n"


def with_values(format, values):
    return boeing("RRA", (2, 3, 3, 0), f"(4I1)           (3I1)           {format}", f"1334/122/{values}")


CLEAN = with_values("(2E10.3)", " 1.250E+01-5.000E-01/ 7.000E+00")
VALUES = [[12.5, 0, 0], [-0.5, 0, 7]]
FORMATS = "(8I3) (8I3) (8F5.1) (8F5.1)"


@pytest.mark.parametrize(
    ("format", "values"),
    [
        ("(3D10.3)", " 0.125D+02-0.500D+00 0.700D+01"),
        ("(1P,3D10.3)", " 1.250D+01-5.000D-01 7.000D+00"),
        ("(1p3e9.3)", "1.250e+01-5.00e-017.000e+00"),
        ("(3E10.3)", " 0.125+002-0.500+000 .7000+001"),
        ("(3E10.3)", " 0.125E 02-0.500E 00 0.700E 01"),
        ("(3E11.3)", "  0.125E 02 -0.500E 00  0.700E 01"),
        ("(3ES11.3E3)", " 1.250E+001-5.000E-001 7.000E+000"),
        ("(2P,3F6.1)", "1250.0 -50.0 700.0"),
        ("(-1P3F5.2)", " 1.25-0.05 0.70"),
        ("(3F4.1)", "12.5-0.5 7.0"),
        ("(3G10.3)", "  12.5    -0.500      7.00    "),
        ("(2E11.3)", "  1.250E+01 -5.000E-01  00000007/  7.000E+00             00000008"),
        ("(2E11.3)", "12.5 -0.5 7.0"),
        ("(1P3G10.3)", "  12.5    -0.500     7.000E+00"),
        ("( 1P, 2(1X, E10.3) )", "  1.250E+01 -5.000E-01/  7.000E+00"),
        ("(E10.3,2E11.3)", " 0.125E+02 -0.500E+00  0.700E+01"),
        ("(3E25.16)", "12.5 -0.5 7.0"),
        ("(3E25.16)", "12.5/-0.5/7.0"),
        ("(3E5.1)", "1.2500E+01\t-5.0000E-01\t7.0000E+00"),
        ("(2E10.3)", " 1.250E+01-5.000E-01/ 7.000E+00   00E-01"),
        ("(3E10.3)", " 1.250E+01-5.000E-01 7.000E+00  CARD0007"),
    ],
)
def test_fortran_formats(saved, format, values):
    A = read_matrix(saved(with_values(format, values)))
    assert isinstance(A, sp.csr_array)
    assert (A.dtype, A.indices.dtype, A.toarray().tolist()) == (np.float64, np.int32, VALUES)


SPELLINGS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf16": CLEAN.encode("utf-16"),
    "latin1": CLEAN.replace("title", "Müller").encode("latin-1"),
    "crlf": CLEAN.replace("\n", "\r\n") + "\x1a",
    "unterminated": CLEAN.rstrip(),
    "cards": "".join(f"{line:80}\n" for line in CLEAN.splitlines()),
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "comments": CLEAN.replace("\n", "\n% note\n") + "End of data\n",
    "more titles": "Wing\n1 2 3\n" + CLEAN,
    "no title": CLEAN.partition("\n")[2],
    "Rutherford-Boeing": CLEAN.lower().replace("1             0\n", "1\n"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_one_matrix(saved, name):
    assert read_matrix(saved(SPELLINGS[name])).toarray().tolist() == VALUES


@pytest.mark.parametrize(
    ("type", "sizes", "body", "expected"),
    [
        ("RUA", (2, 2, 0), "1 1 1", [[0, 0], [0, 0]]),
        ("RUA", (2, 2, 3), "1 4 4/2 1 2/1. 2. 3.", [[2, 0], [4, 0]]),
        ("RSA", (2, 2, 2), "1 3 3/1 2/1. 2.", [[1, 2], [2, 0]]),
        ("RSA", (2, 2, 2), "1 2 3/1 1/1. 2.", [[1, 2], [2, 0]]),
        ("RSA", (2, 2, 2), "1 2 3/2 1/2. 2.", [[0, 2], [2, 0]]),
        ("RZA", (2, 2, 1), "1 2 2/2/3.", [[0, -3], [3, 0]]),
        ("CSA", (2, 2, 1), "1 2 2/2/1. 2.", [[0, 1 + 2j], [1 + 2j, 0]]),
        ("CHA", (2, 2, 1), "1 2 2/2/1. 2.", [[0, 1 - 2j], [1 + 2j, 0]]),
        ("PSA", (2, 2, 2), "1 3 3/1 2", [[1, 1], [1, 0]]),
        ("qra", (1, 2, 1), "1 1 2/1", [[0, 1]]),
        ("RUE", (3, 2, 4, 8), "1 3 5/1 2 3 2/1. 2. 3. 4. 5. 6. 7. 8.", [[1, 3, 0], [2, 12, 6], [0, 7, 5]]),
        ("RSE", (3, 2, 5, 9), "1 4 6/1 2 3 2 1/1. 2. 3. 4. 5. 6. 7. 8./9.", [[10, 10, 3], [10, 11, 5], [3, 5, 6]]),
        ("CHE", (2, 1, 2, 3), "1 3/2 1/1. 0. 2. 3. 4. 0.", [[4, 2 + 3j], [2 - 3j, 1]]),
    ],
)
def test_types(saved, type, sizes, body, expected):
    A = read_matrix(saved(boeing(type, sizes, FORMATS, body)))
    assert A.has_canonical_format
    assert (A.dtype, A.toarray().tolist()) == (complex if type[0] == "C" else float, expected)


def test_integer_values_that_touch(saved):
    A = read_matrix(saved(boeing("ira", (1, 3, 3), "(4I1) (3I1) (3I2)", "1234/111/12-3 4")))
    assert A.toarray().tolist() == [[12, -3, 4]]


def test_what_scipy_writes_reads_to_the_same_bits_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_BYTES", 500)
    monkeypatch.setattr(fortran_numbers, "_BATCH", 20)
    random = np.random.default_rng(0)
    A = sp.random_array((40, 40), density=0.2, format="csc", rng=random)
    A.data = random.standard_normal(A.nnz) * 10.0 ** random.integers(-90, 90, A.nnz)
    scipy.io.hb_write(tmp_path / "a", A)
    assert np.array_equal(read_matrix(tmp_path / "a").toarray(), A.toarray())
    (tmp_path / "a").write_text((tmp_path / "a").read_text().rstrip())
    assert np.array_equal(read_matrix(tmp_path / "a").toarray(), A.toarray())


REFUSALS = [
    (CLEAN.replace("RRA", "XRA"), "line 3: the Harwell-Boeing type XRA is unknown"),
    (CLEAN.replace("RRA", "RSA"), "line 3: a symmetric matrix must be square, not 2 x 3"),
    (CLEAN.replace("RRA", "RRE"), "line 3: a matrix of rectangular elements (RRE) is not read"),
    (CLEAN.replace("RRA", "CRA"), "calls for 6 real and imaginary parts of values, but the file holds 3"),
    (CLEAN.replace("RRA", "IRA"), "line 7: the header says integer, but the value is 1.250E+01"),
    (CLEAN.replace("RRA", "PRA"), "line 7: the file goes on after"),
    (CLEAN.partition("(4I1)")[0], "ends within its Harwell-Boeing header"),
    (CLEAN.replace("(2E10.3)", ""), "line 4: expected 3 Fortran formats"),
    (CLEAN.replace("2E10.3", "2A10"), "line 4: '(2A10)' is not a Fortran format"),
    (CLEAN.replace("2E10.3", "9999(9999(9999E10.3))"), "is not a Fortran format"),
    (CLEAN.replace("1334", "0223"), "line 5: pointer 0, but indices start at 1"),
    (CLEAN.replace("1334", "2334"), "the first pointer is 2, not 1"),
    (CLEAN.replace("1334", "1324"), "the pointers decrease after column 2"),
    (CLEAN.replace("1334", "1333"), "says 3 entries, but the pointers of its 3 columns cover 2"),
    (CLEAN.replace("1334", "1335"), "line 5: pointer 5, but the header says 3 entries"),
    (CLEAN.replace("122", "123"), "line 6: row index 3, but the matrix has 2 rows"),
    (CLEAN.replace("122", "1 2 1.5"), "line 6: row index 1.5 is not a whole number"),
    (CLEAN.replace(" 1.250", "1.250"), "line 7: it does not hold 2 numbers in the columns of (2E10.3)"),
    (CLEAN.replace(" 7.000E+00", "       NaN"), "line 8: NaN is not finite"),
    (CLEAN.replace("7.000E+00", "7.000+400"), "line 8: 7.000+400 is not finite"),
    (CLEAN.replace(" 7.000E+00", "*" * 10), "line 8: asterisks stand for a number that did not fit"),
    (CLEAN.replace("7.000", "7,000"), "line 8: '7,000E+00' has a decimal comma"),
    (CLEAN.replace("7.000", "7_000"), "line 8: '7_000E+00' is not a number"),
    (CLEAN.replace("01-5", "01;-5"), "line 7: it has commas or semicolons"),
    (CLEAN[:-2], "line 8: the last number stops short of its column"),
    (CLEAN + " 1.000E+00\n", "line 9: the file goes on after"),
    (with_values("(3E10.3)", "12.5 -0.5 1.0 7.0"), "line 7: the header calls for 3 values, but the file holds more"),
    (with_values("(3F5.1)", "  125   -5   70"), "line 7: 125 has no decimal point, and (3F5.1) would imply one"),
    (with_values("(1P3E10.3)", "12.5 -0.5 7.0"), "line 7: 12.5 has no exponent, and the P of (1P3E10.3) would"),
    (boeing("RUA", (2, -2, 1), FORMATS, "1"), "line 3: expected the numbers of rows, columns and entries"),
    (boeing("RUA", (2**31, 1, 1), FORMATS, "1 2/1/1."), "rows; the limit is"),
    (boeing("RUA", (9, 9, 2**32), FORMATS, "1"), "stored entries; the limit is"),
    (boeing("RUA", (10**9, 1, 1), FORMATS, "1 2/1/1."), f"claims {10**9} rows but holds only 1"),
    (boeing("RUA", (1, 10**9, 10**9), FORMATS, "1 2"), f"calls for {10**9 + 1} pointers, but the file holds 2"),
    (boeing("RUA", (1, 1, 2), "(2I2)(2I2)(2E9.1)", "1 3/1 1/1.e308 1.e308"), "add up to a value that is not finite"),
    (boeing("RZA", (2, 2, 1), FORMATS, "1 1 2/2/3."), "skew-symmetric, but row 2 has a nonzero diagonal entry"),
    (
        boeing("RSA", (2, 2, 2), FORMATS, "1 2 3/2 1/2. 3."),
        "do not match; if both are right, the header should say RUA",
    ),
    (boeing("PSE", (2, 1, 2), FORMATS, "1 3/1 2"), "the variables of finite elements (PSE), but none of their values"),
    (boeing("RUA", (1, 1, 1), FORMATS, "1 2/1/1./2.", "Q 1"), "line 5: expected the type (F or M)"),
    (boeing("RUA", (1, 1, 1), FORMATS, "1 2/1/1.", "F 1"), "calls for 1 values of right-hand sides"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSALS, ids=[cause for _, cause in REFUSALS])
def test_refusals_name_file_line_and_cause(saved, content, cause):
    with pytest.raises(ValueError, match=r"file: .*" + re.escape(cause)):
        read_matrix(saved(content))


def test_a_file_that_is_cut_anywhere_is_refused(saved):
    for length in range(len(CLEAN) - 1):
        with pytest.raises(ValueError, match="file: "):
            read_matrix(saved(CLEAN[:length]))


def test_right_hand_side_and_guess(saved):
    path = saved(boeing("RRA", (3, 2, 1), FORMATS, "1 2 2/1/9./1. 2. 3./4. 5./6. 7.", "FGX           1   0"))
    assert read_matrix(path).toarray().tolist() == [[9, 0], [0, 0], [0, 0]]
    assert read_vector(path).tolist() == [1, 2, 3]
    assert read_vector(path, guess=True).tolist() == [4, 5]


def supplement(kind, formats, body):
    return f"A title\n{kind}\n{formats}\n" + body.replace("/", "\n") + "\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (boeing("CUA", (2, 2, 1), FORMATS, "1 2 2/1/9. 0./1. 2. 3. 4.", "F 1"), [1 + 2j, 3 + 4j]),
        (boeing("RUA", (2, 2, 1), FORMATS, "1 2 2/1/9./1 2/2/5.", "MNN 1 1"), [0, 5]),
        (boeing("PUA", (2, 2, 1), "(8I3) (8I3)   (8F5.1)", "1 2 2/1/1. 2.", "F 1"), [1, 2]),
        (boeing("RSE", (2, 2, 3), FORMATS, "1 3 4/1 2 2/1. 1. 1. 1./3. 4. 5.", "M 1"), [3, 9]),
        (boeing("RRA", (2, 1, 1), FORMATS, "1 2/2/9."), [0, 9]),
        (supplement("rhsrd LOAD_1   r   3   1   3", "(2F4.1)", "11.012.0/13.0"), [11, 12, 13]),
        (supplement("estr           c   1   1   2", "(2F4.1)", " 1.0 2.0"), [1 + 2j]),
        (supplement("rhsrs LOAD 2   r   3   1   1", "(5I2) (5I2) (2F4.1)", " 1 2/ 3/ 7.0"), [0, 0, 7]),
    ],
)
def test_vectors(saved, content, expected):
    assert read_vector(saved(content)).tolist() == expected


@pytest.mark.parametrize(
    ("read", "content", "cause"),
    [
        (read_vector, CLEAN, "it holds a 2 x 3 matrix, but no right-hand side"),
        (read_vector, boeing("RUA", (2, 2, 1), FORMATS, "1 2 2/1/9./1. 2. 3. 4.", "F 2"), "the shape is (2, 2)"),
        (read_vector, supplement("ords  PERM i   2   1", "(5I2)", " 2 1"), "data of kind ords is not read"),
        (read_matrix, supplement("rhsrd LOAD r   1   1   1", "(2F4.1)", " 1.0"), "a Rutherford-Boeing file of vectors"),
    ],
)
def test_a_file_without_what_is_wanted_says_what_it_holds(saved, read, content, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        read(saved(content))
