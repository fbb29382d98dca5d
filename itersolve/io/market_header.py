"""The banner and size line of a Matrix Market file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from itersolve.io.text import SINGLE_PRECISION_NOTE, Block, quoted
from itersolve.sparse.limits import check_entries, check_rows

BANNER = re.compile(r"^[ \t\ufeff]*%{1,2}[ \t]*MatrixMarket\b(.*)", re.IGNORECASE | re.MULTILINE)
NO_BANNER = "no %%MatrixMarket banner, such as '%%MatrixMarket matrix coordinate real general'"

_VALUE_FIELDS = {"real": 1, "double": 1, "integer": 1, "unsigned-integer": 1, "complex": 2, "pattern": 0}
_BANNER_WORDS = {
    "object": ("matrix",),
    "format": ("coordinate", "array"),
    "field": tuple(_VALUE_FIELDS),
    "symmetry": ("general", "symmetric", "hermitian", "skew-symmetric"),
}
_SIZE = re.compile(r"\+?[0-9]{1,18}")


@dataclass(frozen=True)
class Header:
    sparse: bool
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    single_precision: bool

    @property
    def index_fields(self) -> int:
        return 2 if self.sparse else 0

    @property
    def fields(self) -> int:
        """How many numbers each line holds."""
        return self.index_fields + _VALUE_FIELDS[self.field]


def read_header(first: Block, rest: Iterator[Block]) -> tuple[Header, Iterator[Block]]:
    """Gives the header and the blocks that follow it. A title may stand above the banner."""
    banner = BANNER.search(first.text)
    if banner is None:
        raise ValueError(NO_BANNER)
    banner_line = first.first_line + first.text.count("\n", 0, banner.start())
    sparse, field, symmetry = _parse_banner(banner_line, banner[1])
    single_precision = False
    for block in chain([first.from_line(banner_line + 1)], rest):
        for number, line in block.numbered_lines():
            content, _, comment = line.partition("%")
            single_precision |= comment.strip() == SINGLE_PRECISION_NOTE
            if content.strip():
                shape, entries = _parse_sizes(number, content, sparse, symmetry)
                header = Header(sparse, field, symmetry, shape, entries, single_precision)
                return header, chain([block.from_line(number + 1)], rest)
    raise ValueError("the file ends before the line that gives the matrix's size")


def _parse_banner(number: int, text: str) -> tuple[bool, str, str]:
    words = text.lower().split()
    if len(words) != len(_BANNER_WORDS):
        example = "matrix coordinate real general"
        raise ValueError(f"line {number}: the banner needs four words, such as {example!r}, not {quoted(text.strip())}")
    for word, (role, known) in zip(words, _BANNER_WORDS.items(), strict=True):
        if word not in known:
            raise ValueError(f"line {number}: the banner's {role} is {quoted(word)}; known are {', '.join(known)}")
    _, layout, field, symmetry = words
    if field == "pattern" and layout == "array":
        raise ValueError(f"line {number}: an array file lists values, so its field cannot be pattern")
    return layout == "coordinate", field, symmetry


def _parse_sizes(number: int, text: str, sparse: bool, symmetry: str) -> tuple[tuple[int, int], int]:
    words = text.split()
    if len(words) != (3 if sparse else 2) or not all(map(_SIZE.fullmatch, words)):
        wanted = "rows, columns and entries" if sparse else "rows and columns"
        raise ValueError(f"line {number}: expected the numbers of {wanted}, found {quoted(text.strip())}")
    rows, columns = int(words[0]), int(words[1])
    if symmetry != "general" and rows != columns:
        raise ValueError(f"line {number}: a {symmetry} matrix must be square, not {rows} x {columns}")
    check_rows(rows, f"line {number}: by its header, the matrix")
    if sparse:
        entries = int(words[2])
        check_entries(entries, f"line {number}: by its header, the matrix")
    elif symmetry == "general":
        entries = rows * columns
    else:
        entries = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    return (rows, columns), entries
