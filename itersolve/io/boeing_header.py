"""The header of a Harwell-Boeing or Rutherford-Boeing file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from itersolve.io.fortran_formats import Format, parse_format, split_formats
from itersolve.io.fortran_numbers import Line
from itersolve.io.text import quoted
from itersolve.sparse.limits import check_entries, check_rows

# The format has no banner, and its title may be anything. It is known by the line counts and the type below them.
SIGNATURE = re.compile(
    r"^[ \t]*[0-9]+(?:[ \t]+[0-9]+){3,4}[ \t]*\n(?:[ \t]*(?:[%#].*)?\n)*[ \t]*[A-Za-z]{3}(?:[ \t]+-?[0-9]+){3}",
    re.MULTILINE,
)

# Rutherford-Boeing keeps vectors in files of their own. This line has their kind, a name, their field and their sizes.
VECTOR_SIGNATURE = re.compile(
    r"^[ \t]*(?P<kind>rhs|sln|est|ord|evl|svl|evc|svc|sbv|sbm|sbp|ipt|icv|lvl|geo|avl)[lrs]?(?P<layout>[dse]?)"
    r"[ \t].{0,12}?\b(?P<field>[rcip])[ \t]+(?P<rows>[0-9]{1,18})[ \t]+(?P<count>[0-9]{1,18})"
    r"(?:[ \t]+(?P<entries>[0-9]{1,18}))?[ \t]*$(?=\s*\()",
    re.MULTILINE | re.IGNORECASE,
)

_FIELDS = {"R": "real", "C": "complex", "I": "integer", "P": "pattern", "Q": "pattern"}
_SYMMETRIES = {"U": "general", "R": "general", "S": "symmetric", "H": "hermitian", "Z": "skew-symmetric"}
_SIZE = re.compile(r"[0-9]{1,18}")


@dataclass(frozen=True)
class RightHandSides:
    count: int
    like_the_matrix: bool  # sparse, or by elements; otherwise in full
    entries: int
    with_guesses: bool
    with_solutions: bool
    format: Format


@dataclass(frozen=True)
class Header:
    type: str
    rows: int
    columns: int  # of an elemental matrix, its elements
    indices: int
    pointer_format: Format
    index_format: Format
    value_format: Format | None
    right_hand_sides: RightHandSides | None

    @property
    def field(self) -> str:
        return _FIELDS[self.type[0]]

    @property
    def symmetry(self) -> str:
        return _SYMMETRIES[self.type[1]]

    @property
    def elemental(self) -> bool:
        return self.type[2] == "E"

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.rows if self.elemental else self.columns


def read_header(lines: Iterator[Line]) -> Header:
    """`lines` begins with the line counts. Programs often get those wrong, so the sizes decide what is read."""
    line_counts = next(lines).text.split()
    has_right_hand_sides = len(line_counts) == 5 and line_counts[4].strip("0") != ""
    type, rows, columns, indices = _parse_type_and_sizes(next(lines))
    has_values = _FIELDS[type[0]] != "pattern"
    formats = _parse_formats(_next_line(lines), 2 + has_values, has_right_hand_sides)
    sides = _parse_right_hand_sides(_next_line(lines), formats[-1]) if has_right_hand_sides else None
    return Header(type, rows, columns, indices, formats[0], formats[1], formats[2] if has_values else None, sides)


def read_vector_header(lines: Iterator[Line]) -> tuple[Header, RightHandSides]:
    """`lines` begins at the `VECTOR_SIGNATURE`. The vectors are described as those of a matrix with no entries."""
    line, below = next(lines), _next_line(lines)
    parts = VECTOR_SIGNATURE.match(f"{line.text.upper()}\n(")
    if not parts or parts["kind"] not in ("RHS", "SLN", "EST") or parts["layout"] == "E" or parts["field"] == "P":
        raise ValueError(
            f"line {line.number}: Rutherford-Boeing data of kind {line.text.split()[0]} is not read; "
            "only matrices, and assembled right-hand sides, solutions and estimates are"
        )
    rows, sparse = int(parts["rows"]), parts["layout"] == "S"
    check_rows(rows, f"line {line.number}: by its header, the vector")
    formats = _parse_formats(below, 3 if sparse else 1, False)
    sides = RightHandSides(int(parts["count"]), sparse, int(parts["entries"] or 0), False, False, formats[-1])
    return Header(f"{parts['field']}RA", rows, 0, 0, formats[0], formats[int(sparse)], None, sides), sides


def _next_line(lines: Iterator[Line]) -> Line:
    if (line := next(lines, None)) is None:
        raise ValueError("the file ends within its Harwell-Boeing header; it may be cut short")
    return line


def _parse_type_and_sizes(line: Line) -> tuple[str, int, int, int]:
    type, *sizes = line.text.upper().split()
    if type[0] not in _FIELDS or type[1] not in _SYMMETRIES or type[2] not in "AE":
        raise ValueError(
            f"line {line.number}: the Harwell-Boeing type {type} is unknown; its letters are one of "
            f"{''.join(_FIELDS)}, one of {''.join(_SYMMETRIES)}, and A or E"
        )
    if not all(map(_SIZE.fullmatch, sizes[:3])):
        found = quoted(" ".join(sizes))
        raise ValueError(f"line {line.number}: expected the numbers of rows, columns and entries, found {found}")
    rows, columns, indices = map(int, sizes[:3])
    if type[1:] == "RE":
        raise ValueError(
            f"line {line.number}: a matrix of rectangular elements ({type}) is not read; assemble it first"
        )
    if type[2] == "A" and (symmetry := _SYMMETRIES[type[1]]) != "general" and rows != columns:
        raise ValueError(f"line {line.number}: a {symmetry} matrix must be square, not {rows} x {columns}")
    check_rows(rows, f"line {line.number}: by its header, the matrix")
    check_entries(indices, f"line {line.number}: by its header, the matrix")
    return type, rows, columns, indices


def _parse_formats(line: Line, leading: int, has_right_hand_sides: bool) -> list[Format]:
    texts = split_formats(line.text)
    try:
        if len(texts) < (needed := leading + has_right_hand_sides):
            raise ValueError(f"expected {needed} Fortran formats, such as (16I5), found {quoted(line.text.strip())}")
        # A pattern may or may not name a format for the values that it lacks.
        return [parse_format(text) for text in texts[:leading] + texts[-1:] * has_right_hand_sides]
    except ValueError as error:
        raise ValueError(f"line {line.number}: {error}") from None


def _parse_right_hand_sides(line: Line, format: Format) -> RightHandSides:
    parts = re.fullmatch(r"\s*([FM])([A-Z ]{0,2})\s+([0-9]{1,18})(?:\s+([0-9]{1,18}))?\s*", line.text.upper())
    if parts is None:
        raise ValueError(
            f"line {line.number}: expected the type (F or M) and number of the right-hand sides, "
            f"found {quoted(line.text.strip())}"
        )
    return RightHandSides(int(parts[3]), parts[1] == "M", int(parts[4] or 0), "G" in parts[2], "X" in parts[2], format)
