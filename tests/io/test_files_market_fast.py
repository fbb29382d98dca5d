"""The fast reader of Matrix Market gives what the careful one gives: the same bits, or the same message."""

import gzip
import io
import itertools
import math
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from itersolve.io import limits, market_fast, read_matrix
from itersolve.io.market_grammar import tally_lines
from tests.io.test_files_market import BANNER, REFUSALS, SPELLINGS, market
from tests.io.test_files_packed import written
from tests.io.test_files_properties import mutated

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def compare(saved, monkeypatch):
    """Asserts that both readers agree on a file, and tells whether the fast one took it."""
    monkeypatch.setattr(limits, "MAX_EMPTY_ROWS", 1000)
    monkeypatch.setattr(market_fast, "PIECE_BYTES", 150)

    def outcome(path, fewest_entries):
        monkeypatch.setattr(market_fast, "FEWEST_ENTRIES", fewest_entries)
        try:
            A = read_matrix(path)
        except ValueError as error:
            return str(error)
        arrays = (A.data, A.indices, A.indptr) if sp.issparse(A) else (A,)
        return type(A), A.shape, [(each.dtype, each.flags.c_contiguous, each.tobytes()) for each in arrays]

    def compare(content):
        path = saved(content)
        careful = outcome(path, math.inf)
        assert outcome(path, 1) == careful, content
        return (
            not isinstance(careful, str) and market_fast.read_regular_market(io.BytesIO(path.read_bytes())) is not None
        )

    return compare


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("field", ["real", "complex", "integer", "pattern"])
def test_regular_files_take_the_fast_way(compare, field, symmetry):
    random = np.random.default_rng(0)
    parts = random.standard_normal((12, 12, 2)) * 10.0 ** random.integers(-320, 300, (12, 12, 2))
    A = {"complex": parts @ [1, 1j], "integer": random.integers(-(2**62), 2**62, (12, 12))}.get(field, parts[..., 0])
    A = A if symmetry == "general" else np.tril(A, -1)
    for stored in [sp.coo_array(A), sp.csc_array(A).tocoo()] + [A] * (field != "pattern"):
        content = written(scipy.io.mmwrite, stored, field=field, symmetry=symmetry)
        banner, _, body = content.partition(b"\n")
        padded = banner + b"\n" + body.replace(b" ", b" \t ").replace(b"\n", b" \n\n  ").replace(b"E", b"e")
        for spelling in content, content.rstrip(), content.replace(b"\n", b"\r\n"), padded:
            assert compare(spelling)
        compare(gzip.compress(content))
        compare(gzip.compress(content)[:-20])


def test_values_are_rounded_alike(compare):
    random = np.random.default_rng(0)
    digits = ["".join(random.choice(list("0123456789"), random.integers(1, 40))) for _ in range(500)]
    words = [f"{each[0]}.{each[1:]}e{random.integers(-330, 308)}" for each in digits]
    words += ["9007199254740993", "9007199254740993.0000000000000000001", "2.4703282292062327e-324", "-1e-400", "-0"]
    words += ["2.4703282292062328e-324", "1.7976931348623158e308", "-.5", "5.", "0e99999999999999999999", "007"]
    lines = "".join(f"1 {column} {word}\n" for column, word in enumerate(words, 1))
    assert compare(f"{BANNER}1 {len(words)} {len(words)}\n{lines}")


def test_every_short_line_has_the_same_outcome(compare):
    endings = ["".join(each) for length in range(4) for each in itertools.product("1.-+e ", repeat=length)]
    taken = sum(compare(f"{BANNER}2 2 1\n1 {start}{ending}\n") for start in ("1", "1 ", "1 1") for ending in endings)
    assert taken > 50


def test_other_spellings_and_faults_have_the_same_outcome(compare):
    cases = [*SPELLINGS.values(), *(content for content, _ in REFUSALS)]
    cases += [market("array real general", "2 1/-0.0/1"), market("array complex general", "1 1/1 -1e-400")]
    cases += [market("array real general", "% single precision/2 1/0.5/1")]
    cases += [
        market("coordinate pattern skew-symmetric", "2 2 1/1 1"),
        market("coordinate pattern general", "2 2 1/1 1 1"),
    ]
    lines = [
        "1 1 1\r2 2 2",
        "1 1\r1",
        "1 1 1 % note",
        "1 1 0x1",
        f"{2**32 + 1} 1 1",
        f"{10**30} 1 1",
        "1 1 " + "1" * 200,
    ]
    for content in cases + [f"{BANNER}2 2 1\n{line}\n" for line in lines]:
        compare(content)
    random = np.random.default_rng(1)
    assert sum(compare(mutated(random)) for _ in range(1000)) > 10


def test_the_grammar_is_that_of_a_regular_expression():
    """Each line is tried at every offset within a word of bits."""
    row = re.compile(r"[ \t]*(\d+[ \t]+-?(?=[\d.])\d*\.?\d*([eE][+-]?\d+)?[ \t]*)?\r?")
    random, passed = np.random.default_rng(0), 0
    for trial in range(6000):
        pieces = ["7", "1234567890123", " ", " ", "\t", "-", "+", ".", "e", "E", "\r", "/", ":", "D", ","]
        line = random.choice(["", "1 ", "12 3"]) + "".join(random.choice(pieces, random.integers(5)))
        tally = tally_lines(("\n" * (trial % 64) + f"1 1\n{line}\n").encode(), 1, 1)
        assert (tally is not None) == bool(row.fullmatch(line)), repr(line)
        if tally:
            passed += 1
            assert tally.entries == 1 + bool(line.strip())
    assert passed > 1000
