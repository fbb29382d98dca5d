"""The entries of a Matrix Market file. NumPy parses a block at a time; Python walks one only to explain a fault."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from itersolve.io.market_header import Header
from itersolve.io.text import Block, quoted, without_fortran_exponents

Table = NDArray[np.float64]

_ENTRY = re.compile(r"^[^\S\n]*[^\s%]", re.MULTILINE)
_NUMBER = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|nan|inf|infinity)", re.IGNORECASE)
_CUT_NUMBER = re.compile(r"[+-]|[+-]?[0-9.]+[eEdD][+-]?")


def read_entries(header: Header, blocks: Iterable[Block]) -> Table:
    """One row for each entry, as the file has it. Memory follows what is found, not what the header promises."""
    tables, found = [np.empty((0, header.fields))], 0
    promise = f"says {header.entries} entries" if header.sparse else f"calls for {header.entries} values"
    for block in blocks:
        if not _ENTRY.search(block.text):
            continue
        if found > header.entries:  # counting the rest could take minutes
            raise ValueError(f"the header {promise}, but the file holds more than {found}")
        table = _parse(block, header)
        _check_numbers(table, block, header)
        found += len(table)
        if found <= header.entries:
            tables.append(table)
    if found != header.entries:
        hint = "; the file may be cut short" if found < header.entries else ""
        raise ValueError(f"the header {promise}, but the file holds {found}{hint}")
    return np.concatenate(tables)


def _entry_lines(block: Block) -> Iterator[tuple[int, list[str]]]:
    for number, line in block.numbered_lines():
        if words := line.partition("%")[0].split():
            yield number, words


def _parse(block: Block, header: Header) -> Table:
    spellings: list[Callable[[str], str]] = [str, without_fortran_exponents]
    for respell in spellings:
        try:
            table = np.loadtxt(respell(block.text).split("\n"), comments="%", ndmin=2)
        except ValueError:
            continue
        if table.shape[1] == header.fields:
            return table
    for number, words in _entry_lines(block):
        if cause := _line_fault(words, header):
            raise ValueError(f"line {number}: {cause}")
    raise ValueError(f"the entries from line {block.first_line} on cannot be read as numbers")


def _line_fault(words: list[str], header: Header) -> str | None:
    for word in words:
        if _NUMBER.fullmatch(without_fortran_exponents(word)):
            continue
        if ";" in word or ("," in word and len(words) != header.fields) or word.endswith(","):
            return f"fields are separated by {'semicolons' if ';' in word else 'commas'}; the format needs spaces"
        if _NUMBER.fullmatch(word.replace(",", ".")):
            return f"{quoted(word)} has a decimal comma; the format needs a point"
        hint = "; the file may be cut short" if _CUT_NUMBER.fullmatch(word) else ""
        return f"{word[:40]!a} is not a number{hint}"
    if len(words) == header.fields:
        return None
    if header.field == "pattern" and len(words) > header.fields:
        return "the header says pattern, but the line has a value after its indices"
    layout = "coordinate" if header.sparse else "array"
    return f"{len(words)} fields, but the header says {layout} {header.field}, which has {header.fields} on a line"


def _check_numbers(table: Table, block: Block, header: Header) -> None:
    def refuse(wrong: NDArray[np.bool_], field: int, cause: str) -> None:
        if wrong.any():
            number, words = next(islice(_entry_lines(block), int(wrong.argmax()), None))
            raise ValueError(f"line {number}: " + cause.format(words[field][:40]))

    for field, numbers in enumerate(table.T):
        refuse(~np.isfinite(numbers), field, "{} is not finite in double precision")
        if field < header.index_fields:
            axis, size = ("row", "column")[field], header.shape[field]
            refuse(numbers != np.rint(numbers), field, f"{axis} index {{}} is not a whole number")
            refuse(numbers < 1, field, f"{axis} index {{}}, but indices start at 1")
            refuse(numbers > size, field, f"{axis} {{}}, but the matrix has {size} {axis}s")
        elif header.field.endswith("integer"):
            refuse(numbers != np.rint(numbers), field, "the header says integer, but the value is {}")
    if header.sparse and header.symmetry == "skew-symmetric":
        nonzero = table[:, 2:].any(axis=1) | (header.field == "pattern")
        refuse(nonzero & (table[:, 0] == table[:, 1]), 0, "skew-symmetric, but row {} has a nonzero diagonal entry")
