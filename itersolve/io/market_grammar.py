"""Checks that every line of a text is a row of plain numbers, at the speed of NumPy's passes over memory.

A regular expression would take several times as long as parsing the numbers. So all lines are matched at once, as in
Cameron's parallel bit streams: a set of positions is one bit for each byte, each line has one cursor, and adding
a run of bits to a cursor carries it to the end of that run. A cursor that does not match is dropped.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.uint64]


class Tally(NamedTuple):
    entries: int
    negative_values: int  # counted only where lines have no indices


def tally_lines(text: bytes, indices: int, values: int) -> Tally | None:
    """None unless each line is blank, or has so many whole numbers and then so many decimal ones.

    `text` ends with a line end. A value may pass with a point and no digit, which any parser refuses. A run of more
    than 64 digits or spaces may fail.
    """
    codes = np.frombuffer(text, np.uint8)
    flags = np.zeros(64 * (len(text) // 64 + 1), bool)  # with room for one position past the end

    def where(compare: np.ufunc, left: NDArray[np.uint8], right: int) -> Positions:
        compare(left, right, out=flags[: len(text)])
        return np.packbits(flags, bitorder="little").view("<u8")

    def positions_of(characters: bytes) -> Positions:
        found = [where(np.equal, codes, character) for character in characters if character in text]
        return reduce(np.bitwise_or, found) if found else np.zeros_like(digits)

    digits = where(np.less, codes - np.uint8(ord("0")), 10)  # what lies below "0" wraps round
    spaces, returns, line_ends = map(positions_of, (b" \t", b"\r", b"\n"))
    starts = _advanced(line_ends)
    starts[0] |= np.uint64(1)
    starts[-1] &= ~np.uint64(1 << len(text) % 64)  # no line follows the last line end
    starts = _past_any(starts, spaces)
    cursors = starts & ~(returns | line_ends)
    blank_lines = starts ^ cursors
    entries, negative_values = _count(cursors), 0
    if values:
        minuses, pluses, points, exponents = map(positions_of, (b"-", b"+", b".", b"eE"))
    for field in range(indices + values):
        if field:
            cursors = _past_some(cursors, spaces)
        if field < indices:
            cursors = _past_some(cursors, digits)
            continue
        if not indices:
            negative_values += _count(cursors & minuses)
        cursors = _carried(_past_optional(cursors, minuses) & (digits | points), digits)
        cursors = _carried(_past_optional(cursors, points), digits)
        if (letters := cursors & exponents).any():
            powers = _past_optional(_advanced(letters), minuses | pluses)
            cursors = (cursors ^ letters) | _past_some(powers, digits)
    cursors = _past_optional(_past_any(cursors, spaces) | blank_lines, returns)
    return Tally(entries, negative_values) if np.array_equal(cursors, line_ends) else None


def _count(positions: Positions) -> int:
    return int(np.bitwise_count(positions).sum())


def _advanced(cursors: Positions) -> Positions:
    moved = cursors << np.uint64(1)
    moved[1:] |= cursors[:-1] >> np.uint64(63)
    return moved


def _past_optional(cursors: Positions, characters: Positions) -> Positions:
    matched = cursors & characters
    return (cursors ^ matched) | _advanced(matched) if matched.any() else cursors


def _past_any(cursors: Positions, characters: Positions) -> Positions:
    return _carried(cursors, characters) if (cursors & characters).any() else cursors


def _past_some(cursors: Positions, characters: Positions) -> Positions:
    return _carried(cursors & characters, characters)


def _carried(cursors: Positions, characters: Positions) -> Positions:
    moved = cursors + characters
    moved[1:] += moved[:-1] < characters[:-1]  # the carry into the next word. One that goes further is lost
    moved &= ~characters
    return moved
