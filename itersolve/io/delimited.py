"""A vector in a text or CSV file, as programs and spreadsheets save it: one column, or one row."""

import cmath
import csv
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from itersolve.io import limits
from itersolve.io.precision import narrowed
from itersolve.io.text import SINGLE_PRECISION_NOTE, Block, quoted, without_fortran_exponents
from itersolve.support.dtypes import HostArray

_SEPARATORS = " \t,;|\"'"
# These stand where a value should be, so they are never passed over as a heading or a comment.
_MISSING = re.compile(r"#[A-Z/0]+[!?]|#N/?[AV]|(?i:[+-]?(nan|inf|infinity)|n/?a|null|none)")
_BEGINS_A_NUMBER = re.compile(r"[(\[]?[+\-−]?[.,]?\d")
_ONE_COMMA = re.compile(r"[+\-−]?\d+(,\d+)?([eEdD][+-]?\d+)?")
_NOT_TWO_NUMBERS = re.compile(r"^[-−]0,|,0\d")
_THOUSANDS = re.compile(r"[+\-−]?[1-9]\d{0,2}(,\d{3})+")


class _Line(NamedTuple):
    number: int
    text: str


def read_delimited(blocks: Iterable[Block]) -> HostArray:
    headings, body = _split_at_first_value(blocks)
    values = _plain_column(body)
    if values is None:
        lines = [_Line(n, line) for block in body for n, line in block.numbered_lines() if not _is_filler(line)]
        heading = next((line for line in reversed(headings) if not _is_filler(line)), None)
        values = _numbers(_value_cells(lines, heading))
    return narrowed(values) if f"# {SINGLE_PRECISION_NOTE}" in headings else values


def _split_at_first_value(blocks: Iterable[Block]) -> tuple[list[str], list[Block]]:
    headings: list[str] = []
    body: list[Block] = []
    size = 0
    for block in blocks:
        size += len(block.text)
        if size > limits.MAX_TEXT_VECTOR_CHARACTERS:
            raise ValueError(f"a text vector is limited to {limits.MAX_TEXT_VECTOR_CHARACTERS >> 30} GiB; use .npy")
        if body:
            body.append(block)
            continue
        for number, line in block.numbered_lines():
            if not _is_filler(line) and not _is_heading(line):
                body.append(block.from_line(number))
                break
            if line.strip():
                headings.append(line.strip())
    if not body:
        raise ValueError("no line begins with a number; a vector is one column or one row of numbers")
    return headings, body


def _is_filler(line: str) -> bool:
    """An empty row or a comment."""
    content = line.strip().strip(_SEPARATORS)
    return not content or (content[0] in "#%" and not _MISSING.fullmatch(content))


def _is_heading(line: str) -> bool:
    content = line.strip().strip(_SEPARATORS)
    if line.strip() == ",0":  # what pandas writes above an index and an unnamed column
        return True
    return any(map(str.isalpha, content)) and not _BEGINS_A_NUMBER.match(content) and not _MISSING.fullmatch(content)


def _plain_column(body: list[Block]) -> HostArray | None:
    """The fast path, for one finite number on each line."""
    dtype = complex if any("j" in block.text for block in body) else float
    try:
        tables = [np.loadtxt(text.split("\n"), dtype, comments=None, ndmin=2) for _, text in body if text.strip()]
    except ValueError:
        return None
    if all(table.shape[1] == 1 and np.isfinite(table).all() for table in tables):
        return np.concatenate(tables).ravel()
    return None


def _delimiter(lines: list[_Line], heading: str | None) -> str | None:
    """None stands for white space."""
    for delimiter in ";\t|":
        if any(delimiter in line.text.strip(" ") for line in lines):
            return delimiter
    with_commas = [line for line in lines if "," in line.text]
    if not with_commas:
        return None
    if (heading and "," in heading) or not all(_ONE_COMMA.fullmatch(line.text.strip()) for line in lines):
        return ","
    # What is left looks like 1,5: a column with decimal commas, or two columns of whole numbers.
    numbered = _count_up([line.text.partition(",")[0].strip() for line in lines])
    one_column = (
        (heading is not None and not numbered)
        or len(with_commas) < len(lines)
        or any(_NOT_TWO_NUMBERS.search(line.text) for line in lines)
    )
    if not one_column:
        number, text = with_commas[0]
        raise ValueError(
            f"line {number}: {quoted(text)} may be one number with a decimal comma, or two numbers; use decimal points"
        )
    return None


def _fields(line: _Line, delimiter: str | None) -> list[str]:
    if delimiter is None:
        return [field.strip("\"'") for field in line.text.split()]
    try:
        return [field.strip().strip("'") for field in next(csv.reader([line.text], delimiter=delimiter))]
    except csv.Error as error:
        raise ValueError(f"line {line.number}: {error}") from None


def _value_cells(lines: list[_Line], heading: str | None) -> list[_Line]:
    """The cells that hold the vector, without empty columns or a column of row numbers."""
    delimiter = _delimiter(lines, heading)
    rows = [_fields(line, delimiter) for line in lines]
    used = sorted({column for row in rows for column, field in enumerate(row) if field})
    if len(rows) == 1 and used:
        return [_Line(lines[0].number, field) for field in rows[0][used[0] : used[-1] + 1]]

    def column(index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in rows]

    titled_columns = heading.split(delimiter) if heading and delimiter else []
    if len(used) == 1 and _count_up(column(used[0])) and any(titled_columns[used[0] + 1 :]):
        raise ValueError(f"line {lines[0].number}: the rows are numbered, but their values are missing")
    if len(used) == 1 or (len(used) == 2 and _count_up(column(used[0]))):
        return [_Line(line.number, field) for line, field in zip(lines, column(used[-1]), strict=True)]
    if len(used) == 2 and (counted := _counted_rows(column(used[0]))) >= 2:
        number, text = lines[counted]
        raise ValueError(f"line {number}: {quoted(text)} does not go on with the numbering of the rows above it")
    widths = [sum(map(bool, row)) for row in rows]
    number, text = lines[widths.index(max(widths))]
    if max(widths) == 1:
        raise ValueError(f"line {number}: the values from here on are not all in the same column")
    raise ValueError(f"line {number}: {quoted(text)} has {max(widths)} fields, but a vector is one column or one row")


def _count_up(fields: list[str]) -> bool:
    return _counted_rows(fields) == len(fields)


def _counted_rows(fields: list[str]) -> int:
    """How many fields count from 0 or 1. A table of floats, as from np.savetxt, spells them 1.0 or 1.0e+00."""
    start = 0 if _spells(fields[0], 0) else 1
    return next((row for row, field in enumerate(fields) if not _spells(field, start + row)), len(fields))


def _spells(field: str, number: int) -> bool:
    try:
        return float(field) == number
    except ValueError:
        return False


def _numbers(cells: list[_Line]) -> HostArray:
    with_commas = [cell for cell in cells if "," in cell.text]
    if with_commas:
        number, text = with_commas[0]
        if point := next((cell for cell in cells if "." in cell.text), None):
            raise ValueError(
                f"line {number}: {quoted(text)} has a comma, but line {point.number} has a point; "
                "use decimal points, and no thousands separators"
            )
        if all(_THOUSANDS.fullmatch(cell.text) for cell in with_commas):
            raise ValueError(
                f"line {number}: the comma in {quoted(text)} may mark decimals or thousands; "
                "use decimal points, and no thousands separators"
            )
    return np.array([_number(cell) for cell in cells])


def _number(cell: _Line) -> float | complex:
    if not cell.text:
        raise ValueError(f"line {cell.number}: a value is missing")
    text = without_fortran_exponents(cell.text.replace(",", ".").replace("−", "-"))
    try:
        value = complex(text[:-1] + "j") if text[-1] == "i" else complex(text) if "j" in text else float(text)
    except ValueError:
        raise ValueError(f"line {cell.number}: {quoted(cell.text)} is not a number") from None
    if not cmath.isfinite(value):
        raise ValueError(f"line {cell.number}: {quoted(cell.text)} is not finite in double precision")
    return value
