"""The checker itself: an addition cannot fail it, and a removal or a change cannot pass it."""

import importlib
import json
import sys
from typing import Annotated

import pytest
import typer

from tests.release.compatibility import breaking_changes
from tests.release.interface import describe_command, describe_json, describe_module

LIBRARY = """
import abc, dataclasses, enum

__all__ = ["solve", "gather", "Error", "Status", "Solver", "Options", "Base"]

def solve(A, b, x0=None, *, rtol=1e-8, **options): ...

def gather(first, /, *rest): ...

class Error(RuntimeError): ...

class Status(enum.Enum):
    CONVERGED = 1
    DIVERGED = 2

class Solver:
    def __init__(self, A, mode="auto"):
        self.shape = A.shape
    def run(self, b): ...
    @classmethod
    def load(cls, path): ...
    def __enter__(self): ...

@dataclasses.dataclass
class Options:
    restart: int = 30
    omega: float = 1.0

class Base(abc.ABC):
    @abc.abstractmethod
    def step(self): ...
    def finish(self): ...
"""
# Each is a piece of LIBRARY and what replaces it.
HARMLESS = {
    "a new name": ('"Base"]', '"Base", "extra"]\ndef extra(a): ...'),
    "a new keyword": ("rtol=1e-8", "atol=0.0, rtol=1e-8"),
    "a new optional parameter at the end": ("x0=None,", "x0=None, M=None,"),
    "a new default": ("A, b, x0", "A, b=None, x0"),
    "a keyword that may now be given by position": ("*, rtol", "rtol"),
    "a new name for a positional-only parameter": ("first, /", "head, /"),
    "annotations": ("def run(self, b)", "def run(self, b: list) -> None"),
    "a new method": ("    def run", "    def close(self): ...\n    def run"),
    "a new status": ("DIVERGED = 2", "DIVERGED = 2\n    CANCELLED = 3"),
    "a new field": ("omega: float = 1.0", "omega: float = 1.0\n    degree: int = 4"),
    "a new base": ("Error(RuntimeError)", "Error(RuntimeError, ValueError)"),
    "an attribute that becomes a property": ("self.shape = A.shape", "pass\n    @property\n    def shape(self): ..."),
    "members that move to a private base": (
        "class Solver:",
        "class _Core:",
        "@data",
        "class Solver(_Core): ...\n@data",
    ),
}
BREAKING = {
    "a name that is no longer exported": ('"solve", ', ""),
    "a removed parameter": ("x0=None, ", ""),
    "a removed keyword": ("*, rtol=1e-8, ", ""),
    "a renamed parameter": ("x0=", "guess="),
    "swapped parameters": ("(A, b,", "(b, A,"),
    "an optional parameter in the middle": ("x0=None,", "M=None, x0=None,"),
    "a parameter that becomes keyword-only": ("x0=None, *,", "*, x0=None,"),
    "a parameter that becomes positional-only": ("(A, b,", "(A, /, b,"),
    "a changed default": ("1e-8", "1e-6"),
    "a removed default": ("x0=None", "x0"),
    "a new required parameter": ("rtol=1e-8", "rtol=1e-8, device"),
    "lost keywords": (", **options", ""),
    "lost arguments": (", *rest", ""),
    "a parameter in front of the arguments": ("*rest", "second=None, *rest"),
    "a changed constructor": ('mode="auto"', 'mode="plain"'),
    "a removed method": ("def run", "def _run"),
    "a method that becomes a property": ("    def run", "    @property\n    def run"),
    "an attribute that becomes a method": ("self.shape = A.shape", "pass\n    def shape(self): ..."),
    "a class method that needs an instance": ("    @classmethod\n", ""),
    "a removed attribute": ("self.shape", "self._shape"),
    "a lost context manager": ("__enter__", "_enter"),
    "a removed field": ("    omega: float = 1.0\n", ""),
    "a field in the middle": ("    omega", "    degree: int = 4\n    omega"),
    "a removed status": ("    DIVERGED = 2\n", ""),
    "a renumbered status": ("DIVERGED = 2", "DIVERGED = 3"),
    "a lost base": ("RuntimeError", "Exception"),
    "a new abstract method": ("    def finish", "    @abc.abstractmethod\n    def finish"),
}


def changes(released, current):
    return breaking_changes(json.loads(json.dumps(released)), current)  # a record has been through a file


@pytest.fixture
def changes_after(tmp_path, monkeypatch):
    """Applies an edit to LIBRARY. The edited copy is another module, as after a move."""
    monkeypatch.syspath_prepend(tmp_path)

    def describe(name, source):
        (tmp_path / f"{name}.py").write_text(source, "utf-8")
        importlib.invalidate_caches()
        try:
            return describe_module("library", importlib.import_module(name))
        finally:
            sys.modules.pop(name, None)

    def apply(edit):
        edited = LIBRARY
        for old, new in zip(edit[::2], edit[1::2], strict=True):
            assert edited.count(old) == 1
            edited = edited.replace(old, new)
        return changes(describe("released_library", LIBRARY), describe("edited_library", edited))

    return apply


@pytest.mark.parametrize("edit", HARMLESS)
def test_an_addition_passes(changes_after, edit):
    assert changes_after(HARMLESS[edit]) == []


@pytest.mark.parametrize("edit", BREAKING)
def test_a_removal_or_a_change_fails(changes_after, edit):
    assert changes_after(BREAKING[edit]) != []


def command_line(function):
    app = typer.Typer(add_completion=False)
    app.command()(function)
    return describe_command("tool", typer.main.get_command(app))


def released_command(matrix: str, atol: float = 0.0, warn: bool = True): ...
def with_a_new_flag(matrix: str, threads: int = 1, atol: float = 0.0, warn: bool = True): ...
def without_a_flag(matrix: str, warn: bool = True): ...
def without_the_negation(matrix: str, atol: float = 0.0, warn: Annotated[bool, typer.Option("--warn")] = True): ...
def with_another_default(matrix: str, atol: float = 1.0, warn: bool = True): ...
def with_a_value_for_a_switch(matrix: str, atol: float = 0.0, warn: int = True): ...
def with_a_required_flag(matrix: str, rhs: Annotated[str, typer.Option()], atol: float = 0.0, warn: bool = True): ...
def with_a_second_argument(matrix: str, rhs: str, atol: float = 0.0, warn: bool = True): ...
def without_the_argument(atol: float = 0.0, warn: bool = True): ...


def test_a_new_flag_passes():
    assert changes(command_line(released_command), command_line(with_a_new_flag)) == []


@pytest.mark.parametrize(
    ("command", "change"),
    [
        (without_a_flag, "tool --atol: it is gone"),
        (without_the_negation, "tool --no-warn: it is gone"),
        (with_another_default, "tool --atol: default was '0.0', and is '1.0'"),
        (with_a_value_for_a_switch, "tool --warn: sets was True, and is 'a value'"),
        (with_a_required_flag, "tool: --rhs is now required"),
        (with_a_second_argument, "tool: argument 2 is now required"),
        (without_the_argument, "tool argument 1: it is gone"),
    ],
)
def test_a_changed_command_fails(command, change):
    assert change in changes(command_line(released_command), command_line(command))


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ({"rows": [{"status": "DIVERGED", "new": 1}], "newer": 2}, []),
        ({"rows": [{"state": "CONVERGED"}]}, ["json.rows[0].status: it is gone"]),
        ({"rows": [{"status": 1}]}, ["json.rows[0].status: type was 'str', and is 'int'"]),
    ],
)
def test_json_keys_may_only_be_added(printed, expected):
    released = describe_json("json", {"rows": [{"status": "CONVERGED"}]})
    assert changes(released, describe_json("json", printed)) == expected
