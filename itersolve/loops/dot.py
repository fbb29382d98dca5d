"""Drawings in Graphviz's DOT language."""

from collections.abc import Iterable

from itersolve.support.tables import printable

_SHAPES = {
    "kernel": "box",
    "host": "house",
    "device_launch": "cds",
    "child": "box3d",
    "test": "diamond",
    "solve": "doubleoctagon",
}


def quoted(text: str) -> str:
    """Whatever a name holds, it stays text."""
    text = text.replace("&", "&amp;")  # Graphviz expands HTML entities in any label
    text = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "\\n".join(map(printable, text.split("\n"))) + '"'


def node(identifier: str, text: str, kind: str) -> str:
    return f"{identifier} [label={quoted(text)}, shape={_SHAPES.get(kind, 'ellipse')}];"


def edge(start: str, end: str, text: str | None = None) -> str:
    return f"{start} -> {end}{f' [label={quoted(text)}, style=dashed]' if text else ''};"


def block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]
