"""Reports as text for `str()`, and as HTML for notebooks. All that goes into HTML is escaped."""

from collections.abc import Mapping, Sequence
from html import escape


def printable(text: str) -> str:
    """With "?" for whatever could steer a terminal or break a line."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def counted(number: int, one: str, several: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first column is aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )


def html_table(rows: Sequence[Sequence[str]], title: str = "", note: str = "") -> str:
    """As `table`, with the first row as its head."""
    lines = []
    for number, (first, *others) in enumerate(rows):
        tag = "td" if number else "th"
        lines.append(_cell(tag, first, "left") + "".join(_cell(tag, text, "right") for text in others))
    return _framed(lines, title, note)


def html_fields(fields: Mapping[str, str], title: str = "") -> str:
    """A name and a value on each line."""
    return _framed([_cell("th", name, "left") + _cell("td", value, "left") for name, value in fields.items()], title)


def _cell(tag: str, text: str, side: str) -> str:
    return f'<{tag} style="text-align: {side}">{escape(text)}</{tag}>'


def _framed(lines: list[str], title: str, note: str = "") -> str:
    above = f"<p><b>{escape(title)}</b></p>" if title else ""
    below = f"<p>{escape(note)}</p>" if note else ""
    return "\n".join([f"{above}<table>", *(f"<tr>{line}</tr>" for line in lines), f"</table>{below}"])
