"""Lists the public interface as docs/reference.md gives it. Run it to print the lists.

`RETURNED` and `COMMANDS` are the only place where the tests of the public interface name a private module.
"""

import ast
import dataclasses
import enum
import inspect
import textwrap
from pathlib import Path

import typer.main

import itersolve
from itersolve import comparison, mpi
from itersolve.cli.commands import app
from itersolve.loops import instance, outcome
from itersolve.methods import Method
from itersolve.preconditioners import Preconditioner
from itersolve.solving import machine
from itersolve.solving.embedded import recording
from itersolve.support import handles, profiles

MODULES = (itersolve, itersolve.methods, itersolve.preconditioners, itersolve.scipy, itersolve.gallery, mpi)
FRAMEWORKS = ("torch", "jax")
RETURNED = (
    itersolve.result.Attempt,
    handles.Handle,
    outcome.Outcome,
    outcome.SolveStage,
    recording.Recording,
    instance.Instance,
    comparison.Comparison,
    comparison.Row,
    profiles.Profile,
    profiles.StageTime,
    machine.Capabilities,
    machine.Availability,
    machine.GpuProperties,
)
COMMANDS = typer.main.get_command(app).commands


def is_public(name):
    return not name.startswith("_") and name not in ("self", "cls")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if is_public(p.name)]
    return str(inspect.Signature(plain)).replace("<class 'numpy.float64'>", "np.float64")


def attributes(kind):
    """Its fields, and what its constructor sets."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    tree = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    stored = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return [*inspect.get_annotations(kind), *(node.attr for node in stored if ast.unparse(node.value) == "self")]


def describe(name, thing, is_made_by_users=True):
    if not inspect.isclass(thing):
        return [name + signature(thing)]
    if issubclass(thing, enum.Enum):
        return [f"{name}: {', '.join(member.name for member in thing)}"]
    if issubclass(thing, BaseException):
        return [f"{name}: a {thing.__base__.__name__}"]
    members = {member: value for member, value in inspect.getmembers(thing) if is_public(member)}
    if is_method := issubclass(thing, Method) and thing is not Method:
        members = {member: value for member, value in members.items() if not hasattr(Method, member)}
    for base in (Preconditioner, tuple):
        if issubclass(thing, base) and thing is not base:
            members = {member: value for member, value in members.items() if not hasattr(base, member)}
    methods = [f"    .{member}{signature(value)}" for member, value in members.items() if inspect.isroutine(value)]
    values = [*filter(is_public, attributes(thing)), *(m for m, v in members.items() if not inspect.isroutine(v))]
    fields = [f"    {' '.join(f'.{value}' for value in dict.fromkeys(values))}"] * bool(values)
    is_made_by_users &= name not in (
        "Result",
        "BatchResult",
        "MethodState",
        "Method",
        "Preconditioner",
        "PreconditionerState",
    )
    return [name + (signature(thing) if is_made_by_users else "") + ": a Method" * is_method, *fields, *methods]


def framework_functions(name):
    """Stand-ins with the signatures of the public functions, since the module needs its framework to be imported."""
    tree = ast.parse(Path(itersolve.__file__).with_name(f"{name}.py").read_text("utf-8"))
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef) and is_public(node.name)]
    for argument in (node for function in functions for node in ast.walk(function.args) if isinstance(node, ast.arg)):
        argument.annotation = None
    return {function.name: eval(f"lambda {ast.unparse(function.args)}: None") for function in functions}


def commands():
    for name, command in COMMANDS.items():
        yield " ".join(["itersolve", name, *(flag for p in command.params for flag in (*p.opts, *p.secondary_opts))])


def listings():
    """The text of each list, by its heading."""
    lines = {}
    for module in MODULES:
        things = {name: getattr(module, name) for name in module.__all__}
        described = (describe(name, thing) for name, thing in things.items() if not inspect.ismodule(thing))
        lines[f"`{module.__name__}`"] = [line for description in described for line in description]
    for name in FRAMEWORKS:
        lines[f"`itersolve.{name}`"] = [each + signature(f) for each, f in framework_functions(name).items()]
    lines["What calls return"] = [line for kind in RETURNED for line in describe(kind.__name__, kind, False)]
    lines["Command line"] = list(commands())
    wrap = textwrap.TextWrapper(110, subsequent_indent=" " * 8, break_on_hyphens=False, break_long_words=False).fill
    return {heading: "\n".join(map(wrap, listed)) for heading, listed in lines.items()}


if __name__ == "__main__":
    for heading, text in listings().items():
        print(f"## {heading}\n\n```text\n{text}\n```\n")
