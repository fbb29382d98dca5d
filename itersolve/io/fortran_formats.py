"""Fortran format statements, such as (1P,5D16.9), as the columns of one line."""

import re
from typing import NamedTuple

from itersolve.io.text import quoted

_GROUP = re.compile(r"(\d{0,4})\(([^()]*)\)")
_SCALE = re.compile(r"([+-]?\d{1,2})P")
_SKIP = re.compile(r"(\d{0,4})X")
_NUMBERS = re.compile(r"(\d{0,4})(I|F|D|G|E[SN]?)([1-9]\d{0,2})(?:\.(\d{1,3})(?:E\d)?)?")
_WITHOUT_EFFECT = ("", ":", "S", "SP", "SS", "BN")
_MAX_ITEMS = 10_000


class Format(NamedTuple):
    text: str
    letter: str
    decimals: int
    scale: int
    columns: list[slice]

    @property
    def widest(self) -> int:
        return max(column.stop - column.start for column in self.columns)  # type: ignore[no-any-return]


def split_formats(line: str) -> list[str]:
    """The outermost brackets on a line. Programs disagree about the columns in which they belong."""
    formats, depth, start = [], 0, 0
    for bracket in re.finditer(r"[()]", line):
        if depth == 0:
            start = bracket.start()
        depth += 1 if bracket[0] == "(" else -1
        if depth == 0:
            formats.append(line[start : bracket.end()])
    return formats


def parse_format(text: str) -> Format:
    unknown = ValueError(f"{quoted(text)} is not a Fortran format for a row of like numbers, such as (1P,5D16.9)")
    items = _SCALE.sub(r"\1P,", "".join(text.upper().split()))
    while group := _GROUP.search(items):
        repeats = int(group[1] or 1)
        if repeats * (group[2].count(",") + 1) + items.count(",") > _MAX_ITEMS:
            raise unknown
        items = items[: group.start()] + f"{group[2]}," * repeats + items[group.end() :]
    columns: list[slice] = []
    kinds, position, scale = set(), 0, 0
    for item in items.split(","):
        if factor := _SCALE.fullmatch(item):
            scale = int(factor[1])
        elif skip := _SKIP.fullmatch(item):
            position += int(skip[1] or 1)
        elif (numbers := _NUMBERS.fullmatch(item)) and len(columns) < _MAX_ITEMS:
            repeats, letter, width = int(numbers[1] or 1), numbers[2][0], int(numbers[3])
            kinds.add((letter, 0, 0) if letter == "I" else (letter, int(numbers[4] or 0), scale))
            columns += [slice(position + width * k, position + width * (k + 1)) for k in range(repeats)]
            position += width * repeats
        elif item not in _WITHOUT_EFFECT:
            raise unknown
    if len(kinds) != 1 or not columns:
        raise unknown
    return Format(text, *kinds.pop(), columns)
