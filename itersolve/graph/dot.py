"""Drawings in Graphviz's DOT language."""

from collections.abc import Iterable

_SHAPES = {"kernel": "box", "host": "house", "device_launch": "cds", "child": "box3d", "test": "diamond"}


def quoted(text: str) -> str:
    """Whatever a name holds, it stays text."""
    printable = "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)
    printable = printable.replace("&", "&amp;")  # Graphviz expands HTML entities in any label
    return '"' + printable.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def node(identifier: str, text: str, kind: str) -> str:
    return f"{identifier} [label={quoted(text)}, shape={_SHAPES.get(kind, 'ellipse')}];"


def edge(start: str, end: str, text: str | None = None) -> str:
    return f"{start} -> {end}{f' [label={quoted(text)}, style=dashed]' if text else ''};"


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]
