"""Turns a byte stream into numbered blocks of lines, whatever its encoding and line ends."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from itersolve.io import limits
from itersolve.io.unpack import CHUNK_BYTES, first_bytes

# Text has no room for a type, so a written file carries this comment when its values are single precision.
SINGLE_PRECISION_NOTE = "single precision"

SAVE_FROM_OCTAVE = "save it with save('-v7', 'A.mat', 'A')"

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = [
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
]
_IMPOSTORS = [
    ((b"<!doctype html", b"<html"), "this is an HTML page; download the raw file instead"),
    ((b"version https://git-lfs",), "this is a Git LFS pointer; fetch the file with `git lfs pull`"),
    ((b"\x89hdf", b"octave-1-"), f"HDF5 and Octave's own binary files are not read; in Octave, {SAVE_FROM_OCTAVE}"),
]
_CONTENT = re.compile(r"^[^\S\n]*[^\s%#]", re.MULTILINE)
# Fortran drops the letter to make room for a third digit of exponent.
_BARE_EXPONENT = re.compile(r"(\.\d+)(?=[+-]\d{3}(?!\S))")


class Block(NamedTuple):
    """Whole lines of a file, and the number of the first."""

    first_line: int
    text: str

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        return enumerate(self.text.split("\n"), self.first_line)

    def from_line(self, number: int) -> "Block":
        return Block(number, "\n".join(self.text.split("\n")[number - self.first_line :]))


def read_blocks(stream: IO[bytes]) -> Iterator[Block]:
    """Yields at least one block."""
    head = first_bytes(stream)
    for beginnings, cause in _IMPOSTORS:
        if head.lstrip().lower().startswith(beginnings):
            raise ValueError(cause)
    # Bytes that are not UTF-8 do no harm in a comment, and are refused in a number.
    with io.TextIOWrapper(stream, _encoding(head), errors="replace", newline=None) as reader:
        yield from _blocks(reader)


def _blocks(reader: IO[str]) -> Iterator[Block]:
    line, blank, filler = 1, True, 0
    while text := reader.read(CHUNK_BYTES):
        if "\0" not in text:
            rest_of_line = reader.readline(limits.MAX_LINE_CHARACTERS)
            if len(rest_of_line) == limits.MAX_LINE_CHARACTERS:
                number = line + text.count("\n")
                raise ValueError(f"line {number}: longer than the limit of {limits.MAX_LINE_CHARACTERS >> 20} MiB")
            text += rest_of_line
        if (position := text.find("\0")) >= 0:
            number = line + text.count("\n", 0, position)
            raise ValueError(f"line {number}: NUL bytes, so the file is damaged or is not text")
        is_blank = text.isspace()
        filler = filler + len(text) if is_blank or not _CONTENT.search(text) else 0
        if filler > limits.MAX_FILLER_CHARACTERS:
            limit = limits.MAX_FILLER_CHARACTERS >> 20
            raise ValueError(f"line {line}: blank lines and comments go on for more than the limit of {limit} MiB")
        if not is_blank:
            blank = False
            yield Block(line, text.removesuffix("\x1a"))  # the end-of-file mark of DOS
        line += text.count("\n")
    if blank:
        raise ValueError("the file is empty")


def without_fortran_exponents(text: str) -> str:
    """Respells 1.5D+03 and 0.15+004 as Python writes them."""
    return _BARE_EXPONENT.sub(r"\1e", text.replace("D", "e").replace("d", "e"))


def quoted(text: str) -> str:
    """Text from a file, short and safe enough for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def _encoding(head: bytes) -> str:
    return next((encoding for marks, encoding in _MARKS if head.startswith(marks)), "utf-8-sig")
