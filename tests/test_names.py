"""A name stays text, whatever it holds."""

import ast

import pytest

from itersolve.backends.expressions import Names
from itersolve.cli.report import print_message
from itersolve.graph import dot
from itersolve.graph.calls import Wrapper, elementwise_call
from itersolve.profiles import Profile, StageTime

NAMES = [
    'a"];b[label="',
    "a\\",
    "a():\n import os\ndef b",
    "\x1b]0;title\x07",
    "\x9b2J\u202e\r",
    "[/red]",
    "7",
    "def",
    "",
]


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_name_is_one_identifier_in_generated_source(name):
    wrapper = Wrapper(None)
    wrapper.lines.append("pass")
    (function,) = ast.parse(wrapper.source(name).text).body
    assert isinstance(function, ast.FunctionDef)
    assert isinstance(ast.parse(Names().new(name or "t"), mode="eval").body, ast.Name)


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_name_is_one_string_in_dot(name):
    quoted = dot.quoted(name)
    assert quoted.isprintable()
    assert len(ast.literal_eval(quoted)) == len(name)  # these escapes mean the same in Python


def test_an_entity_is_not_expanded_in_dot():
    assert dot.quoted("a&lt;b") == '"a&amp;lt;b"'


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_name_cannot_steer_the_terminal(name, capsys):
    print_message(f"error: {name}")
    print(Profile((StageTime(name, 1, 1.0, 1.0),)))
    lines = "".join(capsys.readouterr()).split("\n")
    assert len(lines) == 4
    assert all(line.isprintable() for line in lines)


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_stages_name_is_text_in_an_error(name):
    with pytest.raises(TypeError, match="takes arrays and scalars") as caught:
        elementwise_call("stage 1", "fill", (1, 2), 0, name)
    assert str(caught.value).isprintable()
