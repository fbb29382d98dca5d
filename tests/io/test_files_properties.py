"""Whatever is written reads back, and whatever is read gives a matrix or a ValueError."""

import gzip
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from itersolve.io import limits, read_matrix, read_vector, write_vector
from itersolve.sparse.structure import check_structure

pytestmark = pytest.mark.filterwarnings("error")
seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)
FINITE = {"allow_nan": False, "allow_infinity": False}

SAMPLES = [
    b"%%MatrixMarket matrix coordinate real general\n% note\n3 3 4\n1 1 12.5\n2 1 -0.5D+01\n2 3 7\n3 3 1e308\n",
    b"%%MatrixMarket matrix coordinate complex hermitian\n2 2 3\n1 1 1 0\n2 1 1 2\n1 2 1 -2\n",
    b"%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n1 3\n",
    b"%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n",
    b"%%MatrixMarket matrix array real general\n% single precision\n2 1\n1.5\n-2\n",
    b"Load case 2\nnode;force\n1;1,5\n2;-0,25\n;\n3;30\n",
]
WORDS = [
    *b"0 1 2 -1 +3 1.5 1e308 -1e308 1e999 nan inf 1_0 0x1 1j 4294967297 999999999999999999 { % # , ; \" ' .".split(),
    *b"array coordinate real complex pattern integer general symmetric hermitian skew-symmetric".split(),
    *(b"", b" ", b"\n", b"\r", b"\t", b"\0", b"\x0b", b"\x1a", b"\x1c", b"\x1b[2J", b"\xff", b"9" * 5000),
    *(letter.encode() for letter in "\ufeff\u2028\u202e\x85\xa0²٣"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@seeded
@given(
    x=arrays(st.sampled_from(["f4", "f8", "c8", "c16"]), st.integers(1, 6), elements=FINITE),
    suffix=st.sampled_from([".mtx", ".npy", ".txt"]),
)
def test_any_written_vector_reads_back_to_the_same_bits(folder, x, suffix):
    write_vector(folder / f"x{suffix}", x)
    back = read_vector(folder / f"x{suffix}")
    assert (back.dtype, back.tobytes()) == (x.dtype, x.tobytes())


@pytest.mark.parametrize("name", ["x.mtx", "x.npy"])
def test_an_empty_vector_reads_back(folder, name):
    write_vector(folder / name, [])
    assert read_vector(folder / name).shape == (0,)


@seeded
@given(
    square=arrays(st.sampled_from(["f8", "c16"]), (4, 4), elements=FINITE, fill=st.just(0)),
    symmetry=st.sampled_from(["general", "symmetric", "skew-symmetric"]),
    form=st.sampled_from(["coordinate", "array", "csr", "csc", "coo", "bsr", "dia"]),
    packed=st.booleans(),
)
def test_any_matrix_that_scipy_writes_reads_back(folder, square, symmetry, form, packed):
    lower, path = np.tril(square, -1), folder / "a"
    A = {"general": square[1:], "symmetric": np.tril(square) + lower.T, "skew-symmetric": lower - lower.T}[symmetry]
    with (gzip.open if packed and form in ("coordinate", "array") else open)(path, "wb") as file:
        if form in ("coordinate", "array"):
            scipy.io.mmwrite(file, A if form == "array" else sp.coo_array(A), symmetry=symmetry, precision=17)
        else:
            sp.save_npz(file, sp.coo_array(A).asformat(form), compressed=packed)
    assert np.array_equal(sp.csr_array(read_matrix(path)).toarray(), A)


def mutated(random):
    """A sample with a few words replaced, inserted, copied or dropped, and sometimes cut short."""
    words = re.split(rb"(\s)", SAMPLES[random.integers(len(SAMPLES))])
    for _ in range(random.integers(1, 4)):
        at, source = random.integers(len(words)), WORDS if random.random() < 0.7 else words
        words[at : at + random.integers(2)] = [source[random.integers(len(source))]]
    text = b"".join(words)
    return text[: random.integers(len(text))] if random.random() < 0.1 else text


@pytest.mark.parametrize("read", [read_matrix, read_vector])
def test_mutated_text_gives_a_finite_array_or_a_printable_value_error(folder, monkeypatch, read):
    monkeypatch.setattr(limits, "MAX_EMPTY_ROWS", 1000)
    random, accepted = np.random.default_rng(0), 0
    for _ in range(1000):
        (folder / "mutated").write_bytes(text := mutated(random))
        try:
            A = read(folder / "mutated")
        except ValueError as error:
            assert str(error).isprintable(), text
            assert len(str(error)) < len(str(folder)) + 300, text
            continue
        accepted += 1
        if sp.issparse(A):
            check_structure(A)
        assert np.isfinite(A.data if sp.issparse(A) else A).all(), text
    assert accepted > 20
