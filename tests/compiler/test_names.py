"""A name stays text, whatever it holds, and an author's names never meet those of a back end."""

import ast

import numpy as np
import pytest
import scipy.sparse as sp

import itersolve
from itersolve.backends.cpu import compiler
from itersolve.backends.cpu.writer import CpuWriter
from itersolve.backends.cuda import library
from itersolve.backends.cuda.batch import BlockWriter
from itersolve.backends.cuda.group import library as group_library
from itersolve.backends.cuda.group.writer import GroupWriter
from itersolve.backends.cuda.persistent import library as persistent_library
from itersolve.backends.cuda.persistent.writer import PersistentWriter
from itersolve.backends.cuda.shape import Shape
from itersolve.backends.cuda.writer import CudaWriter
from itersolve.cli.report import print_message
from itersolve.compiler.expressions import Names
from itersolve.loops import dot
from itersolve.loops.calls import Wrapper, elementwise_call
from itersolve.support.profiles import Profile, StageTime
from tests.compiler.test_workspaces import AwkwardNames, TwoBases
from tests.judge import line
from tests.methods.test_conformance import SAMPLE, preconditioner, system
from tests.plans import plans_in_place_of_engines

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


def available_to_authors(names):
    return sorted(name for name in names if Names().new(name) == name)


def test_no_author_gets_a_name_of_the_cpus_namespace():
    assert available_to_authors(compiler._functions()) == []


@pytest.mark.parametrize(
    "functions",
    [library.LIBRARY, persistent_library.LIBRARY, group_library.LIBRARY],
    ids=["stages", "persistent", "group"],
)
def test_no_author_gets_a_name_of_a_gpus_namespace(simulated, functions):
    assert available_to_authors(functions.build(simulated.simulator)) == []


def plans_of_every_kind(monkeypatch):
    plans = plans_in_place_of_engines(monkeypatch)
    for method, M, dtype, storage in SAMPLE:
        A, _ = system(method, dtype, storage, side=6)
        itersolve.Solver(A, method=method, M=preconditioner(M, A), device="cpu")
    scattered = sp.random_array((300, 300), density=0.02, rng=0) + sp.eye_array(300)
    with_a_hub = sp.block_array([[line(5000), np.ones((5000, 1))], [np.ones((1, 5000)), np.ones((1, 1))]])
    stencil = itersolve.Operator(lambda i, j, u, c, h: c[i] * h * u[i, j], (3, 4), args=(np.ones(3), 1.0))
    for A in (line(300), line(300) + sp.diags_array(np.arange(300.0)), scattered, with_a_hub, stencil):
        itersolve.Solver(A, method="cg", device="cpu")
    for method in (TwoBases(), AwkwardNames()):
        itersolve.Solver(line(300), method=method, device="cpu")
    return [plan for plan, _ in plans]


def test_no_author_gets_a_name_of_any_frame(monkeypatch):
    """Whatever a stage's source names, other than through `Names`, belongs to its frame."""
    plans, new, in_frames = plans_of_every_kind(monkeypatch), Names.new, set()
    with monkeypatch.context() as patch:
        patch.setattr(Names, "new", lambda self, preferred, alternative=None: new(self, f"handed_out_{preferred}"))
        for plan, stage in ((each, stage) for each in plans for stage in each.stages):
            writers = [CpuWriter(plan, stage), BlockWriter(plan, stage, Shape(64, 2, 1))]
            for lanes in (1, 4) if stage.products else (1,):
                writers += [CudaWriter(plan, stage, Shape(64, 2, lanes)), PersistentWriter(plan, stage, lanes, 32)]
            writers.append(GroupWriter(plan, stage, Shape(64, 2, 2), 4))
            if stage.matrices:  # with each block's own number of lanes
                writers.append(PersistentWriter(plan, stage, None, 32))
            for writer in writers:
                *routines, function = ast.parse(writer.source()).body
                in_frames |= {routine.name for routine in routines if isinstance(routine, ast.FunctionDef)}
                in_frames |= {argument.arg for argument in function.args.args}
                nodes = (node for statement in function.body for node in ast.walk(statement))
                in_frames |= {node.id for node in nodes if isinstance(node, ast.Name)}
    assert {"multiply_diagonals", "kernel", "own_row", "dots_of_rows", "combine", "lane"} <= in_frames
    assert available_to_authors(name for name in in_frames if not name.startswith("handed_out_")) == []
