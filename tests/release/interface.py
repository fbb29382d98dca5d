"""Describes the public interface as JSON: one entry for each name, flag and key, under the path that users write."""

import contextlib
import enum
import importlib
import inspect
import io
import json
import re

import numpy as np

import itersolve
from itersolve.cli import main
from tests import public_names

_SUBMODULES = [name for name in itersolve.__all__ if inspect.ismodule(getattr(itersolve, name))]
# Each is imported by its path, because `from itersolve.methods import CG` needs more than an attribute.
MODULES = {
    path: importlib.import_module(path)
    for path in ("itersolve", *(f"itersolve.{name}" for name in _SUBMODULES), "itersolve.cli", "itersolve.mpi")
}
# Only the library makes these, so their constructors are private.
NOT_MADE_BY_USERS = ("Result", "BatchResult", "MethodState", "Method", "PreconditionerState")
PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__len__", "__getitem__", "__bool__", "_repr_html_")

SYSTEM = ["poisson2d:3", "--device", "cpu", "--method", "jacobi"]
RUNS = {
    "solve": ["solve", *SYSTEM, "--history"],
    "solve, cut short": ["solve", *SYSTEM, "--maxiter", "1", "--no-warn"],
    "solve, with bad input": ["solve", *SYSTEM, "--rtol", "-1"],
    "compare": ["compare", *SYSTEM, "--repeats", "1"],
    "info": ["info"],
}


def describe_interface():
    entries = {}
    for path, module in MODULES.items():
        entries |= describe_module(path, module)
    for framework in public_names.FRAMEWORKS:
        for name, function in public_names.framework_functions(framework).items():
            entries[f"itersolve.{framework}.{name}"] = {"parameters": _parameters(function)}
    for kind in public_names.RETURNED:
        entries |= describe_class(kind.__name__, kind, is_made_by_users=False)
    for name, command in public_names.COMMANDS.items():
        entries |= describe_command(f"itersolve {name}", command)
    for name, arguments in RUNS.items():
        entries |= _describe_run(f"itersolve {name}", arguments)
    for keyword in "method", "M", "mode":
        entries |= {f"{keyword}={word!r}": {} for word in _words_for(keyword)}
    return entries


def describe_module(path, module):
    entries = {}
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.isclass(thing):
            entries |= describe_class(f"{path}.{name}", thing, name not in NOT_MADE_BY_USERS)
        else:
            entries[f"{path}.{name}"] = {"parameters": _parameters(thing)} if callable(thing) else {}
    return entries


def describe_class(path, kind, is_made_by_users):
    # Private base classes are left out, so that they are free to change.
    bases = [base.__name__ for base in kind.__mro__[1:-1] if _is_public_base(base)]
    entries = {path: {"bases": bases, "abstract": sorted(getattr(kind, "__abstractmethods__", ()))}}
    if issubclass(kind, enum.Enum):
        return entries | {f"{path}.{name}": {"value": member.value} for name, member in kind.__members__.items()}
    if is_made_by_users and not issubclass(kind, BaseException):
        entries[path]["parameters"] = _parameters(kind)

    package = kind.__module__.partition(".")[0]
    own_classes = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == package]
    names = {name for base in own_classes for name in (*vars(base), *public_names.attributes(base))}
    for name in sorted(names):
        if public_names.is_public(name) or name in PROTOCOLS:
            entries[f"{path}.{name}"] = _describe_member(kind, name)
    return entries


def _is_public_base(base):
    is_exported = any(getattr(module, name) is base for module in MODULES.values() for name in module.__all__)
    return is_exported or base.__module__ in ("builtins", "enum")


def _describe_member(kind, name):
    if name in PROTOCOLS:  # Python calls these, by position
        return {}
    member = inspect.getattr_static(kind, name, None)
    if isinstance(member, classmethod | staticmethod):
        return {"kind": "class method", "parameters": _parameters(getattr(kind, name))}
    if inspect.isfunction(member):
        return {"kind": "method", "parameters": _parameters(member)[1:]}
    return {"kind": "attribute"}  # a field may become a property


def _parameters(function):
    """Each is its name, its kind, and the repr of its default or None."""
    return [
        [parameter.name, parameter.kind.name, None if parameter.default is parameter.empty else repr(parameter.default)]
        for parameter in inspect.signature(function).parameters.values()
        if not parameter.name.startswith("_") or parameter.default is parameter.empty
    ]


def describe_command(path, command):
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    required = [f"argument {number}" for number, argument in enumerate(arguments, 1) if argument.required]
    entries = {path: {"required": required + [option.opts[0] for option in options if option.required]}}
    entries |= {f"{path} argument {number}": {} for number in range(1, len(arguments) + 1)}
    for option in options:
        for flag in (*option.opts, *option.secondary_opts):
            entries[f"{path} {flag}"] = {
                "sets": flag in option.opts if option.is_flag else "a value",
                "repeats": option.multiple,
                "default": repr(option.default),
            }
    return entries


def run_command(arguments):
    """The exit status and the standard output."""
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(io.StringIO()):
        return main([str(argument) for argument in arguments]), output.getvalue()


def _describe_run(path, arguments):
    status, output = run_command([*arguments, "--json"])
    entries = {f"{path}: exit status": {"value": status}}
    if output:
        # What `info` holds depends on the machine, so only its keys are compared.
        entries |= describe_json(f"{path}: json", json.loads(output), with_types=arguments != ["info"])
    return entries


def describe_json(path, value, with_types=True):
    entries = {path: {"type": type(value).__name__} if with_types else {}}
    if isinstance(value, dict):
        for key, item in value.items():
            entries |= describe_json(f"{path}.{key}", item, with_types)
    elif isinstance(value, list) and value and with_types:
        entries |= describe_json(f"{path}[0]", value[0])
    return entries


def _words_for(keyword):
    """The strings that a keyword of `solve` takes. The error for an unknown one lists them."""
    try:
        itersolve.solve(np.eye(2), np.ones(2), device="cpu", **{keyword: "?"})
    except ValueError as error:
        return re.findall(r"'(\w+)'", str(error))
    raise AssertionError(f"{keyword}='?' was accepted")
