"""Runs of numbers that were written with a Fortran format.

Fortran's fields may touch, so only their columns part them. Other languages leave spaces, but often miss the columns.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from itersolve.io.fortran_formats import Format
from itersolve.io.text import Block, quoted

Numbers = NDArray[np.float64]
# Gives a mask of the numbers that are wrong, and the cause with {} for one of them.
Check = Callable[[Numbers], Iterable[tuple[NDArray[np.bool_], str]]]

_BATCH = 1 << 16
_EXPONENT_LETTERS = str.maketrans("DdQqE", "eeeee")
# Old compilers write the plus sign of an exponent as a space.
_SPACED_EXPONENT = re.compile(r"(?<=[\d.][EeDd]) (?=\d)")
_BARE_EXPONENT = re.compile(r"(?<=[\d.])(?=[+-]\d)")
_NOT_IN_A_NUMBER = re.compile(r"[^0-9e+\-. ]")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")


class Line(NamedTuple):
    number: int
    text: str
    ended: bool  # only a file's last line can lack its line end


def content_lines(blocks: Iterable[Block]) -> Iterator[Line]:
    """Without blank lines and comments."""
    for block in blocks:
        last = block.first_line + block.text.count("\n")
        for number, text in block.numbered_lines():
            if text.lstrip()[:1] not in ("", "%", "#"):
                yield Line(number, text, number < last)


def read_numbers(lines: Iterator[Line], count: int, format: Format, name: str, check: Check | None = None) -> Numbers:
    """The next `count` numbers, from the start of a line. Memory follows what is found, not `count`."""
    batches, found, widest = [np.empty(0)], 0, format.widest
    previous = None
    while found < count:
        words: list[str] = []
        line_numbers: list[int] = []
        for line in lines:
            fields = _fields(line, min(count - found, len(format.columns)), format, widest)
            if len(fields) > count - found:
                raise ValueError(f"line {line.number}: the header calls for {count} {name}, but the file holds more")
            if not line.ended:
                _check_whole(line, previous, len(fields), format)
            words += fields
            line_numbers += [line.number] * len(fields)
            found, previous = found + len(fields), line
            if found == count or len(words) >= _BATCH:
                break
        else:
            raise ValueError(f"the header calls for {count} {name}, but the file holds {found}; it may be cut short")
        batches.append(_checked_numbers(words, line_numbers, format, check))
    return np.concatenate(batches)


def _fields(line: Line, expected: int, format: Format, widest: int) -> list[str]:
    text = line.text if format.letter == "I" else _SPACED_EXPONENT.sub("+", line.text)
    words = text.split()
    # Fields that touch make a word that is wider than any one of them.
    apart = max(map(len, words)) <= widest or (len(words) == expected and all(word.count(".") < 2 for word in words))
    if apart and len(words) <= expected:
        return words
    # Fortran reads no further than it must, and published files have leftovers and labels after their numbers.
    fields = [text[column] for column in format.columns[:expected]]
    end = format.columns[expected - 1].stop
    # A number ends in its field's last column, except under G. If one does not, the line has been shifted.
    aligned = format.letter == "G" or (len(text) >= end and not any(field[-1].isspace() for field in fields))
    overlong = (apart or expected == len(format.columns)) and text[end : end + 1].strip()
    if aligned and not overlong and all(len(field.split()) == 1 for field in fields):
        return [field.strip() for field in fields]
    if apart:
        return words
    if ";" in text or "," in text:
        raise ValueError(f"line {line.number}: it has commas or semicolons; the format needs spaces and decimal points")
    hint = "" if line.ended else "; the file may be cut short"
    raise ValueError(f"line {line.number}: it does not hold {expected} numbers in the columns of {format.text}{hint}")


def _check_whole(line: Line, previous: Line | None, fields: int, format: Format) -> None:
    """What is left of a number that was cut is often still a number, but it ends before its column does."""
    end = format.columns[fields - 1].stop
    if previous is not None:
        width, uneven = divmod(len(previous.text.rstrip()), len(format.columns))
        if len(previous.text.rstrip()) != format.columns[-1].stop:
            end = 0 if uneven else fields * width
    if len(line.text) < end:
        raise ValueError(
            f"line {line.number}: the last number stops short of its column, so the file may be cut short; "
            "if it is whole, add a line end"
        )


def _checked_numbers(words: list[str], line_numbers: list[int], format: Format, check: Check | None) -> Numbers:
    def refuse(wrong: NDArray[np.bool_], cause: str) -> None:
        if wrong.any():
            position = int(wrong.argmax())
            raise ValueError(f"line {line_numbers[position]}: " + cause.format(words[position][:40]))

    text = " ".join(words).translate(_EXPONENT_LETTERS)
    if text.count("e") < len(words) and format.letter != "I":
        text = _BARE_EXPONENT.sub("e", text)
    spelled = text.split(" ")
    try:
        if _NOT_IN_A_NUMBER.search(text):
            raise ValueError  # float() would take nan, 1_0 and the digits of other scripts
        numbers = np.array(spelled, np.float64)
    except ValueError:
        position = next(position for position, word in enumerate(spelled) if not _NUMBER.fullmatch(word))
        raise ValueError(f"line {line_numbers[position]}: {_why_not_a_number(words[position])}") from None

    def lacking(sign: str) -> NDArray[np.bool_]:
        if text.count(sign) == len(words):
            return np.zeros(len(words), bool)
        return np.array([sign not in word and float(word) != 0 for word in spelled], bool)

    # Fortran never writes these two forms. It would shift their decimal points, and other readers would not.
    if format.decimals:
        refuse(lacking("."), f"{{}} has no decimal point, and {format.text} would imply one; write the point")
    if format.scale and format.letter in "ED":
        refuse(lacking("e"), f"{{}} has no exponent, and the P of {format.text} would scale it; write the exponent")
    elif format.scale and format.letter == "F":  # what G writes without an exponent, it does not scale
        numbers = np.array([word if "e" in word else f"{word}e{-format.scale}" for word in spelled], np.float64)
    refuse(~np.isfinite(numbers), "{} is not finite in double precision")
    for wrong, cause in check(numbers) if check else ():
        refuse(wrong, cause)
    return numbers


def _why_not_a_number(word: str) -> str:
    if word.lower().lstrip("+-") in ("nan", "inf", "infinity"):
        return f"{word} is not finite in double precision"
    if not word.strip("*"):
        return "asterisks stand for a number that did not fit its field; write the file again with a wider format"
    if _NUMBER.fullmatch(word.replace(",", ".").translate(_EXPONENT_LETTERS)):
        return f"{quoted(word)} has a decimal comma; the format needs a point"
    if "," in word or ";" in word:
        return "it has commas or semicolons; the format needs spaces and decimal points"
    return f"{word[:40]!a} is not a number"
