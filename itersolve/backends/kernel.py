"""Set-up kernels: plain Python, written once for both devices, outside the tracer.

A kernel is a function of `first, end, step` and then of arrays and integers. It does the items in
`range(first, end, step)`, and many calls run at once, in any order. On a GPU the threads of a warp take turns at
consecutive items, and on the CPU a thread takes a run of them.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import NamedTuple

from itersolve.backends import primitives
from itersolve.gpu.memory import Array
from itersolve.support.dtypes import BYTE, INDEX, INT, DType, real_part, single

Types = tuple[DType | None, ...]  # of the arrays' entries, with None for an integer
Argument = int | Array


class SetUpKernel:
    """A decorator. The function may use `primitives`, integer constants, and other functions that keep to this."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function, self.name = function, function.__name__
        self.has_barriers = "barrier" in function.__code__.co_names
        annotations = inspect.get_annotations(function)
        self.has_lanes = "lanes" in annotations
        self.parameters = list(annotations.items())[3 + 2 * self.has_lanes : -1]  # those that a caller gives

    @cached_property
    def text(self) -> str:
        """Source that stands alone. So it is its own key in the kernel cache."""
        definitions: dict[str, str] = {}
        _collect(self.function, definitions)
        return "\n".join(definitions.values())

    def usual_types(self, values: DType, in_single: tuple[str, ...] = ()) -> Types:
        """For a matrix of that type. The parameters named are in single precision."""
        known = {"int": None, "Bytes": BYTE, "Indices": INDEX, "Words": INT, "Values": values}
        known |= {"Reals": real_part(values), "Singles": single(values), "Scratch": values}
        return tuple(single(values) if name in in_single else known[kind] for name, kind in self.parameters)


class Variant(NamedTuple):
    """A kernel with some of its values in single precision."""

    kernel: SetUpKernel
    in_single: tuple[str, ...]


def with_types(kernels: tuple[SetUpKernel | Variant, ...], values: DType) -> list[tuple[SetUpKernel, Types]]:
    variants = (each if isinstance(each, Variant) else Variant(each, ()) for each in kernels)
    return [(kernel, kernel.usual_types(values, in_single)) for kernel, in_single in variants]


def _collect(function: Callable[..., object], definitions: dict[str, str]) -> None:
    for name in function.__code__.co_names:
        value = function.__globals__.get(name)
        if isinstance(value, int) or name == "ZERO":
            definitions[name] = f"{name} = {value}"
        elif isinstance(value, FunctionType) and name not in definitions and not hasattr(primitives, name):
            _collect(value, definitions)
    source = inspect.getsource(function).removeprefix("@SetUpKernel\n")
    definitions[function.__name__] = f"@jit\n{source}"


def types_of(arguments: tuple[Argument, ...]) -> Types:
    return tuple([None if isinstance(argument, int) else argument.dtype for argument in arguments])
